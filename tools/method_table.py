"""Trains and tests some methods over some seeds, and prints their table. Repeating the command resumes it.

python tools/method_table.py runs/table --init runs/cifar --methods protonet maml --seeds 0 1 2
"""

import argparse
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from episodes.cache import digest
from episodes.errors import UserError
from episodes.files import write_json
from fewshot_sp.config.files import parse_setting
from fewshot_sp.config.registries import METHODS
from fewshot_sp.config.schema import span_settings
from fewshot_sp.evaluation import compare, evaluate
from fewshot_sp.features import shared_trunks
from fewshot_sp.methods import Method
from fewshot_sp.runs.tables import FORMATS
from fewshot_sp.runs.tensors import read_weights, state_digest
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.training import metatrain


def variants(methods: list[str], text: str | None) -> Iterator[tuple[str, str]]:
    """Each method with each text that it can take."""
    for method in methods:
        names = METHODS.subclass(method, Method).names
        if names != "required":
            yield method, "none"
        if names == "required" and not text:
            logging.warning("%s is left out, since it needs a --text-encoder.", method)
        if names != "impossible" and text:
            yield method, text


@shared_trunks()
def table(options: argparse.Namespace) -> dict[str, Any]:
    given = dict(map(parse_setting, options.set))
    testing = {key: value for key, value in given.items() if key.startswith("test.")}
    testing |= {"allow": [method for method in options.methods if method not in METHODS.entries]}

    def result(run: Path, name: str, head: str, shots: str) -> Path:
        """A test is kept under the weights and settings that gave it, so it is not repeated."""
        stage = find_weights(run).stage
        assert stage
        settings = {"test.head": head} | testing | span_settings("test", "shots", shots)
        key = digest(state_digest(read_weights(stage.weights)), settings)
        if not (file := options.folder / "results" / f"{name}-{key[:8]}.json").is_file():
            write_json(file, evaluate(run, settings=settings, device=options.device, per_episode=True))
        return file

    files: list[Path] = []
    if options.init:
        start = find_weights(options.init, first_stage=True).path
        assert start
        files += [result(start, "start", "prototype", shots) for shots in options.shots]
    rows = list(variants(options.methods, options.text_encoder))
    for seed, (method, text), shots in itertools.product(options.seeds, rows, options.shots):
        name = method.replace(":", ".") + "-names" * (text != "none")
        settings = given | {"metatrain.method": method, "text.encoder": text, "seed": seed}
        if "metatrain.shots" not in given:  # As in the papers, each column has a training of its own.
            settings |= span_settings("metatrain", "shots", shots)
            name += f"-{shots}shot" * (shots != "1")
        run = options.folder / f"{name}-{seed}"
        metatrain(run, config=options.config, settings=settings, init=options.init, device=options.device)
        files.append(result(run, run.name, "method", shots))
    return compare(files, shots=options.shots, format=options.format)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, help="where the runs and their results go")
    add("--init", metavar="RUN", help="the pre-training that all start from, which is the first row")
    add("--config", metavar="NAME|FILE", help="a recipe, such as omniglot")
    add("--methods", nargs="+", default=list(METHODS), metavar="NAME", help="default: all")
    add("--text-encoder", metavar="NAME", help="adds a row with names for each method that can use them")
    add("--seeds", nargs="+", type=int, default=[0, 1, 2], metavar="N")
    add("--shots", nargs="+", default=["1", "5"], metavar="K")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE")
    add("--format", choices=list(FORMATS), default="table")
    add("--device", default="auto")
    return parser


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(table(build_parser().parse_args())["table"])
    except UserError as error:
        raise SystemExit(str(error)) from None

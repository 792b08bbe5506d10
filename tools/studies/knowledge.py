"""The CPKP paper's studies, through `fsp tune`. Its figures are 11-dataset means, so none is shown."""

import argparse
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from episodes.cache import digest
from episodes.dataset import open_dataset
from episodes.errors import UserError
from episodes.files import read_json, write_json
from fewshot_sp.config.files import Flat
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.tuning import tune

from studies.prompts import PADDING
from studies.report import Curve, Report, line_figure

_SHOTS = (1, 2, 4, 8, 16)


class Tunings:
    def __init__(self, options: argparse.Namespace, settings: Flat) -> None:
        self.options, self.settings, self.recipe = options, settings, options.config or "tune"
        self.config = resolve_config(self.recipe, settings)
        self.dataset = open_dataset(self.config.data, all_test=True)

    def grid(self, columns: Mapping[str, Flat], key: str, values: Sequence[float], name: str) -> Report:
        """A row for each value of the setting `key`, which is also the figure's axis."""
        cells = {
            label: [self.accuracy(each | {key: value}) for value in values] for label, each in columns.items()
        }
        rows = (
            [f"{value:g}", *(_cell(*each[row]) for each in cells.values())]
            for row, value in enumerate(values)
        )
        curves = {label: Curve(values, *zip(*each, strict=True)) for label, each in cells.items()}
        figure = line_figure(curves, name, "accuracy (%)", logarithmic=True) if len(values) > 1 else None
        return Report(self.caption, [[name, *columns], *rows], figure)

    def by_shots(self, columns: Mapping[str, Flat], shots: Sequence[int] = _SHOTS) -> Report:
        return self.grid(columns, "tune.shots", self.options.shots or shots, "shots")

    @property
    def caption(self) -> str:
        spread = f"± is the deviation over {self.config.tune.seeds} seeds"
        task = f"{self.dataset.title}, top-1 on the {self.config.tune.split} images"
        return f"{task}, with `{self.recipe}`; {spread}."

    def accuracy(self, settings: Flat) -> tuple[float, float]:
        """The mean and deviation over seeds. kp is cpkp's training, left unpruned."""
        is_kp = settings.get("tune.method") == "kp"
        settings = self.settings | settings | ({"tune.method": "cpkp"} if is_kp else {}) | {"tune.seeds": 1}
        first = self.config.seed
        results = [
            self._result(settings | {"seed": seed}) for seed in range(first, first + self.config.tune.seeds)
        ]
        values = [each["unpruned_accuracy" if is_kp else "accuracy"] for each in results]
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0

    def _result(self, settings: Flat) -> dict[str, Any]:
        images = self.dataset.pooled()
        names = [(each.name, each.description) for each in images.classes]
        key = digest(resolve_config(self.recipe, settings).model_dump(), images.fingerprint, names)
        if not (file := self.options.out / "tune" / f"{key}.json").is_file():
            options = {"config": self.recipe, "dataset": self.dataset, "device": self.options.device}
            write_json(file, tune(file.parent, settings=settings, **options))
        return read_json(file)


def shots(tunings: Tunings) -> Report:
    """CPKP and its baselines at each shot count"""
    return tunings.by_shots(_methods("cpkp", "kp", "coop", "linear-probe"))


def pruning(tunings: Tunings) -> Report:
    """CPKP unpruned, pruned at random, and without its feature-tier loss"""
    return tunings.by_shots(_methods("cpkp", "kp", "random-pruning", "no-feature-loss"))


def strength(tunings: Tunings) -> Report:
    """CPKP's λ, from 0.0001 to 1"""
    columns: dict[str, Flat] = {
        f"{count}-shot": {"tune.shots": count} for count in tunings.options.shots or [1]
    }
    return tunings.grid(columns, "knowledge.strength", [10.0**power for power in range(-4, 1)], "λ")


def form(tunings: Tunings) -> Report:
    """CPKP's shared prompt (SHR) against label-specific ones (SPE)"""
    return tunings.by_shots({name.upper(): {"tune.form": name} for name in ("shr", "spe")})


def graphs(tunings: Tunings) -> Report:
    """CPKP on each of --graphs"""
    if len(names := {Path(each).name: each for each in tunings.options.graphs}) < 2:
        raise UserError(
            "Give --graphs two or more, of different names, such as wordnet and a folder of triples."
        )
    return tunings.by_shots({name: {"knowledge.graph": graph} for name, graph in names.items()}, [8])


def manual(tunings: Tunings) -> Report:
    """zero-shot CLIP with prompts that say more, against ones that are merely longer"""
    endings = {
        "The name": "",
        "Longer": PADDING,
        "With its definition": ", {definition}",
        "Longer, with its definition": PADDING + ", {definition}",
    }
    rows = [
        [
            label,
            tunings.accuracy({"tune.method": "zero-shot", "tune.template": f"a photo of a {{}}{ending}."})[0],
        ]
        for label, ending in endings.items()
    ]
    return Report(f"{tunings.dataset.title}, zero-shot top-1.", [["Prompt", "Accuracy"], *rows])


def _methods(*names: str) -> dict[str, Flat]:
    return {name: {"tune.method": name} for name in names}


def _cell(mean: float, deviation: float) -> str:
    return f"{mean:.2f} ± {deviation:.2f}"


STUDIES: dict[str, Callable[[Tunings], Report]] = {
    study.__name__: study for study in (shots, pruning, strength, form, graphs, manual)
}

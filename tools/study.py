"""Runs one study for any config, and writes its table and any figure. Repeat the command to resume."""

import argparse
import logging
import sys
from pathlib import Path

from episodes.errors import UserError
from fewshot_sp.config.files import parse_setting
from fewshot_sp.features import shared_trunks

from studies import knowledge, prompts, verdict
from studies.report import Report
from studies.tunings import Tunings

STUDIES = prompts.STUDIES | knowledge.STUDIES


def build_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:<11} {study.__doc__}" for name, study in STUDIES.items())
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"studies:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("name", choices=STUDIES, metavar="STUDY")
    add("--config", help="default: cifar-fs-cpu, or for CPKP's studies, tune")
    add("--data", help="the images, as you have them")
    add("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="for every row")
    add("--out", type=Path, default=Path("runs/studies"), help="for runs, tables and figures")
    add("--device", default="auto")
    add("--init", type=Path, help="a run whose pre-training to use, in the rows that have its settings")
    add("--text", nargs="+", default=["clip", "sbert", "glove"], metavar="ENCODER[=MODEL]", help="for `text`")
    add("--shots", type=int, nargs="+", help="in place of the study's own")
    add("--graphs", nargs="+", default=[], metavar="NAME|PATH", help="for `graphs`")
    add("--sets", nargs="+", default=[], metavar="PATH", help="for `verdict`, several in place of --data")
    add("--rows", nargs="+", metavar="NAME", help=f"only these; `verdict` has {', '.join(verdict.ROWS)}")
    return parser


@shared_trunks()
def study(options: argparse.Namespace) -> Report:
    settings = dict(map(parse_setting, options.set)) | ({"data.path": options.data} if options.data else {})
    if options.name in prompts.STUDIES:
        report = prompts.STUDIES[options.name](prompts.Experiments(options, settings))
    else:
        report = knowledge.STUDIES[options.name](Tunings(options, settings))
    report.save(options.out, options.name)
    return report


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fewshot_sp").setLevel(logging.INFO)
    try:
        print(study(build_parser().parse_args()))
    except UserError as error:
        print(f"study: {error}", file=sys.stderr)
        sys.exit(2)

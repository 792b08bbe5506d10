"""The CPKP paper's studies, through `fsp tune`. Its figures are 11-dataset means, so none is shown."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from episodes.errors import UserError
from fewshot_sp.config.files import Flat

from studies.prompts import PADDING
from studies.report import Curve, Report, line_figure
from studies.tunings import SHOTS, Tunings
from studies.verdict import verdict


def shots(tunings: Tunings) -> Report:
    """CPKP and its baselines at each shot count"""
    return _by_shots(tunings, _methods("cpkp", "kp", "coop", "linear-probe"))


def pruning(tunings: Tunings) -> Report:
    """CPKP unpruned, pruned at random, and without its feature-tier loss"""
    return _by_shots(tunings, _methods("cpkp", "kp", "random-pruning", "no-feature-loss"))


def strength(tunings: Tunings) -> Report:
    """CPKP's λ, from 0.0001 to 1"""
    columns: dict[str, Flat] = {
        f"{count}-shot": {"tune.shots": count} for count in tunings.options.shots or [1]
    }
    return _grid(tunings, columns, "knowledge.strength", [10.0**power for power in range(-4, 1)], "λ")


def form(tunings: Tunings) -> Report:
    """CPKP's shared prompt (SHR) against label-specific ones (SPE)"""
    return _by_shots(tunings, {name.upper(): {"tune.form": name} for name in ("shr", "spe")})


def graphs(tunings: Tunings) -> Report:
    """CPKP on each of --graphs"""
    if len(names := {Path(graph).name: graph for graph in tunings.options.graphs}) < 2:
        raise UserError(
            "Give --graphs two or more, of different names, such as wordnet and a folder of triples."
        )
    return _by_shots(tunings, {name: {"knowledge.graph": graph} for name, graph in names.items()}, [8])


def manual(tunings: Tunings) -> Report:
    """zero-shot with prompts that say more, against ones that are merely longer"""
    endings = {
        "The name": "",
        "Longer": PADDING,
        "With its definition": ", {definition}",
        "Longer, with its definition": PADDING + ", {definition}",
    }
    rows = [
        [
            label,
            tunings.accuracies({"tune.method": "zero-shot", "tune.template": f"a photo of a {{}}{ending}."})[
                0
            ],
        ]
        for label, ending in endings.items()
    ]
    return Report(f"{tunings.dataset.title}, zero-shot top-1.", [["Prompt", "Accuracy"], *rows])


def _methods(*names: str) -> dict[str, Flat]:
    return {name: {"tune.method": name} for name in names}


def _by_shots(tunings: Tunings, columns: Mapping[str, Flat], shots: Sequence[int] = SHOTS) -> Report:
    return _grid(tunings, columns, "tune.shots", tunings.options.shots or shots, "shots")


def _grid(
    tunings: Tunings, columns: Mapping[str, Flat], key: str, values: Sequence[float], name: str
) -> Report:
    """A row for each value of the setting `key`, which is also the figure's axis."""
    cells = {
        label: [_spread(tunings.accuracies(settings | {key: value})) for value in values]
        for label, settings in columns.items()
    }
    rows = (
        [f"{value:g}", *("{:.2f} ± {:.2f}".format(*column[row]) for column in cells.values())]
        for row, value in enumerate(values)
    )
    curves = {label: Curve(values, *zip(*column, strict=True)) for label, column in cells.items()}
    figure = line_figure(curves, name, "accuracy (%)", logarithmic=True) if len(values) > 1 else None
    tune = tunings.config.tune
    task = f"{tunings.dataset.title}, top-1 on the {tune.split} images, with `{tunings.recipe}`"
    return Report(f"{task}; ± is the deviation over {tune.seeds} seeds.", [[name, *columns], *rows], figure)


def _spread(values: list[float]) -> tuple[float, float]:
    return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0


STUDIES: dict[str, Callable[[Tunings], Report]] = {
    study.__name__: study for study in (shots, pruning, strength, form, graphs, manual, verdict)
}

"""Whether CPKP's graph helps: every form, control and rival, over several datasets, paired with CoOp."""

import statistics
from collections.abc import Sequence

from fewshot_sp.config.files import Flat

from studies.report import Report, chosen_rows
from studies.tunings import SHOTS, Tunings

_BLEND: Flat = {"tune.method": "cpkp", "knowledge.blend": 0.3}
ROWS: dict[str, Flat] = {
    **{
        name: {"tune.method": name}
        for name in ("zero-shot", "linear-probe", "tip-adapter", "prolip", "names")
    },
    **{name: {"tune.method": name} for name in ("coop", "cpkp", "kp", "random-pruning", "no-feature-loss")},
    "shuffled": {"tune.method": "cpkp", "knowledge.shuffle_entities": True},
    "inductive": {"tune.method": "cpkp", "tune.form": "inductive"},
    "blend": _BLEND,
    "definitions": _BLEND | {"knowledge.definitions": True},
    "ancestors": _BLEND | {"knowledge.definitions": True, "knowledge.ancestors": True},
    "siblings": _BLEND | {"knowledge.siblings": True},
}


def verdict(tunings: Tunings) -> Report:
    """CPKP's forms, controls and rivals on each of --sets, paired with CoOp"""
    options = tunings.options
    sets = [Tunings(options, tunings.settings | {"data.path": path}) for path in options.sets] or [tunings]
    usual = [name for name in ROWS if name != "linear-probe" or not tunings.has_new_classes]
    names = chosen_rows(options.rows, ROWS) or usual
    table: list[list[object]] = [
        ["Shots", "Method", *(one.dataset.title for one in sets), "Mean", "Against coop"]
    ]
    for shots in options.shots or SHOTS:
        scores = {
            name: [
                one.accuracies(ROWS[name] | {"tune.shots": shots}) if one.allows(shots) else []
                for one in sets
            ]
            for name in names
        }
        for name, by_set in scores.items():
            means = [statistics.mean(seeds) if seeds else None for seeds in by_set]
            gain = _gain(by_set, scores["coop"]) if "coop" in scores and name != "coop" else ""
            table.append(
                [str(shots), name, *means, None if None in means else statistics.mean(_flat(by_set)), gain]
            )
    seeds = tunings.config.tune.seeds
    return Report(
        f"Top-1, the mean of {seeds} seeds; ± is the standard error over datasets and seeds.", table
    )


def _gain(scores: Sequence[list[float]], baseline: Sequence[list[float]]) -> str:
    gains = [ours - theirs for ours, theirs in zip(_flat(scores), _flat(baseline), strict=True)]
    if len(gains) < 2:
        return ""
    return f"{statistics.mean(gains):+.1f} ± {statistics.stdev(gains) / len(gains) ** 0.5:.1f}"


def _flat(by_set: Sequence[list[float]]) -> list[float]:
    return [score for seeds in by_set for score in seeds]

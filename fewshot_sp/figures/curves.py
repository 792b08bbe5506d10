"""Loss and validation accuracy, epoch by epoch."""

import itertools
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from episodes.errors import UserError
from episodes.files import read_json
from fewshot_sp.figures.style import COLOURS, PAGE_WIDTH, page_figure, styled
from fewshot_sp.runs import STAGES, Stage, find_stages

_TITLES = {"pretrain": "Pre-training", "metatrain": "Meta-training"}


@styled
def curves_figure(run: str | Path, against: str | Path | None = None) -> Figure:
    """A column for each stage, which may still be training. A ring marks the epoch that was kept.

    Args:
        run: A run or one of its stages.
        against: Another, which is drawn on the same axes.
    """
    runs = {str(path): _logged_stages(path) for path in (run, against) if path}
    names = [name for name in STAGES if any(name in stages for stages in runs.values())]
    figure = page_figure(3.6, PAGE_WIDTH * len(names) / len(STAGES))
    columns = figure.subplots(2, len(names), sharex="col", squeeze=False).T
    lines = {}
    for name, (loss, accuracy) in zip(names, columns, strict=True):
        for (label, stages), colour, dashes in zip(runs.items(), COLOURS, itertools.cycle(["-", "--"])):
            if name in stages:
                _draw(loss, accuracy, stages[name], {"color": colour, "linestyle": dashes, "marker": "."})
                lines[label] = loss.lines[-1]
        loss.set(title=_TITLES[name], ylabel="training loss")
        accuracy.set(xlabel="epoch", ylabel="validation accuracy (%)")
        accuracy.locator_params(axis="x", integer=True, min_n_ticks=1)
    if against:
        figure.legend(list(lines.values()), list(lines), loc="outside lower center")
    return figure


def _logged_stages(run: str | Path) -> dict[str, Stage]:
    if not (stages := {stage.path.name: stage for stage in find_stages(run) if stage.metrics.is_file()}):
        raise UserError(f"{run} has not finished an epoch, so it has no curves yet.")
    return stages


def _draw(loss: Axes, accuracy: Axes, stage: Stage, look: dict) -> None:
    history = stage.history()
    loss.plot([row["epoch"] for row in history], [row["loss"] for row in history], **look)
    scores = {row["epoch"]: row["val_accuracy"] for row in history if "val_accuracy" in row}
    accuracy.plot(list(scores), list(scores.values()), **look)
    if stage.finished and (kept := read_json(stage.summary)["kept_epoch"]) in scores:
        accuracy.scatter(kept, scores[kept], s=70, facecolors="none", edgecolors=look["color"], clip_on=False)

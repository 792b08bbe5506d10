"""A study's table and figure."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from episodes.errors import UserError, some
from episodes.files import write_text
from fewshot_sp.figures.style import COLOURS, MARKERS, PAGE_WIDTH, page_figure, save_figure, styled
from fewshot_sp.runs.tables import Table, as_markdown


class Curve(NamedTuple):
    x: Sequence[float]
    y: Sequence[float]
    spread: Sequence[float] | None = None


@dataclass(frozen=True)
class Report:
    caption: str
    table: Table
    figure: Figure | None = None

    def __str__(self) -> str:
        return f"{self.caption}\n\n{as_markdown(self.table)}"

    def save(self, folder: Path, name: str) -> None:
        write_text(folder / f"{name}.md", f"{self}\n")
        if self.figure:
            for suffix in (".png", ".pdf"):
                save_figure(self.figure, folder / f"{name}{suffix}")


@styled
def line_figure(curves: Mapping[str, Curve], xlabel: str, ylabel: str, logarithmic: bool = False) -> Figure:
    figure = page_figure(2.6, PAGE_WIDTH * 0.65)
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel, xscale="log" if logarithmic else "linear")
    for (label, curve), colour, marker in zip(
        curves.items(), itertools.cycle(COLOURS), itertools.cycle(MARKERS)
    ):
        axes.errorbar(
            *curve, color=colour, marker=marker, markersize=3.5, capsize=2, linewidth=1, label=label
        )
    if logarithmic:
        ticks = sorted({x for curve in curves.values() for x in curve.x})
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
    else:
        axes.locator_params(axis="x", integer=True)
    figure.legend(loc="outside right center")
    return figure


def chosen_rows(wanted: Sequence[str] | None, known: Collection[str]) -> Sequence[str]:
    """What --rows names, once it is checked."""
    if unknown := [label for label in wanted or () if label not in known]:
        raise UserError(f"There is no row {some(unknown)}. Choose from: {'; '.join(known)}.")
    return wanted or ()

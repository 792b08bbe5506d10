"""What a knowledge prompt has learnt, drawn from the explanations that training saved."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from episodes.errors import UserError, some
from episodes.files import read_json
from episodes.names import canonical
from fewshot_sp.figures.style import COLOURS, MARKERS, page_figure, styled, wrapped

Explanation = dict[str, Any]

_EDGES_A_TYPE = 3
_TOKENS_SHOWN = 16


@styled
def knowledge_figure(
    run: str | Path, against: str | Path | None = None, image_class: str | None = None
) -> Figure:
    explanation = _read(run)
    figure = page_figure(5.4)
    rows = figure.add_gridspec(2, 1)
    top, bottom = (figure.add_subfigure(rows[row]) for row in (0, 1))
    scores, subgraph = top.subplots(1, 2)
    _draw_scores(scores, explanation["relations"])
    _draw_subgraph(subgraph, explanation, image_class)
    compared = [explanation, *([_read(against)] if against else [])]
    words, *maps = bottom.subplots(1, 1 + len(compared))
    _draw_words(words, explanation["nearest_words"], 40 if against else 60)
    for axes, shown in zip(maps, compared, strict=True):
        _draw_correlation(axes, shown["correlation"])
    bottom.colorbar(maps[-1].images[0], ax=maps, shrink=0.7, label="correlation")
    return figure


def _read(run: str | Path) -> Explanation:
    """Of a run, of `fsp tune`'s result folder (its first seed), or of the folder that holds the file."""
    found = [
        file
        for place in ("", "metatrain/", "seed-*/")
        for file in sorted(Path(run).glob(f"{place}knowledge.json"))
    ]
    if not found or not (explanation := read_json(found[0])).get("classes"):
        raise UserError(f"{run} holds no prompt that was trained with a graph. Train one with cpkp.")
    return explanation


def _colours(relations: dict[str, Any]) -> dict[str, str]:
    return dict(zip(relations, itertools.cycle(COLOURS), strict=False))


def _draw_scores(axes: Axes, relations: dict[str, Any]) -> None:
    axes.axhline(0, color="grey", linewidth=0.5)
    for (name, colour), marker in zip(_colours(relations).items(), itertools.cycle(MARKERS)):
        if (relation := relations[name])["epochs"]:
            label, style = (name, "-") if relation["kept"] else (f"{name} (pruned)", "--")
            axes.plot(
                relation["epochs"], relation["scores"], style, color=colour, marker=marker, ms=3, label=label
            )
    axes.set(title="Relation scores", xlabel="epoch", ylabel="rise in loss without the type")
    axes.locator_params(axis="x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(ncols=2, fontsize=7, loc="upper center", bbox_to_anchor=(0.5, -0.25))


def _draw_subgraph(axes: Axes, explanation: Explanation, wanted: str | None) -> None:
    classes = explanation["classes"]
    matching = [
        entry
        for id, entry in classes.items()
        if wanted is None or canonical(wanted) in map(canonical, (id, entry["name"]))
    ]
    if not matching:
        raise UserError(f'There is no class "{wanted}". Choose from {some(classes)}.')
    chosen = max(matching, key=lambda entry: len({edge["relation"] for edge in entry["edges"]}))
    by_type = itertools.groupby(chosen["edges"], key=lambda edge: edge["relation"])
    edges = [edge for _, group in by_type for edge in itertools.islice(group, _EDGES_A_TYPE)]
    colours = _colours(explanation["relations"])
    for height, edge in zip(np.linspace(1, -1, len(edges) + 2)[1:-1], edges, strict=True):
        axes.plot([0, 0.5], [0, height], "--" if edge["pruned"] else "-", color=colours[edge["relation"]])
        text = f" {wrapped(edge['neighbour'], 22, lines=1)} ({edge['relation']}{', pruned' * edge['pruned']})"
        axes.text(0.5, height, text, size=7, va="center", color="grey" if edge["pruned"] else "black")
    axes.text(
        -0.03, 0, wrapped((chosen["entity"] or chosen)["name"], 12), ha="right", va="center", weight="bold"
    )
    axes.set(
        title=f"{chosen['name']}: {len(edges)} of {len(chosen['edges'])} edges",
        xlim=(-0.6, 2.4),
        ylim=(-1, 1),
    )
    axes.axis("off")


def _draw_words(axes: Axes, words: list[list[str]], width: int) -> None:
    """Each is quoted, since some are punctuation."""
    shown = words[:_TOKENS_SHOWN]
    for number, nearest in enumerate(shown, 1):
        line = wrapped(f"{number}.  " + " ".join(f"“{word}”" for word in nearest), width, lines=1)
        axes.text(0.05, 1 - (number - 0.5) / max(len(shown), 6), line, va="center", size=7)
    axes.set_title("Words nearest\nthe context tokens")
    axes.axis("off")


def _draw_correlation(axes: Axes, correlation: dict[str, Any]) -> None:
    axes.imshow(correlation["first_features"], cmap="RdBu_r", vmin=-1, vmax=1)
    title = "Graph features, γ = {feature_loss:g}\nmean |correlation| {mean_absolute:.3f}".format(
        **correlation
    )
    axes.set(title=title, xlabel="feature", ylabel="feature")

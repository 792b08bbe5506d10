"""`fsp plot`: what a knowledge prompt has learnt, drawn from the explanations that training saved."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from episodes.errors import UserError, some
from episodes.names import canonical
from fewshot_sp.runs import DEFAULT_RUN, read_json

Explanation = dict[str, Any]

_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]  # Okabe and Ito's
_EDGES_A_TYPE = 4
_TOKENS_SHOWN = 16


def plot(
    kind: str = "knowledge",
    *,
    run: str | Path = DEFAULT_RUN,
    against: str | Path | None = None,
    image_class: str | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    path = Path(out or f"{kind}.png")
    with rc_context({"text.parse_math": False, "font.size": 9}):
        save_figure(knowledge_figure(run, against, image_class), path)
    return {"out": str(path)}


def save_figure(figure: Figure, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".pdf", ".svg"):
        raise UserError(f"{path} must end in .png, .jpg, .pdf or .svg.")
    figure.savefig(path, dpi=130)


def knowledge_figure(
    run: str | Path, against: str | Path | None = None, image_class: str | None = None
) -> Figure:
    explanation = _read(run)
    figure = Figure(figsize=(10, 7), layout="constrained")
    rows = figure.add_gridspec(2, 1)
    top, bottom = (figure.add_subfigure(rows[row]) for row in (0, 1))
    scores, subgraph = top.subplots(1, 2)
    _draw_scores(scores, explanation["relations"])
    _draw_subgraph(subgraph, explanation, image_class)
    compared = [explanation, *([_read(against)] if against else [])]
    words, *maps = bottom.subplots(1, 1 + len(compared))
    _draw_words(words, explanation["nearest_words"])
    for axes, each in zip(maps, compared, strict=True):
        _draw_correlation(axes, each["correlation"])
    bottom.colorbar(maps[-1].images[0], ax=maps, shrink=0.7)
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
    return dict(zip(relations, itertools.cycle(_COLOURS), strict=False))


def _draw_scores(axes: Axes, relations: dict[str, Any]) -> None:
    axes.axhline(0, color="grey", linewidth=0.5)
    for name, colour in _colours(relations).items():
        if (relation := relations[name])["epochs"]:
            label, style = (name, "-") if relation["kept"] else (f"{name} (pruned)", "--")
            axes.plot(relation["epochs"], relation["scores"], style, color=colour, marker=".", label=label)
    axes.set(title="Relation scores", xlabel="epoch", ylabel="rise in loss without the type")
    axes.locator_params(axis="x", integer=True)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False, ncols=2)


def _draw_subgraph(axes: Axes, explanation: Explanation, wanted: str | None) -> None:
    classes = explanation["classes"]
    matching = [
        each
        for id, each in classes.items()
        if wanted is None or canonical(wanted) in map(canonical, (id, each["name"]))
    ]
    if not matching:
        raise UserError(f'There is no class "{wanted}". Choose from {some(classes)}.')
    chosen = max(matching, key=lambda each: len({edge["relation"] for edge in each["edges"]}))
    by_type = itertools.groupby(chosen["edges"], key=lambda edge: edge["relation"])
    edges = [edge for _, group in by_type for edge in itertools.islice(group, _EDGES_A_TYPE)]
    colours = _colours(explanation["relations"])
    for height, edge in zip(np.linspace(1, -1, len(edges) + 2)[1:-1], edges, strict=True):
        axes.plot([0, 0.7], [0, height], "--" if edge["pruned"] else "-", color=colours[edge["relation"]])
        text = f" {edge['neighbour']} ({edge['relation']}{', pruned' * edge['pruned']})"
        axes.text(0.7, height, text, va="center", color="grey" if edge["pruned"] else "black")
    axes.text(-0.03, 0, (chosen["entity"] or chosen)["name"], ha="right", va="center", weight="bold")
    axes.set(
        title=f"{chosen['name']}: {len(edges)} of {len(chosen['edges'])} edges",
        xlim=(-0.6, 2.4),
        ylim=(-1, 1),
    )
    axes.axis("off")


def _draw_words(axes: Axes, words: list[list[str]]) -> None:
    lines = [f"{number}.  {', '.join(nearest)}" for number, nearest in enumerate(words[:_TOKENS_SHOWN], 1)]
    axes.text(0.05, 0.95, "\n".join(lines), va="top", linespacing=1.5, transform=axes.transAxes)
    axes.set_title("Context tokens' nearest words")
    axes.axis("off")


def _draw_correlation(axes: Axes, correlation: dict[str, Any]) -> None:
    axes.imshow(correlation["first_features"], cmap="RdBu_r", vmin=-1, vmax=1)
    title = "Graph features, γ = {feature_loss:g}\nmean |correlation| {mean_absolute:.3f}".format(
        **correlation
    )
    axes.set(title=title, xlabel="feature", ylabel="feature")

"""Where plain and prompted support features fall among the queries of unseen classes."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch.nn.functional as F
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch import Tensor

from episodes.errors import UserError
from episodes.sampler import sample_episodes
from fewshot_sp.evaluation import Trial
from fewshot_sp.figures.style import (
    COLOURS,
    LETTER,
    LINE,
    MARKERS,
    PAGE_WIDTH,
    caption,
    letters,
    page_figure,
    styled,
    wrapped,
)
from fewshot_sp.heads.prototype import Prototype, cosine

_SUPPORTS = 5
_QUERIES = 100
_NEIGHBOURS = 10
_MAX_WAYS = 20
_LEGEND_LETTERS = 42


@styled
def tsne_figure(
    run: str | Path, *, settings: Mapping[str, Any] | None = None, device: str = "auto"
) -> Figure:
    """One map of the queries, drawn twice: with the support images unprompted, and then prompted.

    Args:
        run: A run or one of its stages.
        settings: Dotted keys and their values. `test.ways`, `test.seed` and `test.names` choose the points.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
    """
    trial = Trial.prepare(run, settings, device, draws_episodes=False)
    images, test = trial.images, trial.test
    if test.ways > _MAX_WAYS:
        raise UserError(f"A t-SNE figure shows at most {_MAX_WAYS} --ways.")
    fewest = int(images.counts.min())
    shots = min(_SUPPORTS, max(1, fewest // 4))
    episode = sample_episodes(images, test.ways, shots, max(1, min(_QUERIES, fewest - shots)), 1, test.seed)
    needs = trial.learner.needs(Prototype())
    features, [query] = trial.features(episode.support, episode.query, needs).gather(episode)
    supports = {"Without a prompt": features.plain.view(test.ways, shots, -1)}
    if features.text is not None and needs.text == "prompt":
        whose = "another's" if test.names == "shuffled" else "the class's"
        supports[f"With {whose} name"] = features.features.view(test.ways, shots, -1)

    answers = episode.answers[0]
    places = _embedded(query, test.seed)
    neighbours = min(_NEIGHBOURS, len(query) // test.ways)

    names = [wrapped(caption(images.classes[label]), _LEGEND_LETTERS) for label in episode.classes[0]]
    columns = min(5, test.ways, int(PAGE_WIDTH / (0.45 + LETTER * max(map(letters, names)))))
    lines = max(name.count("\n") + 1.4 for name in names) * math.ceil(test.ways / columns)
    figure = page_figure(3.55 + LINE * lines)
    panels = figure.subplots(1, len(supports), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (title, support) in zip(panels, supports.items(), strict=True):
        # Mapped with the queries, prompted features would clump by what they share, which no query has.
        nearest = (support @ F.normalize(query).T).topk(neighbours).indices.cpu().numpy()
        _draw(axes, places.reshape(test.ways, -1, 2), places[nearest].mean(axis=2))
        axes.set_title(f"{title}: {_one_shot_accuracy(support, query, answers):.0f}% right at 1 shot")
    handles = panels[0].collections[test.ways :]
    figure.legend(handles, names, loc="outside lower center", ncols=columns, columnspacing=1)
    figure.suptitle(
        f"{trial.title}, {trial.classes_scored} classes: support images (large) among queries (small)",
        wrap=True,
    )
    return figure


def _embedded(features: Tensor, seed: int) -> np.ndarray:
    perplexity = min(30, (len(features) - 1) / 3)
    return TSNE(perplexity=perplexity, metric="cosine", random_state=seed).fit_transform(
        features.cpu().numpy()
    )


def _one_shot_accuracy(support: Tensor, query: Tensor, answers: Tensor) -> float:
    """In the features' own space, which t-SNE distorts. Each support image serves in one episode."""
    guesses = cosine(support.transpose(0, 1), query[None]).argmax(dim=2).cpu()
    return 100 * (guesses == answers).double().mean().item()


def _draw(axes: Axes, queries: np.ndarray, supports: np.ndarray) -> None:
    looks: list[tuple[np.ndarray, dict[str, Any]]] = [
        (queries, {"s": 7, "alpha": 0.55, "linewidths": 0}),
        (supports, {"s": 48, "edgecolors": "black", "linewidths": 0.8}),
    ]
    for classes, look in looks:
        for points, colour, marker in zip(classes, itertools.cycle(COLOURS), itertools.cycle(MARKERS)):
            axes.scatter(*points.T, color=colour, marker=marker, **look)
    axes.set(xticks=[], yticks=[], frame_on=False)

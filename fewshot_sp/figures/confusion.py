"""Which unseen classes a test takes for which."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from torch import Tensor

from episodes.sampler import Episodes
from fewshot_sp.evaluation import Trial
from fewshot_sp.figures.style import LETTER, PAGE_WIDTH, caption, letters, page_figure, styled

_MOST_CLASSES = 30


@styled
def confusion_figure(
    run: str | Path, *, settings: Mapping[str, Any] | None = None, device: str = "auto"
) -> Figure:
    """Over the episodes that `fsp test` scores with the same `run`, `settings` and `device`."""
    trial = Trial.prepare(run, settings, device)
    classes = trial.images.classes
    counts = np.zeros((len(classes),) * 2, int)
    for episodes in trial.batches():
        for part, logits in trial.features(episodes.support, episodes.query).batches(episodes, trial.head):
            counts += confusion_counts(part, logits, len(classes))
    shown = _most_confused(counts)
    shares = (100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1))[np.ix_(shown, shown)]

    names = [caption(classes[label]) for label in shown]
    side, margin = max(1.6, min(4.6, 0.2 * len(shown))), LETTER * max(map(letters, names))
    # Labels are never cut, so only very long ones make it wider than a page.
    figure = page_figure(side + 0.7 * margin + 0.8, max(PAGE_WIDTH / 2, side + margin + 1.2))
    axes = figure.add_subplot(xlabel="predicted class", ylabel="true class")
    # Most mistakes are a few percent, which a linear scale would leave white.
    cells = axes.imshow(shares, cmap="Blues", norm=PowerNorm(0.5, 0, 100))
    for (row, column), share in np.ndenumerate(shares):
        if round(share):
            colour = "white" if share > 35 else "black"
            axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=6.5, color=colour)
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), names)
    figure.colorbar(
        cells, shrink=0.6, label="share of the true class's queries (%)", ticks=[0, 1, 5, 20, 50, 100]
    )
    which = f"\nThe {len(shown)} most confused of {len(classes)} classes" * (len(classes) > _MOST_CLASSES)
    figure.suptitle(
        f"{trial.description(episodes)}: {100 * counts.trace() / counts.sum():.1f}% right{which}", wrap=True
    )
    return figure


def confusion_counts(episodes: Episodes, logits: Tensor, classes: int) -> np.ndarray:
    """(true class, predicted class)"""
    true, predicted = (episodes.classes.gather(1, ways) for ways in (episodes.answers, logits.argmax(dim=2)))
    return (
        torch.bincount((true * classes + predicted).flatten(), minlength=classes**2).view(classes, -1).numpy()
    )


def _most_confused(counts: np.ndarray) -> np.ndarray:
    """The classes of the worst pairs, in their usual order."""
    mistakes = counts + counts.T
    np.fill_diagonal(mistakes, 0)
    return np.sort(np.argsort(-mistakes.max(axis=1), kind="stable")[:_MOST_CLASSES])

"""Episodes as tensors of indices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, some
from episodes.image_set import ImageSet


@dataclass(frozen=True)
class Episodes:
    classes: Tensor  # (episodes, ways): indices of classes
    support: Tensor  # (episodes, ways, shots): indices of images
    query: Tensor  # (episodes, ways × queries): indices of images
    answers: Tensor  # (episodes, ways × queries): the way that each query belongs to

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, part: slice) -> "Episodes":
        return Episodes(self.classes[part], self.support[part], self.query[part], self.answers[part])


def sample_episodes(
    images: ImageSet,
    ways: int,
    shots: int,
    queries: int,
    count: int,
    seed: int | Sequence[int],
    imbalance: float | None = None,
) -> Episodes:
    """More episodes extend the same sequence, and other shot counts keep its classes and queries.

    With `imbalance`, the ways share an episode's queries by a Dirichlet draw of that concentration.
    """
    if len(images.classes) < ways:
        raise UserError(f"{ways}-way episodes need {ways} classes, and the split has {len(images.classes)}.")
    if small := [images.classes[index] for index in np.flatnonzero(images.counts < shots + queries)]:
        raise UserError(
            f"An episode needs {shots + queries} images a class; these have fewer: {some(small)}."
        )

    random = np.random.RandomState(seed)  # Unlike Generator's, its stream is the same in every NumPy.
    starts = np.cumsum(images.counts) - images.counts
    classes = np.empty((count, ways), np.int64)
    support = np.empty((count, ways, shots), np.int64)
    query, answers = np.empty((2, count, ways * queries), np.int64)
    for episode in range(count):
        classes[episode] = chosen = random.permutation(len(images.classes))[:ways]
        orders = [starts[label] + random.permutation(images.counts[label]) for label in chosen]
        shares = [queries] * ways
        if imbalance:
            shares = _shares(
                random.dirichlet([imbalance] * ways), ways * queries, images.counts[chosen] - shots
            )
        support[episode] = [order[share : share + shots] for order, share in zip(orders, shares, strict=True)]
        query[episode] = np.concatenate([order[:share] for order, share in zip(orders, shares, strict=True)])
        answers[episode] = np.repeat(np.arange(ways), shares)
    return Episodes(*map(torch.from_numpy, (classes, support, query, answers)))


def _shares(proportions: np.ndarray, total: int, most: np.ndarray) -> list[int]:
    """Whole numbers near those proportions of `total`. What one way has no room for goes to the others."""
    shares = np.minimum((proportions * total).astype(int), most)
    while shares.sum() < total:
        shares[np.where(shares < most, proportions * total - shares, -np.inf).argmax()] += 1
    return shares.tolist()


def derangement(count: int, seed: int) -> np.ndarray:
    """A permutation that moves everything: one random cycle."""
    order = np.random.RandomState(seed).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]

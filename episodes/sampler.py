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
    images: ImageSet, ways: int, shots: int, queries: int, count: int, seed: int | Sequence[int]
) -> Episodes:
    """More episodes extend the same sequence, and other shot counts keep its classes and queries."""
    if len(images.classes) < ways:
        raise UserError(f"{ways}-way episodes need {ways} classes, and the split has {len(images.classes)}.")
    if small := [images.classes[index] for index in np.flatnonzero(images.counts < shots + queries)]:
        raise UserError(
            f"An episode needs {shots + queries} images a class; these have fewer: {some(small)}."
        )

    random = np.random.RandomState(seed)  # Unlike Generator's, its stream is the same in every NumPy.
    starts = np.cumsum(images.counts) - images.counts
    classes = np.empty((count, ways), np.int64)
    drawn = np.empty((count, ways, queries + shots), np.int64)
    for episode in range(count):
        classes[episode] = random.permutation(len(images.classes))[:ways]
        for way, label in enumerate(classes[episode]):
            drawn[episode, way] = starts[label] + random.permutation(images.counts[label])[: queries + shots]
    query, support = torch.from_numpy(drawn).split([queries, shots], dim=2)
    answers = torch.arange(ways).repeat_interleave(queries).expand(count, -1)
    return Episodes(torch.from_numpy(classes), support, query.flatten(1), answers)


def derangement(count: int, seed: int) -> np.ndarray:
    """A permutation that moves everything: one random cycle."""
    order = np.random.RandomState(seed).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]

"""Episodes as tensors of indices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, some
from episodes.image_set import ImageSet

_INDICES_AT_ONCE = 2**20


@dataclass(frozen=True)
class Episodes:
    classes: Tensor  # (episodes, ways): indices of classes
    support: Tensor  # (episodes, ways, shots): indices of images
    query: Tensor  # (episodes, ways × queries): indices of images
    answers: Tensor  # (episodes, ways × queries): the way that each query belongs to
    shots: Tensor | None = None  # (episodes, ways): where they vary, the rest of a way's support is padding

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, part: slice) -> "Episodes":
        return Episodes(**{name: tensor[part] for name, tensor in self.tensors().items()})

    def tensors(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in vars(self).items() if tensor is not None}

    @property
    def labels(self) -> Tensor:
        """(episodes, ways × shots): the way of each support image, or −1 for padding."""
        _, ways, most = self.support.shape
        labels = torch.arange(ways)[:, None].expand_as(self.support)
        return (
            labels if self.shots is None else labels.where(torch.arange(most) < self.shots[..., None], -1)
        ).flatten(1)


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
    return _sampler(images, ways, shots, queries, seed, imbalance)(count)


def episode_batches(
    images: ImageSet,
    ways: int,
    shots: int,
    queries: int,
    count: int,
    seed: int | Sequence[int],
    imbalance: float | None = None,
    size: int | None = None,
) -> Iterator[Episodes]:
    """The episodes of `sample_episodes`, `size` at a time. By default a part holds about a million images."""
    sample = _sampler(images, ways, shots, queries, seed, imbalance)
    size = size or max(1, _INDICES_AT_ONCE // (ways * (shots + queries)))
    return (sample(min(size, count - start)) for start in range(0, count, size))


def variable_batches(
    images: ImageSet,
    ways: range,
    shots: range,
    queries: int,
    count: int,
    seed: int,
    imbalance: float | None = None,
    size: int | None = None,
) -> Iterator[Episodes]:
    """As `episode_batches`. Every number of `ways` is equally common, and each class draws its `shots`."""
    for place, number in enumerate(ways):
        share, random = len(range(place, count, len(ways))), np.random.RandomState([seed, number, 1])
        for part in episode_batches(
            images, number, shots[-1], queries, share, [seed, number, 0], imbalance, size
        ):
            drawn = shots.start + (random.random_sample(part.classes.shape) * len(shots)).astype(np.int64)
            yield replace(part, shots=torch.from_numpy(drawn))


def _sampler(
    images: ImageSet, ways: int, shots: int, queries: int, seed: int | Sequence[int], imbalance: float | None
) -> Callable[[int], Episodes]:
    """A function that draws the next so many episodes."""
    if len(images.classes) < ways:
        raise UserError(f"{ways}-way episodes need {ways} classes, and the split has {len(images.classes)}.")
    if small := [images.classes[index] for index in np.flatnonzero(images.counts < shots + queries)]:
        raise UserError(
            f"An episode needs {shots + queries} images a class; these have fewer: {some(small)}."
        )

    random = np.random.RandomState(seed)  # Unlike Generator's, its stream is the same in every NumPy.
    ends = np.cumsum(images.counts)
    starts = ends - images.counts

    def sample(count: int) -> Episodes:
        classes = np.empty((count, ways), np.int64)
        support = np.empty((count, ways, shots), np.int64)
        query, answers = np.empty((2, count, ways * queries), np.int64)
        for episode in range(count):
            classes[episode] = chosen = random.permutation(len(ends))[:ways]
            orders = [np.arange(starts[label], ends[label]) for label in chosen.tolist()]
            for order in orders:
                random.shuffle(order)
            shares = [queries] * ways
            if imbalance:
                proportions = random.dirichlet([imbalance] * ways)
                shares = _shares(proportions, ways * queries, images.counts[chosen] - shots)
            drawn = list(zip(orders, shares, strict=True))
            support[episode] = [order[share : share + shots] for order, share in drawn]
            query[episode] = np.concatenate([order[:share] for order, share in drawn])
            answers[episode] = np.repeat(np.arange(ways), shares)
        return Episodes(*map(torch.from_numpy, (classes, support, query, answers)))

    return sample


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

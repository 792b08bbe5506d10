"""Random numbers for a batch, one row an image."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Seed = Sequence[int | Tensor]  # A tensor in it holds one whole number, such as the step's.

_CPU = torch.device("cpu")
_MASK = 2**32 - 1
_GOLDEN = 0x9E3779B9  # 2³² over the golden ratio, which sets consecutive numbers far apart.


class Choices(NamedTuple):
    kinds: Tensor  # (batch,): what each image chose, or −1 for nothing
    most: int  # No kind is chosen by more images than this.


class Draw(ABC):
    """Each call gives new numbers."""

    @abstractmethod
    def __call__(self, count: int) -> Tensor:
        """(batch, count), uniform in [0, 1), in float64."""

    @abstractmethod
    def choose(self, kinds: int) -> Choices:
        """Each image has an even chance of choosing nothing, or else any one of that many `kinds`."""


class BatchDraws(Draw):
    """Hashes of the seed and a counter. They need no state and no host, and are the same on every device.

    Args:
        batch: How many images there are.
        seed: All that the numbers depend on.
        device: Where they are computed.
        part: The images to give numbers for, which are those that they have in the whole batch.
    """

    def __init__(
        self, batch: int, seed: Seed, device: torch.device = _CPU, part: slice | Tensor = slice(None)
    ) -> None:
        self.batch, self.device, self.part = batch, device, part
        self._used = 0
        self._key: Any = 0
        for number in seed:
            self._key = _hashed(self._key + _GOLDEN + number)

    def __call__(self, count: int) -> Tensor:
        return (self._next(self.batch * count).double() / 2**32).view(self.batch, count)[self.part]

    def choose(self, kinds: int) -> Choices:
        """The images are dealt places, of which each kind has equally many, so its work has a fixed size."""
        most = -(-self.batch // (2 * kinds))
        chosen = self._next(2 * kinds * most).argsort()[: self.batch][self.part] // most
        return Choices(chosen.masked_fill(chosen >= kinds, -1), most)

    def _next(self, count: int) -> Tensor:
        self._used += count
        return _hashed(torch.arange(self._used - count, self._used, device=self.device) * _GOLDEN + self._key)


class ImageDraws(Draw):
    """An image's numbers depend on the seed and its own pixels, not on its batch."""

    def __init__(self, digests: Iterable[int], seed: Sequence[int], device: torch.device = _CPU) -> None:
        self.streams, self.device = (
            [np.random.default_rng([*seed, int(digest)]) for digest in digests],
            device,
        )

    def __call__(self, count: int) -> Tensor:
        return torch.from_numpy(self._next(count)).to(self.device, non_blocking=True)

    def choose(self, kinds: int) -> Choices:
        kind, coin = self._next(2).T
        chosen = np.where(coin < 0.5, (kind * kinds).astype(np.int64), -1)
        most = np.bincount(chosen[chosen >= 0], minlength=1).max()
        return Choices(torch.from_numpy(chosen).to(self.device, non_blocking=True), int(most))

    def _next(self, count: int) -> np.ndarray:
        return np.stack([stream.random(count) for stream in self.streams])


image_draws = ImageDraws


def _hashed(numbers: Any) -> Any:
    """A permutation of the 32-bit numbers, for ints and tensors alike. No product overflows 64 bits."""
    numbers = numbers & _MASK
    for _ in range(2):
        numbers = (numbers ^ (numbers >> 16)) * 0x45D9F3B & _MASK
    return numbers ^ (numbers >> 16)


def to_device(images: Tensor, values: np.ndarray | Tensor) -> Tensor:
    """`values` on the images' device, in fp32 if they are floats, without waiting for it."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values.copy())
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    # Only CUDA is known to be done with pageable memory by the time that the call returns.
    return tensor.to(images.device, non_blocking=images.is_cuda)


def per_image(images: Tensor, values: Tensor) -> Tensor:
    return to_device(images, values).view(-1, 1, 1, 1)

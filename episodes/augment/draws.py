"""Random numbers for a batch, one row an image."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

Draw = Callable[[int], np.ndarray]  # n → (batch, n), uniform in [0, 1)


def batch_draws(batch: int, seed: Sequence[int]) -> Draw:
    random = np.random.default_rng(seed)
    return lambda count: random.random((batch, count))


def image_draws(digests: Iterable[int], seed: Sequence[int]) -> Draw:
    """An image's numbers depend on the seed and its own pixels, not on its batch."""
    streams = [np.random.default_rng([*seed, int(digest)]) for digest in digests]
    return lambda count: np.stack([stream.random(count) for stream in streams])


def to_device(images: Tensor, values: np.ndarray) -> Tensor:
    """`values` on the images' device, without waiting for it."""
    tensor = torch.from_numpy(values.astype(np.float32) if values.dtype.kind == "f" else values.copy())
    # Only CUDA is known to be done with pageable memory by the time that the call returns.
    return tensor.to(images.device, non_blocking=images.is_cuda)


def per_image(images: Tensor, values: np.ndarray) -> Tensor:
    return to_device(images, values).view(-1, 1, 1, 1)


def apply_chosen(
    images: Tensor,
    operations: Sequence[Callable[[Tensor, np.ndarray], Tensor]],
    choices: np.ndarray,
    strengths: np.ndarray,
) -> Tensor:
    """Gives each image to the operation that it chose, or to none if it chose -1."""
    images = images.clone()
    for number, operation in enumerate(operations):
        if len(chosen := np.flatnonzero(choices == number)):
            rows = to_device(images, chosen)
            images[rows] = operation(images[rows], strengths[chosen])
    return images

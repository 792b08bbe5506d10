"""Moving and masking pixels."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.augment.draws import Draw, apply_chosen, to_device

_GREY = 127 / 255


def random_flip(images: Tensor, draw: Draw) -> Tensor:
    coins = draw(1)[:, 0]
    return apply_chosen(images, [lambda chosen, _: chosen.flip(3)], np.where(coins < 0.5, 0, -1), coins)


def random_shift(images: Tensor, fraction: float, draw: Draw) -> Tensor:
    """By whole pixels, with the border reflected, so that small images stay sharp."""
    batch, _, size, _ = images.shape
    margin = round(fraction * size)
    padded = F.pad(images, [margin] * 4, mode="reflect")
    windows = padded.unfold(2, size, 1).unfold(3, size, 1)  # (batch, 3, tops, lefts, size, size)
    top, left = to_device(images, (draw(2) * (2 * margin + 1)).astype(np.int64)).T
    return windows[torch.arange(batch, device=images.device), :, top, left]


def cutout(images: Tensor, fraction: float, draw: Draw) -> Tensor:
    """A grey square, placed as in FixMatch: pushed inside at the top and left, cut off at the other edges."""
    size = images.shape[2]
    side = int(fraction * size)
    starts = to_device(images, (draw(2) * size - side / 2).clip(min=0).astype(np.int64))
    offsets = torch.arange(size, device=images.device) - starts[:, :, None]
    rows, columns = ((offsets >= 0) & (offsets < side)).unbind(1)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], _GREY)


def affine(images: Tensor, matrices: np.ndarray) -> Tensor:
    """`matrices` (batch, 2, 3) take output to input coordinates, both from -1 to 1. Outside is black."""
    grid = F.affine_grid(to_device(images, matrices), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode="nearest", align_corners=False)


def rotate(images: Tensor, degrees: np.ndarray) -> Tensor:
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return affine(images, np.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], axis=1).reshape(-1, 2, 3))


def shear(images: Tensor, slopes: np.ndarray, axis: int) -> Tensor:
    """About the top left corner; `axis` 0 is x."""
    matrices = _identities(len(slopes))
    matrices[:, axis, 1 - axis] = matrices[:, axis, 2] = slopes
    return affine(images, matrices)


def translate(images: Tensor, fractions: np.ndarray, axis: int) -> Tensor:
    size = images.shape[2]
    matrices = _identities(len(fractions))
    matrices[:, axis, 2] = 2 * np.trunc(fractions * size) / size
    return affine(images, matrices)


def _identities(count: int) -> np.ndarray:
    return np.tile(np.eye(2, 3), (count, 1, 1))

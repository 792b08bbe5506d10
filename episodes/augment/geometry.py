"""Moving and masking pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.augment.draws import Draw, per_image, to_device

_GREY = 127 / 255


def random_flip(images: Tensor, draw: Draw) -> Tensor:
    return torch.where(per_image(images, draw(1) < 0.5), images.flip(3), images)


def quarter_turns(images: Tensor, turns: Tensor) -> Tensor:
    """Each image is turned anticlockwise by its own number of quarters, from 0 to 3."""
    for bit in (1, 2):
        images = torch.where(per_image(images, turns & bit > 0), images.rot90(bit, (2, 3)), images)
    return images.contiguous(memory_format=torch.channels_last)


def random_shift(images: Tensor, fraction: float, draw: Draw) -> Tensor:
    """By whole pixels, with the border reflected, so that small images stay sharp."""
    batch, _, size, _ = images.shape
    margin = round(fraction * size)
    padded = F.pad(images, [margin] * 4, mode="reflect")
    windows = padded.unfold(2, size, 1).unfold(3, size, 1)  # (batch, 3, tops, lefts, size, size)
    top, left = to_device(images, (draw(2) * (2 * margin + 1)).long()).T
    return windows[torch.arange(batch, device=images.device), :, top, left]


def cutout(images: Tensor, fraction: float, draw: Draw) -> Tensor:
    """A grey square, placed as in FixMatch: pushed inside at the top and left, cut off at the other edges."""
    size = images.shape[2]
    side = int(fraction * size)
    starts = to_device(images, (draw(2) * size - side / 2).clip(min=0).long())
    offsets = torch.arange(size, device=images.device) - starts[:, :, None]
    rows, columns = ((offsets >= 0) & (offsets < side)).unbind(1)
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], _GREY)


def affine(images: Tensor, matrices: Tensor) -> Tensor:
    """`matrices` (batch, 2, 3) take output to input coordinates, both from -1 to 1. Outside is black."""
    grid = F.affine_grid(to_device(images, matrices), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode="nearest", align_corners=False)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    return affine(images, torch.stack([cos, -sin, 0 * cos, sin, cos, 0 * cos], dim=1).view(-1, 2, 3))


def shear(images: Tensor, slopes: Tensor, axis: int) -> Tensor:
    """About the top left corner; `axis` 0 is x."""
    matrices = _identities(slopes)
    matrices[:, axis, 1 - axis] = matrices[:, axis, 2] = slopes
    return affine(images, matrices)


def translate(images: Tensor, fractions: Tensor, axis: int) -> Tensor:
    size = images.shape[2]
    matrices = _identities(fractions)
    matrices[:, axis, 2] = 2 * (fractions * size).trunc() / size
    return affine(images, matrices)


def _identities(like: Tensor) -> Tensor:
    return torch.eye(2, 3, dtype=like.dtype, device=like.device).repeat(len(like), 1, 1)

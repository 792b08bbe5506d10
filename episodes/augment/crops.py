"""Crop boxes, as fractions (left, top, right, bottom) of each image, and their resizing."""

import math

import numpy as np
import torch
from torch import Tensor

from episodes.augment.draws import Draw, to_device
from episodes.settings import Preprocessing

_ATTEMPTS = 10
_MAX_ASPECT = 4 / 3


def centre_boxes(sizes: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """For `sizes` (batch, 2) of height and width."""
    if preprocessing.crop == "whole":
        return np.tile([0.0, 0, 1, 1], (len(sizes), 1))
    kept = preprocessing.size / int(preprocessing.size * preprocessing.resize)
    sizes = np.ones_like(sizes) if preprocessing.crop == "squash" else sizes
    extent = kept * sizes.min(axis=1, keepdims=True) / sizes[:, ::-1]
    return np.hstack([1 - extent, 1 + extent]) / 2


def random_boxes(sizes: np.ndarray | Tensor, min_area: float, draw: Draw) -> Tensor:
    """Inception's random resized crop: the first of ten boxes that fits, or else the largest allowed one."""
    height, width = torch.as_tensor(sizes).double().split(1, dim=1)
    image_aspect = width / height
    area = min_area + (1 - min_area) * draw(_ATTEMPTS)
    stretch = (math.log(_MAX_ASPECT) * (2 * draw(_ATTEMPTS) - 1)).exp() / image_aspect
    attempts = torch.stack([area * stretch, area / stretch], dim=2).sqrt()
    nearest = image_aspect.clip(1 / _MAX_ASPECT, _MAX_ASPECT) / image_aspect
    largest = torch.stack([nearest, 1 / nearest], dim=2).clip(max=1)
    extents = torch.cat([attempts, largest], dim=1)
    first = (extents <= 1).all(dim=2).int().argmax(dim=1)
    extent = extents.gather(1, first.view(-1, 1, 1).expand(-1, 1, 2))[:, 0]
    corner = (1 - extent) * draw(2)
    return torch.cat([corner, corner + extent], dim=1).clip(0, 1)


def resize_boxes(
    pixels: Tensor, boxes: np.ndarray | Tensor, preprocessing: Preprocessing, sizes: np.ndarray | None = None
) -> Tensor:
    """Each image's box, resampled as Pillow would, by two matrix products.

    `pixels` is (batch, height, width, 3). Images of smaller `sizes` lie in its top left corner.
    """
    batch, height, width, _ = pixels.shape
    size = preprocessing.size
    left, top, right, bottom = to_device(pixels, boxes).T[..., None, None]
    heights, widths = (height, width) if sizes is None else to_device(pixels, sizes).T[..., None, None]
    across = _weights(left, right, widths, width, preprocessing) / 255
    down = _weights(top, bottom, heights, height, preprocessing)
    rows = torch.einsum("bxw,bhwc->bhxc", across, pixels.float()).reshape(batch, height, size * 3)
    images = (down @ rows).view(batch, size, size, 3).permute(0, 3, 1, 2)
    return images.clamp_(0, 1)


def _weights(
    start: Tensor, end: Tensor, length: Tensor | int, padded: int, preprocessing: Preprocessing
) -> Tensor:
    """(batch, size, padded): how much of each source pixel goes into each output pixel."""
    step = (end - start) * length / preprocessing.size
    outputs = torch.arange(preprocessing.size, device=start.device).view(-1, 1) + 0.5
    sources = torch.arange(padded, device=start.device) + 0.5
    # Shrinking widens the filter, which is what prevents aliasing.
    distance = (start * length + outputs * step - sources).abs() / step.clamp(min=1)
    if preprocessing.interpolation == "bilinear":
        weights = (1 - distance).clamp(min=0)
    else:
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = -0.5 * (distance - 1) * (distance - 2) ** 2
        weights = torch.where(distance < 1, near, far * (distance < 2))
    weights = weights * (sources < length)
    return weights / weights.sum(dim=2, keepdim=True)

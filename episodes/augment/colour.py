"""Changes of colour, defined as Pillow defines them, with one strength for each image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.v2.functional import rgb_to_grayscale

from episodes.augment.draws import Draw, apply_chosen, per_image


def jitter(images: Tensor, strength: float, draw: Draw) -> Tensor:
    """Brightness, contrast and saturation, each image in an order of its own."""
    orders, factors = draw(3).argsort(axis=1), 1 + strength * (2 * draw(3) - 1)
    for choices, chosen_factors in zip(orders.T, factors.T, strict=True):
        images = apply_chosen(images, [brightness, contrast, saturation], choices, chosen_factors)
    return images


def brightness(images: Tensor, factors: np.ndarray) -> Tensor:
    return (images * per_image(images, factors)).clamp_(0, 1)


def contrast(images: Tensor, factors: np.ndarray) -> Tensor:
    return _blend(rgb_to_grayscale(images).mean(dim=(1, 2, 3), keepdim=True), images, factors)


def saturation(images: Tensor, factors: np.ndarray) -> Tensor:
    return _blend(rgb_to_grayscale(images), images, factors)


def sharpness(images: Tensor, factors: np.ndarray) -> Tensor:
    smooth = images.clone()
    inner = (..., slice(1, -1), slice(1, -1))
    smooth[inner] = (9 * F.avg_pool2d(images, 3, stride=1) + 4 * images[inner]) / 13
    return _blend(smooth, images, factors)


def posterize(images: Tensor, bits: np.ndarray) -> Tensor:
    step = per_image(images, 2.0 ** (8 - bits))
    return ((images * 255).round() / step).floor() * step / 255


def solarize(images: Tensor, thresholds: np.ndarray) -> Tensor:
    """Inverts the levels at or above the threshold, which is out of 255."""
    return torch.where((images * 255).round() < per_image(images, thresholds), images, 1 - images)


def _blend(plain: Tensor, images: Tensor, factors: np.ndarray) -> Tensor:
    return torch.lerp(plain, images, per_image(images, factors)).clamp_(0, 1)

"""Changes of colour, defined as Pillow defines them, with one strength for each image."""

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.augment.draws import Draw, per_image


def jitter(images: Tensor, strength: float, draw: Draw) -> Tensor:
    """Brightness, contrast and saturation, each image in an order of its own."""
    orders, factors = draw(3).argsort(dim=1), 1 + strength * (2 * draw(3) - 1)
    images = images.contiguous()  # With channels last, a CPU blends three numbers at a time.
    for kinds, chosen_factors in zip(orders.T, factors.T, strict=True):
        # Each is a blend with something plain: black, the mean grey, or the grey image.
        grey, kind = _grey(images), per_image(images, kinds)
        plain = torch.where(kind == 2, grey, grey.mean(dim=(2, 3), keepdim=True) * (kind == 1))
        images = _blend(plain, images, chosen_factors)
    return images


def autocontrast(images: Tensor) -> Tensor:
    low, high = images.amin(dim=(2, 3), keepdim=True), images.amax(dim=(2, 3), keepdim=True)
    return torch.where(high > low, (images - low) / (high - low), images)


def equalize(images: Tensor) -> Tensor:
    """Flattens each channel's histogram."""
    levels = (images * 255.999).long().flatten(2)
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, torch.ones_like(levels))
    step = (levels.shape[2] - counts.gather(2, levels.amax(dim=2, keepdim=True))) // 255
    table = ((counts.cumsum(dim=2) - counts + step // 2) // step.clamp(min=1)).clamp(max=255)
    return (torch.where(step > 0, table.gather(2, levels), levels) * (1 / 255)).view(images.shape)


def brightness(images: Tensor, factors: Tensor) -> Tensor:
    return (images * per_image(images, factors)).clamp_(0, 1)


def contrast(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(_grey(images).mean(dim=(1, 2, 3), keepdim=True), images, factors)


def saturation(images: Tensor, factors: Tensor) -> Tensor:
    return _blend(_grey(images), images, factors)


def sharpness(images: Tensor, factors: Tensor) -> Tensor:
    smooth = images.clone()
    inner = (..., slice(1, -1), slice(1, -1))
    smooth[inner] = (9 * F.avg_pool2d(images, 3, stride=1) + 4 * images[inner]) / 13
    return _blend(smooth, images, factors)


def posterize(images: Tensor, bits: Tensor) -> Tensor:
    step = per_image(images, 2.0 ** (8 - bits))
    return ((images * 255).round() / step).floor() * step / 255


def solarize(images: Tensor, thresholds: Tensor) -> Tensor:
    """Inverts the levels at or above the threshold, which is out of 255."""
    return torch.where((images * 255).round() < per_image(images, thresholds), images, 1 - images)


def _grey(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _blend(plain: Tensor, images: Tensor, factors: Tensor) -> Tensor:
    return torch.lerp(plain, images, per_image(images, factors)).clamp_(0, 1)

"""One draw from FixMatch's RandAugment pool (Sohn et al. 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor

from episodes.augment import colour, geometry
from episodes.augment.draws import Draw, per_image, to_device


def _factor(level: Tensor) -> Tensor:
    return 0.05 + 0.9 * abs(level)


# A level's size is one of 0.1 to 0.9; its sign is the direction of a geometric change.
POOL: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "identity": lambda images, level: images,
    "autocontrast": lambda images, level: colour.autocontrast(images),
    "equalize": lambda images, level: colour.equalize(images),
    "brightness": lambda images, level: colour.brightness(images, _factor(level)),
    "contrast": lambda images, level: colour.contrast(images, _factor(level)),
    "saturation": lambda images, level: colour.saturation(images, _factor(level)),
    "sharpness": lambda images, level: colour.sharpness(images, _factor(level)),
    "posterize": lambda images, level: colour.posterize(images, 4 + torch.floor(4 * abs(level))),
    "solarize": lambda images, level: colour.solarize(images, 256 - torch.floor(256 * abs(level))),
    "rotate": lambda images, level: geometry.rotate(images, 30 * level),
    "shear_x": lambda images, level: geometry.shear(images, 0.3 * level, axis=0),
    "shear_y": lambda images, level: geometry.shear(images, 0.3 * level, axis=1),
    "translate_x": lambda images, level: geometry.translate(images, 0.3 * level, axis=0),
    "translate_y": lambda images, level: geometry.translate(images, 0.3 * level, axis=1),
}


def randaugment(images: Tensor, draw: Draw) -> Tensor:
    """Each image draws an operation and a level, and undergoes it with probability one half."""
    (kinds, most), (size, direction) = draw.choose(len(POOL)), draw(2).T
    if not most:
        return images
    levels = (1 - 2 * (direction < 0.5)) * (1 + torch.floor(9 * size)) / 10
    has_chosen = kinds == torch.arange(len(POOL), device=kinds.device)[:, None]
    # Every operation works on equally many images: those that chose it, and others that it leaves alone.
    chosen, places = has_chosen.int().topk(min(most, len(images)))
    images = images.clone()
    for operation, rows, is_chosen, level in zip(
        POOL.values(), to_device(images, places), chosen.bool(), levels[places], strict=True
    ):
        before = images[rows]
        images[rows] = torch.where(per_image(images, is_chosen), operation(before, level), before)
    return images

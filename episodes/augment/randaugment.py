"""One draw from FixMatch's RandAugment pool (Sohn et al. 2020)."""

from collections.abc import Callable

import numpy as np
from torch import Tensor
from torchvision.transforms.v2.functional import autocontrast, equalize

from episodes.augment import colour, geometry
from episodes.augment.draws import Draw, apply_chosen


def _factor(level: np.ndarray) -> np.ndarray:
    return 0.05 + 0.9 * abs(level)


# A level's size is one of 0.1 to 0.9; its sign is the direction of a geometric change.
POOL: dict[str, Callable[[Tensor, np.ndarray], Tensor]] = {
    "identity": lambda images, level: images,
    "autocontrast": lambda images, level: autocontrast(images),
    "equalize": lambda images, level: equalize(images),
    "brightness": lambda images, level: colour.brightness(images, _factor(level)),
    "contrast": lambda images, level: colour.contrast(images, _factor(level)),
    "saturation": lambda images, level: colour.saturation(images, _factor(level)),
    "sharpness": lambda images, level: colour.sharpness(images, _factor(level)),
    "posterize": lambda images, level: colour.posterize(images, 4 + np.floor(4 * abs(level))),
    "solarize": lambda images, level: colour.solarize(images, 256 - np.floor(256 * abs(level))),
    "rotate": lambda images, level: geometry.rotate(images, 30 * level),
    "shear_x": lambda images, level: geometry.shear(images, 0.3 * level, axis=0),
    "shear_y": lambda images, level: geometry.shear(images, 0.3 * level, axis=1),
    "translate_x": lambda images, level: geometry.translate(images, 0.3 * level, axis=0),
    "translate_y": lambda images, level: geometry.translate(images, 0.3 * level, axis=1),
}


def randaugment(images: Tensor, draw: Draw) -> Tensor:
    """Each image draws an operation and a level, and undergoes it with probability one half."""
    operation, applied, size, direction = draw(4).T
    choices = np.where(applied < 0.5, (operation * len(POOL)).astype(int), -1)
    levels = np.where(direction < 0.5, -1, 1) * (1 + np.floor(9 * size)) / 10
    return apply_chosen(images, list(POOL.values()), choices, levels)

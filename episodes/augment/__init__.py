"""Augmentation of whole batches, with independent random parameters for each image.

Images are (batch, 3, height, width) floats from 0 to 1. No shape depends on what is drawn, and nothing is
read back from the device, so a GPU can replay all of it as a graph.
"""

from torch import Tensor

from episodes.augment import colour, geometry
from episodes.augment.draws import Draw
from episodes.augment.randaugment import randaugment
from episodes.settings import Augmentation


def augment_crops(images: Tensor, settings: Augmentation, draw: Draw) -> Tensor:
    """Everything that follows the crop."""
    if settings.shift:
        images = geometry.random_shift(images, settings.shift, draw)
    if settings.jitter:
        images = colour.jitter(images, settings.jitter, draw)
    if settings.flip:
        images = geometry.random_flip(images, draw)
    for _ in range(settings.randaugment):
        images = randaugment(images, draw)
    if settings.cutout:
        images = geometry.cutout(images, settings.cutout, draw)
    return images

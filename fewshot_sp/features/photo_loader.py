"""Batches of images that were not checked beforehand, as `Loader` gives them for a dataset."""

import numpy as np
import torch
from torch import Tensor

from episodes.augment import augment_crops
from episodes.augment.crops import random_boxes, resize_boxes
from episodes.augment.draws import image_draws
from episodes.errors import UserError
from episodes.loader import normalised
from episodes.photos import Photos
from episodes.settings import Augmentation, Preprocessing


class PhotoLoader:
    """An unreadable photo is loaded as black, so that the rest go on, and is listed in `faults`."""

    def __init__(self, photos: Photos, preprocessing: Preprocessing, device: torch.device) -> None:
        self.photos, self.preprocessing, self.device = photos, preprocessing, device
        self.faults: dict[int, UserError] = {}

    def view(self, indices: Tensor, view: int, augmentation: Augmentation | None, seed: int) -> Tensor:
        size, chosen = self.preprocessing.size, indices.tolist()
        pixels = torch.zeros(len(chosen), size, size, 3, dtype=torch.uint8)
        for slot, index, crop in zip(
            pixels, chosen, self.photos.crops(chosen, self.preprocessing), strict=True
        ):
            if isinstance(crop, UserError):
                self.faults[index] = crop
            else:
                slot.copy_(crop)
        pixels = pixels.to(self.device)
        if view and augmentation:
            draw = image_draws(self.photos.digests[chosen], [seed, view])
            boxes = random_boxes(np.full((len(chosen), 2), size), augmentation.min_crop_area or 1, draw)
            crops = augment_crops(resize_boxes(pixels, boxes, self.preprocessing), augmentation, draw)
            pixels = 255 * crops.permute(0, 2, 3, 1)
        return normalised(pixels, self.preprocessing)

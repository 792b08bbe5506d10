"""Image indices in, normalised batches on the device out."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from episodes.augment import augment_crops
from episodes.augment.crops import centre_boxes, random_boxes, resize_boxes
from episodes.augment.draws import Draw, batch_draws, image_draws, to_device
from episodes.decoding import ImageLike, decode
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.jpeg_batches import JpegBatches
from episodes.settings import Augmentation, Preprocessing
from episodes.store import decoding_threads

Part = slice | np.ndarray


class Loader:
    """Batches are (batch, 3, size, size), channels last."""

    def __init__(self, images: ImageSet, preprocessing: Preprocessing, device: torch.device) -> None:
        self.images = images
        self.preprocessing = preprocessing
        self.mean, self.std = torch.tensor([preprocessing.mean, preprocessing.std], device=device).view(
            2, 3, 1, 1
        )
        self.resident = _resident(images, device)
        self.jpegs = JpegBatches(images.store, preprocessing, device) if JpegBatches.suit(device) else None

    def random(
        self, indices: Tensor, augmentation: Augmentation, seed: Sequence[int], part: Part = slice(None)
    ) -> Tensor:
        """Augmented afresh for each seed. A `part` of the batch comes out as it does in the whole."""
        draw = batch_draws(len(indices), seed)
        return self._load(indices.numpy()[part], augmentation, lambda count: draw(count)[part])

    def view(
        self, indices: Tensor, view: int = 0, augmentation: Augmentation | None = None, seed: int = 0
    ) -> Tensor:
        """View 0 is the centre crop. Each further one is augmented, the same way whenever it is asked for."""
        chosen = indices.numpy()
        if view == 0 or augmentation is None:
            return self._load(chosen, Augmentation(), batch_draws(len(chosen), [seed]))
        return self._load(chosen, augmentation, image_draws(self.images.digests[chosen], [seed, view]))

    def _load(self, indices: np.ndarray, augmentation: Augmentation, draw: Draw) -> Tensor:
        rows = self.images.rows[indices]
        store = self.images.store
        if augmentation.min_crop_area is None:
            boxes = centre_boxes(store.sizes[rows], self.preprocessing)
        else:
            boxes = random_boxes(store.sizes[rows], augmentation.min_crop_area, draw)

        if store.pixels is None:
            images = self._crop_photos(rows, boxes)
        elif self.resident is None:
            images = resize_boxes(to_device(self.mean, store.pixels[rows]), boxes, self.preprocessing)
        else:
            images = resize_boxes(self.resident[to_device(self.mean, indices)], boxes, self.preprocessing)

        images = augment_crops(images, augmentation, draw).contiguous(memory_format=torch.channels_last)
        return images.sub_(self.mean).div_(self.std)

    def _crop_photos(self, rows: np.ndarray, boxes: np.ndarray) -> Tensor:
        size, left = self.preprocessing.size, np.arange(len(rows))
        images = self.mean.new_empty(len(rows), size, size, 3).permute(0, 3, 1, 2)
        for places, crops in self.jpegs.crops(rows, boxes) if self.jpegs else ():
            images[to_device(images, places)] = crops
            left = np.setdiff1d(left, places)
        if len(left):
            pixels = np.stack(list(decoding_threads().map(self._crop_photo, rows[left], boxes[left])))
            images[to_device(images, left)] = to_device(images, pixels).permute(0, 3, 1, 2) / 255
        return images

    def _crop_photo(self, row: int, box: np.ndarray) -> np.ndarray:
        sides = self.images.store.sizes[row, ::-1]
        # Twice the pixels needed leaves the resampling to the filter rather than to the JPEG decoder.
        scale = 2 * self.preprocessing.size / ((box[2:] - box[:2]) * sides).min()
        photo = self.images.store.image(row, math.ceil(scale * sides.min()))
        return crop_photo(photo, box, self.preprocessing)


def crop_photo(photo: Image.Image, box: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    resample = Image.Resampling[preprocessing.interpolation.upper()]
    return np.asarray(photo.resize((preprocessing.size,) * 2, resample, tuple(box * (photo.size * 2))))


def centre_crop(image: ImageLike, preprocessing: Preprocessing) -> Tensor:
    """(size, size, 3) uint8, for an image that is in no store."""
    try:
        photo = decode(image, 2 * preprocessing.size, reduce=True)
    except UserError as error:
        raise UserError(f"{image}: {error}") if isinstance(image, str | Path) else error from None
    return crop_centre(photo, preprocessing)


def crop_centre(photo: Image.Image, preprocessing: Preprocessing) -> Tensor:
    """(size, size, 3) uint8."""
    [box] = centre_boxes(np.array([photo.size[::-1]]), preprocessing)
    return torch.tensor(crop_photo(photo, box, preprocessing))


def normalised(pixels: Tensor, preprocessing: Preprocessing) -> Tensor:
    """(batch, size, size, 3) uint8 → a batch as `Loader` gives them."""
    mean, std = torch.tensor([preprocessing.mean, preprocessing.std], device=pixels.device)
    return ((pixels.float() / 255 - mean) / std).permute(0, 3, 1, 2)


def _resident(images: ImageSet, device: torch.device) -> Tensor | None:
    """The pixels on a GPU, if they take under a third of its free memory. Others read the mapped file."""
    pixels = images.store.pixels
    if pixels is None or device.type != "cuda":
        return None
    if 3 * len(images) * pixels[0].nbytes > torch.cuda.mem_get_info(device)[0]:
        return None
    resident = torch.empty((len(images), *pixels.shape[1:]), dtype=torch.uint8, device=device)
    for start in range(0, len(images), 8192):
        resident[start : start + 8192] = torch.from_numpy(pixels[images.rows[start : start + 8192]])
    return resident

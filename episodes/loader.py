"""Image indices in, normalised batches on the device out."""

import math
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from episodes.augment import augment_crops
from episodes.augment.crops import centre_boxes, random_boxes, resize_boxes
from episodes.augment.draws import BatchDraws, Draw, ImageDraws, Seed, to_device
from episodes.decoding import ImageLike, decode
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.jpeg_batches import JpegBatches
from episodes.settings import Augmentation, Preprocessing
from episodes.store import decoding_threads

Part = slice | Tensor


class Loader:
    """Batches are (batch, 3, size, size), channels last."""

    def __init__(self, images: ImageSet, preprocessing: Preprocessing, device: torch.device) -> None:
        self.images = images
        self.preprocessing = preprocessing
        self.mean, self.std = torch.tensor([preprocessing.mean, preprocessing.std], device=device).view(
            2, 3, 1, 1
        )
        are_files = images.store.pixels is None and JpegBatches.suit(device)
        self.jpegs = JpegBatches(images.store, preprocessing, device) if are_files else None
        # The pixels, if they are decoded, with each image's row in them.
        self.pixels, self.rows = _pixels(images, device)
        self.index_device = self.rows.device  # Where the pixels are. Indices and draws are best made there.
        sizes = images.store.sizes[images.rows]
        self.sizes, self.centres = (
            torch.from_numpy(values).to(self.index_device)
            for values in (sizes, centre_boxes(sizes, preprocessing))
        )
        self._are_crops = (sizes == preprocessing.size).all() and (
            preprocessing.resize == 1 or preprocessing.crop == "whole"
        )

    def random(
        self, indices: Tensor, augmentation: Augmentation, seed: Seed, part: Part = slice(None)
    ) -> Tensor:
        """Augmented afresh for each seed. A `part` of the batch comes out as it does in the whole."""
        draw = BatchDraws(len(indices), seed, self.index_device, part)
        return self._load(to_device(self.rows, indices)[part], augmentation, draw)

    def view(
        self, indices: Tensor, view: int = 0, augmentation: Augmentation | None = None, seed: int = 0
    ) -> Tensor:
        """View 0 is the centre crop. Each further one is augmented, the same way whenever it is asked for."""
        if view == 0 or augmentation is None:
            return self.random(indices, Augmentation(), [])
        draw = ImageDraws(self.images.digests[indices.numpy()], [seed, view], self.index_device)
        return self._load(to_device(self.rows, indices), augmentation, draw)

    def _load(self, indices: Tensor, augmentation: Augmentation, draw: Draw) -> Tensor:
        rows, min_area = self.rows[indices], augmentation.min_crop_area
        boxes = random_boxes(self.sizes[indices], min_area, draw) if min_area else self.centres[indices]
        if self.pixels is None:
            images = self._crop_photos(rows.numpy(), boxes.numpy())
        else:
            pixels = to_device(self.mean, self.pixels.index_select(0, rows))
            if self._are_crops and not min_area:
                images = pixels.permute(0, 3, 1, 2) * (1 / 255)
            else:
                images = resize_boxes(pixels, boxes, self.preprocessing)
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


def _pixels(images: ImageSet, device: torch.device) -> tuple[Tensor | None, Tensor]:
    """A copy on a GPU that has room for it, or else the mapped file."""
    array, rows = images.store.pixels, torch.from_numpy(images.rows)
    if array is None:
        return None, rows
    with warnings.catch_warnings(action="ignore"):  # That the file is not writable.
        pixels = torch.from_numpy(array)
    if not _has_room(device, len(images) * array[0].nbytes):
        return pixels, rows
    resident = torch.empty((len(images), *array.shape[1:]), dtype=torch.uint8, device=device)
    for start in range(0, len(images), 8192):
        resident[start : start + 8192] = pixels[rows[start : start + 8192]]
    return resident, torch.arange(len(images), device=device)


def _has_room(device: torch.device, size: int) -> bool:
    return device.type == "cuda" and 3 * size <= torch.cuda.mem_get_info(device)[0]

"""Photos decoded a batch at a time by a GPU, and cropped there."""

import functools
import importlib
import itertools
from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from episodes.augment.crops import resize_boxes
from episodes.colour import profile_transform
from episodes.settings import Preprocessing
from episodes.store import ImageStore

_SIZE_STEP = 512  # Photos whose sides round up to the same multiples are padded into one tensor.
_PIXELS_AT_ONCE = 2**26


class JpegBatches:
    def __init__(self, store: ImageStore, preprocessing: Preprocessing, device: torch.device) -> None:
        self.store, self.preprocessing, self.device = store, preprocessing, device
        self.accepts = functools.cache(self._accepts)

    @staticmethod
    def suit(device: torch.device) -> bool:
        """On a CPU, Pillow is quicker, since it can decode at a fraction of the size."""
        return device.type == "cuda" and hasattr(_torchvision_io(), "decode_jpeg")

    def crops(self, rows: np.ndarray, boxes: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Some places in `rows` at a time, with their crops. Those that only Pillow reads are left out."""
        sizes = self.store.sizes[rows]

        def shape(place: int) -> list[int]:
            return (-(-sizes[place] // _SIZE_STEP) * _SIZE_STEP).tolist()

        accepted = sorted((place for place, row in enumerate(rows) if self.accepts(row)), key=shape)
        for (height, width), group in itertools.groupby(accepted, key=shape):
            while part := list(itertools.islice(group, max(1, _PIXELS_AT_ONCE // (height * width)))):
                try:
                    padded = self._padded(rows[part])
                except torch.OutOfMemoryError:
                    raise
                except RuntimeError:  # The GPU's decoder is stricter than Pillow.
                    continue
                yield np.array(part), resize_boxes(padded, boxes[part], self.preprocessing, sizes[part])

    def _padded(self, rows: np.ndarray) -> Tensor:
        files = [torch.from_numpy(np.fromfile(str(self.store.content(row)), np.uint8)) for row in rows]
        # The decoder writes from a stream of its own, into memory that queued work may still be reading.
        torch.get_device_module(self.device).synchronize(self.device)
        photos = _torchvision_io().decode_jpeg(files, "RGB", self.device)
        sizes = self.store.sizes[rows]
        padded = torch.zeros(len(rows), *sizes.max(axis=0), 3, dtype=torch.uint8, device=self.device)
        for slot, photo, (height, width) in zip(padded, photos, sizes, strict=True):
            slot[:height, :width] = photo.permute(1, 2, 0)
        return padded

    def _accepts(self, row: int) -> bool:
        """An upright JPEG, in sRGB or grey."""
        try:
            with Image.open(str(self.store.content(row)), formats=["JPEG"]) as photo:
                is_upright = photo.getexif().get(ExifTags.Base.Orientation, 1) == 1
                return is_upright and photo.mode in ("RGB", "L") and not profile_transform(photo)
        except (OSError, SyntaxError):
            return False


def _torchvision_io() -> ModuleType:
    """It takes a second to import, which only photos on a GPU are worth."""
    return importlib.import_module("torchvision.io")

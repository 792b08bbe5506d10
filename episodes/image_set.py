"""The images of some classes, in an order that depends only on their pixels."""

import functools
import hashlib
from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image

from episodes.cache import digest
from episodes.names import ImageClass, canonical
from episodes.store import ImageStore


class ImageSet:
    """Indices run class by class. File names and layouts do not affect them, so neither affects episodes."""

    def __init__(self, store: ImageStore, rows: Mapping[ImageClass, Iterable[int]]) -> None:
        self.store = store
        self.classes = sorted(rows, key=lambda image_class: (canonical(image_class.id), image_class.id))
        unsorted = (np.fromiter(rows[image_class], np.int64) for image_class in self.classes)
        self.class_rows = [own[np.argsort(store.digests[own], kind="stable")] for own in unsorted]
        self.counts = np.array([len(own) for own in self.class_rows], dtype=np.int64)
        self.rows = np.concatenate([np.empty(0, np.int64), *self.class_rows])
        self.labels = np.repeat(np.arange(len(self.classes)), self.counts)
        self.digests = store.digests[self.rows]

    def __reduce__(self) -> tuple:
        return ImageSet, (self.store, dict(self.by_class()))

    def __len__(self) -> int:
        return len(self.rows)

    def image(self, index: int) -> Image.Image:
        return self.store.image(self.rows[index])

    def origin(self, index: int) -> str:
        return self.store.origins[self.rows[index]]

    def without(self, classes: Iterable[ImageClass]) -> "ImageSet":
        dropped = set(classes)
        return ImageSet(self.store, {kept: rows for kept, rows in self.by_class() if kept not in dropped})

    def without_images(self, digests: np.ndarray) -> "ImageSet":
        """Less the images whose pixels have those digests."""
        dropped = np.isin(self.store.digests, digests)
        return ImageSet(self.store, {kept: rows[~dropped[rows]] for kept, rows in self.by_class()})

    def capped(self, per_class: int | None) -> "ImageSet":
        """At most `per_class` images of each class. Being in hash order, they are a fair sample."""
        return ImageSet(self.store, {kept: rows[:per_class] for kept, rows in self.by_class()})

    def by_class(self) -> Iterable[tuple[ImageClass, np.ndarray]]:
        """Each class with its rows in the store."""
        return zip(self.classes, self.class_rows, strict=True)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Covers every pixel, and which images share a class."""
        content = self.digests.tobytes() + self.store.sizes[self.rows].tobytes()
        return digest(hashlib.sha256(content).hexdigest(), self.counts.tolist())

    @property
    def resolution(self) -> str:
        """Width × height of the images as they were given."""
        sizes = self.store.sizes[self.rows]
        height, width = np.median(sizes, axis=0).astype(int)
        return f"{width}×{height}" if (sizes == sizes[0]).all() else f"mixed, median {width}×{height}"

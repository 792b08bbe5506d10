"""Images that are in no store, in whatever form a caller has them."""

import copy
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from torch import Tensor

from episodes.decoding import (
    Content,
    Deep,
    ImageLike,
    as_content,
    decode,
    file_bytes,
    is_deep_file,
    read,
    short_hash,
)
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.loader import crop_centre
from episodes.samples import SampleRange, common_range, extent, is_deep
from episodes.settings import Preprocessing
from episodes.store import decoding_threads

Result = TypeVar("Result")
Held = Content | Image.Image


class Photos:
    """Files are read only when they are needed. An unreadable image keeps its place, as an error.

    Args:
        images: One image, or any iterable, array or tensor of them. An image is a path, bytes, an open
            file, a PIL image, or an array or tensor with its channels first, last or absent.
        sample_range: The scale for deep images. With none, each goes by its own type.
    """

    def __init__(self, images: ImageLike, sample_range: Sequence[float] | None = None) -> None:
        self.sample_range = SampleRange(*sample_range) if sample_range else None
        self._contents: list[Held | UserError] = []
        self._origins: list[str] = []
        for index, image in enumerate(_listed(images)):
            self._origins.append(_name(image) or f"image {index}")
            try:
                content = as_content(image)
            except UserError as error:
                self._contents.append(error)
                continue
            # A generator may close each image, or draw the next into the same array.
            is_fleeting = isinstance(images, Iterator) and not isinstance(content, str | bytes)
            self._contents.append(copy.copy(content) if is_fleeting else content)

    @classmethod
    def of(cls, images: ImageSet) -> "Photos":
        """The images of a set in its order, with its scale."""
        photos = cls((), images.store.sample_range)
        photos._contents = [images.store.content(row) for row in images.rows]
        photos._origins = [images.store.origins[row] for row in images.rows]
        photos.digests = images.digests
        return photos

    def __len__(self) -> int:
        return len(self._contents)

    def measured(self) -> "Photos":
        """The same images, with the scale that the deep ones among them call for."""
        return self.scaled(common_range(self._or_else(None, _extent)))

    def scaled(self, sample_range: Sequence[float] | None) -> "Photos":
        """The same images, with that scale for the deep ones."""
        photos = Photos((), sample_range)
        photos._contents, photos._origins = self._contents, self._origins
        return self if photos.sample_range == self.sample_range else photos

    def only(self, indices: Iterable[int]) -> "Photos":
        """Those images, with the same scale."""
        photos = Photos((), self.sample_range)
        for index in indices:
            photos._contents.append(self._contents[index])
            photos._origins.append(self._origins[index])
        return photos

    def origin(self, index: int) -> str:
        """The image's file, or else its place in the list."""
        return self._origins[index]

    def image(self, index: int, needed_side: int | None = None) -> Image.Image:
        """In RGB. A large image may come back smaller, though never with a side below `needed_side`."""
        image = self._apply(lambda held: decode(held, needed_side, self.sample_range, reduce=True), index)
        if isinstance(image, UserError):
            raise image
        return image

    def crops(self, indices: Iterable[int], preprocessing: Preprocessing) -> list[Tensor | UserError]:
        """For each of `indices`, (size, size, 3) uint8 pixels, or why the image is unreadable."""

        def crop(held: Held) -> Tensor:
            photo = decode(held, 2 * preprocessing.size, self.sample_range, reduce=True)
            return crop_centre(photo, preprocessing)

        return self._map(crop, indices)

    @functools.cached_property
    def keys(self) -> np.ndarray:
        """A quick uint64 hash of each image as it was given, for caches. It is 0 if that cannot be read."""
        return np.array(self._or_else(0, self._key), np.uint64)

    @functools.cached_property
    def digests(self) -> np.ndarray:
        """A uint64 hash of each image's pixels, as a store has it. It is 0 for an unreadable image."""

        def digest(held: Held) -> int:
            return short_hash(decode(held, sample_range=self.sample_range).tobytes())

        return np.array(self._or_else(0, digest), np.uint64)

    def _key(self, held: Held) -> int:
        if isinstance(held, str | bytes):
            data = file_bytes(held)
            is_scaled = self.sample_range and is_deep_file(data)
            return short_hash(data + repr(self.sample_range).encode() if is_scaled else data)
        if isinstance(held, np.ndarray):
            samples, is_scaled = held, is_deep(held, self.sample_range)
        else:
            samples, is_scaled = np.asarray(decode(held, sample_range=self.sample_range)), False
        form = (samples.shape, samples.dtype.str, self.sample_range if is_scaled else None)
        return short_hash(repr(form).encode() + samples.tobytes())

    def _apply(self, function: Callable[[Held], Result], index: int) -> Result | UserError:
        held = self._contents[index]
        try:
            if isinstance(held, UserError):
                raise held
            return function(held)
        except UserError as error:
            return UserError(f"{self.origin(index)}: {error}")

    def _map(self, function: Callable[[Held], Result], indices: Iterable[int]) -> list[Result | UserError]:
        return list(decoding_threads().map(lambda index: self._apply(function, int(index)), indices))

    def _or_else(self, default: Any, function: Callable[[Held], Any]) -> list[Any]:
        results = self._map(function, range(len(self)))
        return [default if isinstance(result, UserError) else result for result in results]


def _extent(held: Held) -> SampleRange | None:
    if isinstance(held, str | bytes) and not is_deep_file(held := file_bytes(held)):
        return None
    found = read(held)
    return extent(found.samples) if isinstance(found, Deep) else None


def _name(image: ImageLike) -> str:
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    name = getattr(image, "filename", None) or getattr(image, "name", None)
    return name if isinstance(name, str) else ""


def _listed(images: ImageLike) -> Iterable[ImageLike]:
    if isinstance(images, Tensor) or (isinstance(images, np.ndarray) and images.dtype.kind in "biuf"):
        shape = tuple(images.shape)
        if len(shape) == 3 and shape[0] == 2 and shape[2] > 4:
            raise UserError(
                f"An array of shape {shape} may be two grey images, or one with transparency. "
                "Pass a list of images."
            )
        if shape == (0,) or len(shape) == 4 or (len(shape) == 3 and min(shape[0], shape[2]) > 4):
            return images
        if len(shape) not in (2, 3):
            raise UserError(f"An array of shape {shape} is neither an image nor a batch of images.")
        return [images] if shape[0] else []
    is_one = isinstance(images, str | bytes | bytearray | memoryview) or hasattr(images, "read")
    return [images] if is_one or not (isinstance(images, Iterable) or hasattr(images, "__len__")) else images

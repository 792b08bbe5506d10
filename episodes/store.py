"""A source's images, decoded once, checked, and packed in the cache."""

import functools
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from episodes.cache import cached_folder, digest
from episodes.decoding import HAS_HEIC, decode
from episodes.errors import UserError
from episodes.progress import progress
from episodes.settings import Split
from episodes.sources.base import Record, Source

MAX_ARRAY_SIDE = 128
_FORMAT = 1


class ImageStore:
    """Small images of one size lie in one uint8 array, mapped from disk. Others stay files."""

    def __init__(self, folder: Path) -> None:
        index = json.loads((folder / "index.json").read_text(encoding="utf-8"))
        self.folder = folder
        self.origins: list[str] = index["origins"]
        self.labels: list[str] = index["labels"]
        self.splits: list[Split | None] = index["splits"]
        self.files: list[str] = index["files"]
        self.unreadable: list[tuple[str, str]] = index["unreadable"]  # Labels and messages.
        self.digests = np.array(index["digests"], dtype=np.uint64)
        self.sizes = np.array([index["heights"], index["widths"]]).T
        self.pixels: np.ndarray | None = None
        if self.origins and not self.files:
            shape = (len(self.origins), *self.sizes[0], 3)
            self.pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=shape)

    def image(self, row: int, scale: float = 1) -> Image.Image:
        content = str(self.folder / self.files[row]) if self.pixels is None else self.pixels[row]
        try:
            return decode(content, scale)
        except UserError as error:
            raise UserError(f"{self.origins[row]} has changed since it was checked: {error}.") from None


def pack(source: Source, wanted: Callable[[str], bool] = lambda label: True, scope: str = "") -> ImageStore:
    """Packs the images whose label is `wanted`. `scope` names that choice in the cache key."""
    is_wanted = functools.cache(wanted)

    def decoded() -> Iterator[tuple[Record, np.ndarray | UserError]]:
        records = progress(source.records(), "Reading images", total=source.count, unit="image")
        return _decoded(record for record in records if is_wanted(record.label))

    def fill(folder: Path) -> None:
        if not _write(decoded(), folder, as_array=True):
            _write(decoded(), folder, as_array=False)

    key = digest(_FORMAT, HAS_HEIC, source.layout, source.stamp, scope)
    return ImageStore(cached_folder("images", key, fill))


@functools.cache
def decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(16, os.cpu_count() or 1))


def _decoded(records: Iterable[Record]) -> Iterator[tuple[Record, np.ndarray | UserError]]:
    def read(record: Record) -> np.ndarray | UserError:
        try:
            content = record.content
            return content if isinstance(content, np.ndarray) else np.asarray(decode(content))
        except UserError as error:
            return error

    remaining, large = iter(records), False
    while chunk := list(itertools.islice(remaining, 32)):
        # Decoders release the interpreter's lock, which pays only when there is much to decode.
        images = (decoding_threads().map if large else map)(read, chunk)
        for record, image in zip(chunk, images, strict=True):
            large = isinstance(image, np.ndarray) and max(image.shape) > 64
            yield record, image


def _write(images: Iterable[tuple[Record, np.ndarray | UserError]], folder: Path, as_array: bool) -> bool:
    """False if `as_array` is asked of images that cannot be one array."""
    columns = ("origins", "labels", "splits", "digests", "heights", "widths")
    index: dict[str, list] = {key: [] for key in (*columns, "files", "unreadable")}
    shape = None
    with (folder / "pixels").open("wb") as array:
        for record, image in images:
            if isinstance(image, UserError):
                index["unreadable"].append((record.label, f"{record.origin}: {image}"))
                continue
            pixels = image.tobytes()
            if as_array:
                shape = shape or image.shape
                if image.shape != shape or max(shape) > MAX_ARRAY_SIDE:
                    return False
                array.write(pixels)
            else:
                index["files"].append(_as_file(record, folder, str(len(index["files"]))))
            identity = int.from_bytes(hashlib.sha256(pixels).digest()[:8])
            values = (record.origin, record.label, record.split, identity, *image.shape[:2])
            for column, value in zip(columns, values, strict=True):
                index[column].append(value)
    (folder / "index.json").write_text(json.dumps(index), encoding="utf-8")
    return True


def _as_file(record: Record, folder: Path, name: str) -> str:
    if isinstance(record.content, str):
        return record.content
    if isinstance(record.content, bytes):
        (folder / name).write_bytes(record.content)
    else:
        Image.fromarray(record.content).save(folder / name, "PNG", compress_level=1)
    return name

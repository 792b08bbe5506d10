"""A source's images, decoded once, checked, and packed in the cache."""

import functools
import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from loky import cpu_count, get_reusable_executor
from PIL import Image

from episodes.cache import cached_folder, digest
from episodes.decoding import HAS_HEIC, Content, decode
from episodes.errors import UserError
from episodes.progress import progress
from episodes.settings import Split
from episodes.sources.base import Record, Source

MAX_ARRAY_SIDE = 128
_BATCH = 1024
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

    def content(self, row: int) -> Content:
        return str(self.folder / self.files[row]) if self.pixels is None else self.pixels[row]

    def image(self, row: int, needed_side: int | None = None) -> Image.Image:
        try:
            return decode(self.content(row), needed_side)
        except UserError as error:
            raise UserError(f"{self.origins[row]} has changed since it was checked: {error}.") from None


def pack(source: Source, wanted: Callable[[str], bool] = lambda label: True, scope: str = "") -> ImageStore:
    """Packs the images whose label is `wanted`. `scope` names that choice in the cache key."""
    is_wanted = functools.cache(wanted)

    def checked() -> Iterator[tuple[Record, _Checked | UserError]]:
        records = progress(source.records(), "Reading images", total=source.count, unit="image")
        return _checked(record for record in records if is_wanted(record.label))

    def fill(folder: Path) -> None:
        if not _write(checked(), folder, as_array=True):
            _write(checked(), folder, as_array=False)

    key = digest(_FORMAT, HAS_HEIC, source.layout, source.stamp, scope)
    return ImageStore(cached_folder("images", key, fill))


@functools.cache
def decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(16, cpu_count()))


class _Checked(NamedTuple):
    digest: int
    height: int
    width: int
    pixels: bytes | None  # Only of an image small enough for the array.


def _check(content: Content) -> _Checked | UserError:
    try:
        image = decode(content)
    except UserError as error:
        return error
    pixels = image.tobytes()
    identity = int.from_bytes(hashlib.sha256(pixels).digest()[:8])
    return _Checked(
        identity, image.height, image.width, pixels if max(image.size) <= MAX_ARRAY_SIDE else None
    )


def _checked(records: Iterable[Record]) -> Iterator[tuple[Record, _Checked | UserError]]:
    remaining, done = iter(records), 0
    while batch := list(itertools.islice(remaining, _BATCH)):
        contents = [record.content for record in batch]
        if isinstance(contents[0], np.ndarray):
            results: Iterable[_Checked | UserError] = map(_check, contents)
        elif done == 0:
            results = decoding_threads().map(_check, contents)
        else:  # Small files are parsed mostly in Python, so a long job is worth starting processes for.
            results = get_reusable_executor(min(16, cpu_count())).map(_check, contents, chunksize=64)
        yield from zip(batch, results, strict=True)
        done += len(batch)


def _write(images: Iterable[tuple[Record, _Checked | UserError]], folder: Path, as_array: bool) -> bool:
    """False if `as_array` is asked of images that cannot be one array."""
    columns = ("origins", "labels", "splits", "digests", "heights", "widths")
    index: dict[str, list] = {key: [] for key in (*columns, "files", "unreadable")}
    size = None
    with (folder / "pixels").open("wb") as array:
        for record, image in images:
            if isinstance(image, UserError):
                index["unreadable"].append((record.label, f"{record.origin}: {image}"))
                continue
            if as_array:
                size = size or (image.height, image.width)
                if image.pixels is None or (image.height, image.width) != size:
                    return False
                array.write(image.pixels)
            else:
                index["files"].append(_as_file(record, folder, str(len(index["files"]))))
            values = (record.origin, record.label, record.split, image.digest, image.height, image.width)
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

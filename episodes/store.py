"""A source's images, decoded once, checked, and packed in the cache."""

import functools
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
from episodes.decoding import HAS_HEIC, Content, Deep, decode, read, short_hash
from episodes.errors import UserError
from episodes.progress import progress
from episodes.samples import SampleRange, common_range, extent
from episodes.settings import Split
from episodes.sources.base import Record, Source

MAX_ARRAY_SIDE = 128
_BATCH = 1024
_FORMAT = 2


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
        self.sample_range = SampleRange(*index["sample_range"]) if index["sample_range"] else None
        self.pixels: np.ndarray | None = None
        if self.origins and not self.files:
            shape = (len(self.origins), *self.sizes[0], 3)
            self.pixels = np.memmap(folder / "pixels", np.uint8, "r", shape=shape)

    def __reduce__(self) -> tuple:
        """A worker maps the same files, so no pixels are copied."""
        return ImageStore, (self.folder,)

    def content(self, row: int) -> Content:
        return str(self.folder / self.files[row]) if self.pixels is None else self.pixels[row]

    def image(self, row: int, needed_side: int | None = None) -> Image.Image:
        try:
            return decode(self.content(row), needed_side, self.sample_range)
        except UserError as error:
            raise UserError(f"{self.origins[row]} has changed since it was checked: {error}.") from None


def pack(
    source: Source, wanted: Callable[[str], bool] = lambda label: True, scope: str = "", owner: str = ""
) -> ImageStore:
    """Decodes and checks the images, unless the cache has them.

    Args:
        source: The images.
        wanted: Which labels to pack.
        scope: Names that choice in the cache key.
        owner: Names where the source lies. The pack replaces any earlier one from there.
    """
    is_wanted = functools.cache(wanted)

    def write(folder: Path, sample_range: SampleRange | None, as_array: bool) -> dict[str, list] | None:
        records = progress(source.records(), "Reading images", total=source.count, unit="image")
        images = _checked((record for record in records if is_wanted(record.label)), sample_range)
        return _write(images, folder, sample_range, as_array)

    def fill(folder: Path) -> None:
        index = write(folder, None, as_array=True) or write(folder, None, as_array=False)
        assert index
        if sample_range := common_range(index["extents"]):  # Known only once every image has been read.
            index = write(folder, sample_range, as_array=not index["files"])
            assert index
        content = json.dumps(index | {"sample_range": sample_range})
        (folder / "index.json").write_text(content, encoding="utf-8")

    key = digest(_FORMAT, HAS_HEIC, source.layout, source.stamp, scope)
    return ImageStore(cached_folder("images", key, fill, owner and digest(owner, source.layout, scope)))


@functools.cache
def decoding_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(16, cpu_count()))


class _Checked(NamedTuple):
    digest: int
    height: int
    width: int
    pixels: bytes | None  # Only of an image small enough for the array.
    extent: SampleRange | None  # Only of a deep image.


def _check(content: Content, sample_range: SampleRange | None) -> _Checked | UserError:
    try:
        found = read(content, sample_range)
    except UserError as error:
        return error
    image, span = (
        (found.scaled(sample_range), extent(found.samples)) if isinstance(found, Deep) else (found, None)
    )
    pixels, is_small = image.tobytes(), max(image.size) <= MAX_ARRAY_SIDE
    return _Checked(short_hash(pixels), image.height, image.width, pixels if is_small else None, span)


def _checked(
    records: Iterable[Record], sample_range: SampleRange | None
) -> Iterator[tuple[Record, _Checked | UserError]]:
    check = functools.partial(_check, sample_range=sample_range)
    remaining, done = iter(records), 0
    while batch := list(itertools.islice(remaining, _BATCH)):
        contents = [record.content for record in batch]
        if isinstance(contents[0], np.ndarray):
            results: Iterable[_Checked | UserError] = map(check, contents)
        elif done == 0:
            results = decoding_threads().map(check, contents)
        else:  # Small files are parsed mostly in Python, so a long job is worth starting processes for.
            results = get_reusable_executor(min(16, cpu_count())).map(check, contents, chunksize=64)
        yield from zip(batch, results, strict=True)
        done += len(batch)


def _write(
    images: Iterable[tuple[Record, _Checked | UserError]],
    folder: Path,
    sample_range: SampleRange | None,
    as_array: bool,
) -> dict[str, list] | None:
    """The index, or None if `as_array` is asked of images that cannot be one array."""
    columns = ("origins", "labels", "splits", "digests", "heights", "widths")
    index: dict[str, list] = {key: [] for key in (*columns, "files", "unreadable", "extents")}
    size = None
    with (folder / "pixels").open("wb") as array:
        for record, image in images:
            if isinstance(image, UserError):
                index["unreadable"].append((record.label, f"{record.origin}: {image}"))
                continue
            if as_array:
                size = size or (image.height, image.width)
                if image.pixels is None or (image.height, image.width) != size:
                    return None
                array.write(image.pixels)
            else:
                index["files"].append(_as_file(record, folder, str(len(index["files"])), sample_range))
            if image.extent:
                index["extents"].append(image.extent)
            values = (record.origin, record.label, record.split, image.digest, image.height, image.width)
            for column, value in zip(columns, values, strict=True):
                index[column].append(value)
    return index


def _as_file(record: Record, folder: Path, name: str, sample_range: SampleRange | None) -> str:
    if isinstance(record.content, str):
        return record.content
    if isinstance(record.content, bytes):
        (folder / name).write_bytes(record.content)
    else:
        decode(record.content, sample_range=sample_range).save(folder / name, "PNG", compress_level=1)
    return name

"""What a layout is handed: a path, the files below it, and what the user said about them."""

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from episodes.benchmarks import Benchmark
from episodes.decoding import IMAGE_SUFFIXES, suffix
from episodes.settings import DataSettings
from episodes.sources.base import is_clutter, subfolders

_SIGNATURES = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s+(#|\d+\s+\d)"
    rb"|\0\0\0\x0cjP  |\xff\x4f\xff\x51|....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
_LIST_FOLDERS = {"split", "splits", "meta", "labels", "annotations", "lists", "filelists"}


@dataclass(frozen=True, eq=False)
class Tree:
    """A layout is a function from a `Tree` to a `Source`, or to None if the files are not its own."""

    path: Path  # A folder or a file.
    benchmark: Benchmark | None = None
    settings: DataSettings = field(default_factory=DataSettings)
    fewest_classes: int = 2
    packed: Path | None = None  # The archive, or folder of archives, that `path` was unpacked from.
    beside: Sequence[Path] = ()  # The files that lay beside those archives.

    def may_hold(self, *benchmarks: str) -> bool:
        """One folder may hold several benchmarks, of which only the one asked for is read."""
        return self.benchmark is None or self.benchmark.name in benchmarks

    @functools.cached_property
    def root(self) -> Path:
        """The folder that the images are below. For `splits/mine`, that is the one above `splits`."""
        folder = self.path if self.path.is_dir() else self.path.parent
        lists = next((path for path in (folder, folder.parent) if path.name.lower() in _LIST_FOLDERS), None)
        return lists.parent if lists and not holds_images(folder) else folder

    @functools.cached_property
    def files(self) -> tuple[list[str], list[str]]:
        """The images below `root`, and the other files."""
        return find_images(self.root)

    def relative(self, file: str) -> str:
        return file.removeprefix(self._prefix).replace(os.sep, "/")

    def matches(self, name: str) -> list[str]:
        """The images that a list may mean by `name`, which may lack its suffix or its first folders."""
        name = name.replace("\\", "/").removeprefix("./")
        if name in self._tails or "/" not in name:
            return self._tails.get(name, [])
        # A list that was written on another machine, or from another folder.
        foreign = bool(PureWindowsPath(name).anchor) or name.startswith("..")
        while name := name.partition("/")[2]:
            found = self._tails.get(name, [])
            whole = [file for file in found if name in _spellings(self.relative(file))]
            if whole or (found and foreign and ("/" in name or len(found) == 1)):
                return whole or found
        return []

    @functools.cached_property
    def _prefix(self) -> str:
        return os.path.join(self.root, "")

    @functools.cached_property
    def _tails(self) -> dict[str, list[str]]:
        tails = defaultdict(list)
        for file in self.files[0]:
            for tail in _spellings(self.relative(file)):
                while tail:
                    tails[tail].append(file)
                    tail = tail.partition("/")[2]
        return dict(tails)


def find_images(folder: Path) -> tuple[list[str], list[str]]:
    """The images below `folder`, whatever their suffix, and the other files. Both are in a fixed order."""
    images: list[str] = []
    others: list[str] = []
    for file in walk(folder):
        (images if is_image(file) else others).append(file)
    return images, others


def holds_images(folder: Path) -> bool:
    return any(map(is_image, walk(folder)))


def is_image(file: str) -> bool:
    return suffix(file) in IMAGE_SUFFIXES or _SIGNATURES.match(first_bytes(file)) is not None


def first_bytes(file: str, count: int = 32) -> bytes:
    """Nothing for a pipe, a broken link or a locked file."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return b""
    with open(file, "rb") as opened:
        return opened.read(count)


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file below `folder` in a fixed order. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    with os.scandir(folder) as scan:
        found = [entry for entry in scan if not is_clutter(entry.name)]
    yield from sorted([entry.path for entry in found if not entry.is_dir()])
    for path in sorted([entry.path for entry in found if entry.is_dir()]):
        yield from walk(Path(path), (*above, real))


def wrapped(folder: Path) -> Path | None:
    """The one subfolder that matters, if `folder` has nothing else but notes."""
    real = folder.resolve()
    inner = [path for path in subfolders(folder) if not real.is_relative_to(path.resolve())]
    if len(inner) > 1:
        inner = list(itertools.islice(filter(holds_images, inner), 2))
    return inner[0] if len(inner) == 1 else None


def _spellings(name: str) -> set[str]:
    return {name, os.path.splitext(name)[0]}

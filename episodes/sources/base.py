"""What every layout's reader returns."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from episodes.cache import stamp
from episodes.decoding import Content
from episodes.settings import Split

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "base"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing", "novel"], "test"),
}


class Record(NamedTuple):
    origin: str  # Where a user would look for this image.
    label: str
    split: Split | None  # As the files have it.
    content: Content


@dataclass(frozen=True)
class Source:
    layout: str
    stamp: str  # Changes whenever the records would, and is cheap beside reading them.
    records: Callable[[], Iterable[Record]]
    count: int | None = None
    notes: Sequence[str] = ()

    @classmethod
    def of_files(
        cls, layout: str, records: list[Record], lists: Sequence[Path] = (), notes: Sequence[str] = ()
    ) -> "Source":
        """Image files, labelled by where they lie or by the files in `lists`."""
        files: list[str | Path] = [*lists, *(record.origin for record in records)]
        return cls(layout, stamp(files), lambda: records, len(records), notes)


def file_record(path: str | Path, label: str, split: Split | None) -> Record:
    return Record(str(path), label, split, str(path))


def split_named(name: str) -> Split | None:
    return _SPLIT_NAMES.get(name.casefold())


def split_mentioned(name: str) -> Split | None:
    """The split in a name such as `train-00000-of-00002.parquet`."""
    return next(filter(None, map(split_named, reversed(re.split(r"[\W_]+", name)))), None)


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    clutter = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}
    return name.startswith(".") or name.casefold() in clutter


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_clutter(path.name))


def subfolders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.is_dir()]


def files_with(path: Path, *suffixes: str) -> list[Path]:
    """`path` itself, or the files directly in it, that end in one of the suffixes."""
    candidates = entries(path) if path.is_dir() else [path]
    return [file for file in candidates if file.name.lower().endswith(suffixes) and file.is_file()]

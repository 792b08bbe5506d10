"""What every layout's reader returns."""

import itertools
import operator
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from episodes.cache import digest, stamp
from episodes.decoding import Content
from episodes.settings import Split

_SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(["train", "training", "base"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "novel"], "test"),
    "images_background": "train",  # Omniglot's two.
    "images_evaluation": "test",
}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "__pycache__", "@eadir", "$recycle.bin"}


class Record(NamedTuple):
    origin: str  # Where a user would look for this image.
    label: str
    split: Split | None  # As the files have it.
    content: Content


@dataclass(frozen=True)
class Source:
    """Labelled images, not yet decoded. `layout` and `notes` are shown to the user."""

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
        files: list[str | Path] = [*lists, *[record.origin for record in records]]
        runs = itertools.groupby(records, operator.attrgetter("label", "split"))
        labels = [(*key, len(list(run))) for key, run in runs]
        return cls(layout, digest(stamp(files), labels), lambda: records, len(records), notes)


def file_record(path: str | Path, label: str, split: Split | None) -> Record:
    return Record(str(path), label, split, str(path))


def split_named(name: str) -> Split | None:
    return _SPLIT_NAMES.get(name.casefold())


def words(name: str) -> list[str]:
    """`trainLabels_2` is train, labels and 2."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    name = re.sub(r"\b(meta)?(train|val|test)(set|data|list|labels)?\b", r"\1 \2 \3", name)
    return re.findall(r"[^\W\d_]+|\d+", name)


def split_mentioned(name: str) -> Split | None:
    """The split in a name such as `meta-val` or `train-00000-of-00002.parquet`."""
    return next(filter(None, map(split_named, [name, *reversed(words(name))])), None)


def is_clutter(name: str) -> bool:
    """What operating systems and editors leave in folders."""
    return name.startswith(".") or name.casefold() in _CLUTTER


def entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_clutter(path.name))


def subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as scan:
        return sorted(Path(entry.path) for entry in scan if entry.is_dir() and not is_clutter(entry.name))


def files_with(path: Path, *suffixes: str) -> list[Path]:
    """`path` itself, or the files directly in it, that end in one of the suffixes."""
    folder, names = (path, os.listdir(path)) if path.is_dir() else (path.parent, [path.name])
    files = [folder / name for name in sorted(names) if name.lower().endswith(suffixes)]
    return [file for file in files if file.is_file() and (file == path or not is_clutter(file.name))]

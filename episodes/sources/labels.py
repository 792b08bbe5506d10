"""What one table says of its images: which column is which, and which file each row means."""

import functools
import itertools
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from episodes.decoding import IMAGE_SUFFIXES, suffix
from episodes.errors import UserError, some
from episodes.settings import Split
from episodes.sources.base import Record, file_record, split_mentioned
from episodes.sources.grids import read_grid
from episodes.sources.signs import is_structure
from episodes.sources.tree import Tree
from episodes.tables import Row, check_width, filled, heading

_FILES = "path filepath imagepath filename file image imagename img imageid id name"
_LABELS = "label class classname category labels target labelname categoryname classid labelid categoryid"
_FILE_HEADINGS, _LABEL_HEADINGS = _FILES.split(), _LABELS.split()
_FIELD_LABELS = {"species", "breed", "diagnosis", "dx", "disease", "variety", "type", "y", "tag", "tags"}
_SPLITS = ("split", "subset", "set", "partition", "dataset", "phase", "usage")
_BOXES = {
    "xmin",
    "x1",
    "xcenter",
    "bbox",
    "bboxx",
    "boxes",
    "objects",
    "encodedpixels",
    "rle",
    "mask",
    "maskpath",
}
_REMARKS = re.compile(
    r"|unnamed0|index|notes?|comments?|remarks?|caption|text|description|source|url|licen[cs]e|author|credit|"
    r"photographer|width|height|size|date|time|timestamp|md5|sha\d*|probability|confidence"
)


class Entry(NamedTuple):
    name: str  # Of an image or a class, as the table spells it.
    label: str
    split: Split | None


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]  # Empty if there is none.
    rows: list[Row]
    key: int  # The column that names the images or classes.

    @classmethod
    def read(cls, path: Path, is_known: Callable[[str], bool]) -> "Table | None":
        """None unless a column holds mostly names for which `is_known` holds."""
        rows = read_grid(path, {*_FILE_HEADINGS, *_LABEL_HEADINGS, *_SPLITS})
        sample = [cells for _, cells in rows[:: max(1, len(rows) // 50)]]
        headings = [[heading(cell) for cell in cells] for _, cells in rows[:20]]

        def fit(place: int) -> tuple[bool, bool, int, int]:
            names = {cells[place] for cells in sample if place < len(cells) and cells[place]}
            known = list(filter(is_known, names))
            titles = [row[place] for row in headings if place < len(row) and row[place] in _FILE_HEADINGS]
            spelt_out = any(suffix(name) in IMAGE_SUFFIXES for name in known)
            enough = bool(known) and (spelt_out or 2 * len(known) >= len(names) - 1)
            return enough, spelt_out, -_FILE_HEADINGS.index(titles[0]) if titles else -99, len(known)

        width = max(map(len, sample), default=0)
        key = max(range(width), key=fit, default=0)
        if not fit(key)[0]:
            return None
        first = next(
            index for index, (_, cells) in enumerate(rows) if any(map(is_known, cells[key : key + 1]))
        )
        header, start = _header(rows, first, key)
        return cls(path, header, [row for row in rows[start:] if row[1] != header], key)

    def entries(self, label_column: str | None, split: Split | None) -> list[Entry]:
        """The labelled rows, in `split` unless they name their own. Only test rows may lack a label."""
        labels = self._labels(label_column)
        if not labels:
            return []
        entries = list(map(Entry, self.column(self.key), labels, self.splits(split)))
        for (line, _), entry in zip(self.rows, entries, strict=True):
            if not entry.name or (not entry.label and entry.split != "test"):
                empty = "label" if entry.name else "path"
                raise UserError(
                    f"{self.path}, line {line}: the {empty} is empty. Fill it in or remove the row."
                )
        return [entry for entry in entries if entry.label]

    def column(self, place: int) -> list[str]:
        return [cells[place] if place < len(cells) else "" for _, cells in self.rows]

    def place(self, headings: Sequence[str]) -> int | None:
        """Of the first of `headings` that the table has."""
        own = [heading(cell) if place != self.key else "" for place, cell in enumerate(self.header)]
        return next((own.index(name) for name in headings if name in own), None)

    def split_place(self) -> int | None:
        if self.header:
            place = self.place(_SPLITS)
            usual = place is not None and heading(self.header[place]) in _SPLITS[:3]
            return (
                place
                if usual or (place is not None and all(map(split_mentioned, self.column(place))))
                else None
            )
        return 2 if all(map(split_mentioned, self.column(2))) else None

    def splits(self, default: Split | None) -> list[Split | None]:
        place = self.split_place()
        names = [""] * len(self.rows) if place is None else self.column(place)
        splits = {name: split_mentioned(name) if name else default for name in set(names)}
        if unknown := [name for name, split in splits.items() if name and not split]:
            raise UserError(f'{self.path} has the split "{min(unknown)}". Use train, val or test.')
        return [splits[name] for name in names]

    def _labels(self, chosen: str | None) -> list[str] | None:
        """Each row's label from the `chosen` column or the evident one. None if the table has no labels."""
        if chosen and self.header:
            place = self.place([heading(chosen)])
            if place is None and self._candidates():
                raise UserError(f'{self.path} has no column "{chosen}". It has: {some(self.header, 20)}.')
            labels = None if place is None else self.column(place)
        elif labels := self._evident_labels():
            self._check_single(labels)
        for row in self.rows if labels else []:
            check_width(self.path, row, len(self.header) or 2 + bool(self.split_place()), ["path", "label"])
        return labels if labels and any(labels) else None

    def _candidates(self) -> list[int]:
        taken = (self.key, self.split_place())
        return [
            place
            for place, cell in enumerate(self.header)
            if place not in taken and not _REMARKS.fullmatch(heading(cell))
        ]

    def _evident_labels(self) -> list[str] | None:
        if not self.header:
            return self.column(0 if self.key else 1)
        places, usual = self._candidates(), self.place(_LABEL_HEADINGS)
        others = [place for place, cell in enumerate(self.header) if cell and place != self.key]
        flags = [place for place in others if _mostly_flags(self.column(place))]
        if len(flags) > 1 and set(places) <= set(flags) and (usual is None or len(flags) > 2):
            return self._one_hot(flags)
        if boxes := [cell for cell in self.header if heading(cell) in _BOXES]:
            raise UserError(
                f"{self.path} holds boxes or masks ({some(boxes)}), and classification needs one label for "
                "each image. If each has one, name its column with --label-column."
            )
        if usual is not None:
            return self.column(usual)
        places = [place for place in places if heading(self.header[place]) not in _FILE_HEADINGS[:-1]]
        places = [place for place in places if heading(self.header[place]) in _FIELD_LABELS] or places
        if len(places) > 1:
            raise UserError(
                f"{self.path} has several columns that could be the label: "
                f"{some((self.header[place] for place in places), 20)}. Name one with --label-column."
            )
        return self.column(places[0]) if places else None

    def _one_hot(self, places: list[int]) -> list[str]:
        labels, classes = [], [self.header[place] for place in places]
        for (line, _), *cells in zip(self.rows, *map(self.column, places), strict=True):
            if odd := [cell for cell in cells if _flag(cell) is None]:
                raise UserError(
                    f'{self.path}, line {line}: "{odd[0]}" is neither 0 nor 1. Correct it, or name the '
                    "column of labels with --label-column."
                )
            marked = list(itertools.compress(classes, map(_flag, cells)))
            if len(marked) > 1:
                raise self._multi_label(f"line {line} marks {some(marked)}")
            labels.append(marked[0] if marked else "")
        return labels

    def _check_single(self, labels: list[str]) -> None:
        known = set(labels)
        tags = self.place(["tags"]) is not None and self.place(_LABEL_HEADINGS) is None
        for label in sorted(known):
            listed, spaced = re.split(r"\s*[|;]\s*", label), re.split(r"[\s,]+", label)
            if (
                re.fullmatch(r"\[.*,.*\]|\{.*\}", label)
                or (len(listed) > 1 and known.intersection(listed))
                or (len(set(spaced)) > 1 and (tags or known.issuperset(spaced)))
            ):
                raise self._multi_label(f'"{label}" holds several labels')

    def _multi_label(self, finding: str) -> UserError:
        return UserError(
            f"{self.path} looks multi-label: {finding}. Classification needs one label for each image. "
            "To take one column's values as they are, name it with --label-column."
        )


def located(tree: Tree, table: Path, entries: Sequence[Entry], hint: Split | None = None) -> list[Record]:
    """Each entry's file. One that is missing is reported later, with the unreadable ones.

    Where several files have the name, the entry's split or else `hint` decides, and then its label.
    """
    folder = str(table.parent)

    def locate(name: str, label: str, split: Split | None) -> str:
        direct = os.path.normpath(os.path.join(folder, name.replace("\\", "/")))
        found = [direct] if os.path.isfile(direct) else tree.matches(name)
        tests: list[Callable[[str], bool]] = [
            lambda file: file.startswith(folder + os.sep),
            lambda file: (split or hint or "") == folder_split(tree, file),
            lambda file: os.path.basename(os.path.dirname(file)) in (label, table.stem),
        ]
        for test in tests if len(found) > 1 else []:
            found = list(filter(test, found)) or found
        if len(found) > 1:
            raise UserError(f"{name} in {table} fits several files: {some(found, 3)}. Spell its path out.")
        return found[0] if found else direct

    return [file_record(locate(*entry), entry.label, entry.split) for entry in entries]


def folder_split(tree: Tree, file: str) -> Split | None:
    """That of the outermost split folder around `file`."""
    folders = tree.relative(file).split("/")[:-1]
    return next(filter(None, map(_split_folder, folders)), None)


def distinct(records: Sequence[Record], lists: Sequence[Path]) -> tuple[list[Record], list[str]]:
    """The first record of each image, and a note on the rest."""
    firsts: dict[str, Record] = {}
    for record in records:
        first = firsts.setdefault(record.origin, record)
        if first.label != record.label:
            raise UserError(
                f'{some(lists)}: {record.origin} is both "{first.label}" and "{record.label}". Each image '
                "takes one label. If these are rival tables, give --data the right one."
            )
    repeats = len(records) - len(firsts)
    return list(firsts.values()), [f"{repeats} images are listed more than once; each counts once."] * (
        repeats > 0
    )


@functools.lru_cache(maxsize=4096)
def _split_folder(name: str) -> Split | None:
    return split_mentioned(name) if is_structure(name) else None


@functools.lru_cache(maxsize=64)
def _flag(cell: str) -> bool | None:
    """A one-hot cell's value, however a spreadsheet spells it."""
    found = re.fullmatch(r"(?i)([01])([.,]0+)?(e\+?0+)?|(true)|false|", cell)
    return (found[1] == "1" or bool(found[4])) if found else None


def _mostly_flags(cells: list[str]) -> bool:
    return any(cells) and 2 * sum(_flag(cell) is not None for cell in cells) > len(cells)


def _header(rows: list[Row], first: int, key: int) -> tuple[list[str], int]:
    """The header, if any, and the index of the first row of data.

    Above the `first` known name may lie a title, a header, and rows whose images are missing.
    """
    known = rows[first][1]
    above = [
        (index, cells)
        for index, (_, cells) in enumerate(rows[:first])
        if filled(cells) >= min(2, filled(known)) and key < len(cells)
    ]
    for index, cells in above:
        if heading(cells[key]) in (*_FILE_HEADINGS, *_LABEL_HEADINGS):
            return cells, index + 1
    values = {cell for _, cells in rows[first : first + 1000] for cell in cells if cell}

    def is_data(cells: list[str]) -> bool:
        numbered = all(re.search(r"\d", name) for name in (cells[key], known[key])) and " " not in cells[key]
        recurs = len(cells) <= 3 and filled(cells) == len(cells) and not values.isdisjoint(cells)
        return numbered or recurs or suffix(cells[key]) in IMAGE_SUFFIXES or len(cells) == 1

    start = next((index for index, cells in above if is_data(cells)), first)
    return next((cells for index, cells in reversed(above) if index < start), []), start

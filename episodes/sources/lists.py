"""Image files named in a list: a CSV of path and label, CoOp's splits, and FGVCAircraft's."""

import json
from collections.abc import Iterator
from pathlib import Path

from episodes.errors import UserError, some
from episodes.files import read_text
from episodes.settings import SPLITS
from episodes.sources.base import (
    Record,
    Source,
    file_record,
    files_with,
    split_mentioned,
    split_named,
    subfolders,
)
from episodes.tables import read_table

_COLUMNS = {
    "path": ["path", "filepath", "imagepath", "filename", "file", "image", "imagename", "img"],
    "label": ["label", "class", "classname", "category", "labels", "target"],
    "split": ["split", "subset", "set"],
}


def csv_list(root: Path) -> Source | None:
    """One table named outright, or a folder's `train.csv`, `val.csv` and `test.csv`."""
    tables = files_with(root, ".csv", ".tsv", ".txt") if root.is_file() else split_tables(root)
    records = []
    for table in tables:
        rows = list(listed(table, named_for_split=root.is_dir()))
        folder = _image_folder(table.parent, [row.origin for row in rows], table)
        records += [file_record(folder / row.origin, row.label, row.split) for row in rows]
    return _source("CSV of paths and labels", records, tables)


def split_tables(root: Path) -> list[Path]:
    return [table for table in files_with(root, ".csv") if split_named(table.stem)]


def listed(table: Path, named_for_split: bool = True) -> Iterator[Record]:
    """The table's rows, with paths as it gives them."""
    for row in read_table(table, _COLUMNS, required=2):
        split = split_named(row["split"])
        if row["split"] and not split:
            raise UserError(f'{table} puts {row["path"]} in "{row["split"]}". Use train, val or test.')
        split = split or (split_named(table.stem) if named_for_split else None)
        yield file_record(row["path"].replace("\\", "/"), row["label"], split)


def coop(root: Path) -> Source | None:
    lists = [file for file in files_with(root, ".json") if file.name.startswith("split_zhou_")]
    if not lists:
        return None
    try:
        [splits] = (json.loads(read_text(file)) for file in lists)
        rows = [(str(path), str(name), split) for split in SPLITS for path, _, name in splits[split]]
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{some(lists)}: expected one file whose train, val and test are lists of [path, label, name]."
        ) from None
    folder = _image_folder(lists[0].parent, [path for path, _, _ in rows], lists[0])
    records = [file_record(folder / path, name, split) for path, name, split in rows]
    return _source("CoOp split", records, lists)


def aircraft(root: Path) -> Source | None:
    lists = [file for split in SPLITS if (file := root / f"images_variant_{split}.txt").is_file()]
    records = [
        file_record(root / "images" / f"{number}.jpg", variant, split_mentioned(file.name))
        for file in lists
        for number, _, variant in (line.strip().partition(" ") for line in read_text(file).splitlines())
        if number
    ]
    return _source("FGVCAircraft lists", records, lists)


def _image_folder(root: Path, paths: list[str], listing: Path) -> Path:
    """The folder that the paths start from: the list's own, or one directly in it."""
    sample = paths[:: max(1, len(paths) // 20)]
    for candidates in ([root], subfolders(root)):
        holding = [folder for folder in candidates if any((folder / path).is_file() for path in sample)]
        holding = [folder for folder in holding if folder.name == listing.stem] or holding
        if len(holding) == 1:
            return holding[0]
        if holding:
            raise UserError(f"The paths in {listing} fit several folders: {some(holding)}. Spell them out.")
    raise UserError(
        f"The images in {listing} ({some(paths, 3)}) are neither in {root} nor in a folder in it."
    )


def _source(layout: str, records: list[Record], lists: list[Path]) -> Source | None:
    distinct: dict[str, Record] = {}
    for record in records:
        first = distinct.setdefault(record.origin, record)
        if first.label != record.label:
            raise UserError(f'{some(lists)}: {record.origin} is both "{first.label}" and "{record.label}".')
    repeats = len(records) - len(distinct)
    notes = [f"{repeats} images are listed more than once; each counts once."] if repeats else []
    return Source.of_files(layout, list(distinct.values()), lists, notes) if records else None

"""Datasets with lists of their own form: CoOp's splits, FGVCAircraft and CUB-200."""

import json
from pathlib import Path

from episodes.errors import UserError, some
from episodes.files import read_text
from episodes.settings import SPLITS, Split
from episodes.sources.base import Record, Source, file_record, files_with, split_mentioned
from episodes.sources.folders import ignored
from episodes.sources.labels import Entry, distinct, located
from episodes.sources.tree import Tree


def coop(tree: Tree) -> Source | None:
    lists = [file for file in files_with(tree.path, ".json") if file.name.startswith("split_zhou_")]
    if not lists:
        return None
    try:
        [splits] = (json.loads(read_text(file)) for file in lists)
        entries = [Entry(str(path), str(name), split) for split in SPLITS for path, _, name in splits[split]]
    except (KeyError, TypeError, ValueError):
        raise UserError(
            f"{some(lists)}: expected one file whose train, val and test are lists of [path, label, name]."
        ) from None
    return _source("CoOp split", tree, located(tree, lists[0], entries), lists)


def aircraft(tree: Tree) -> Source | None:
    lists = [file for split in SPLITS if (file := tree.path / f"images_variant_{split}.txt").is_file()]
    records = [
        file_record(tree.path / "images" / f"{number}.jpg", variant, split_mentioned(file.name))
        for file in lists
        for number, variant in _numbered(file)
    ]
    return _source("FGVCAircraft lists", tree, records, lists)


def cub(tree: Tree) -> Source | None:
    found = (
        [Path(file) for file in tree.files[1] if file.endswith("train_test_split.txt")]
        if tree.path.is_dir()
        else []
    )
    if len(found) != 1 or not found[0].with_name("images.txt").is_file():
        return None
    lists, images = [found[0].with_name("images.txt"), *found], found[0].with_name("images")
    paths, is_training = (dict(_numbered(file)) for file in lists)
    if paths.keys() != is_training.keys() or not all("/" in path for path in paths.values()):
        raise UserError(f"{some(lists)} must number the same images, as <class>/<image> and as 0 or 1.")
    splits: dict[bool, Split] = {True: "train", False: "test"}
    records = [
        file_record(images / path, path.split("/")[-2], splits[is_training[number] == "1"])
        for number, path in paths.items()
    ]
    return _source("CUB-200 lists", tree, records, lists)


def _numbered(file: Path) -> list[tuple[str, str]]:
    lines = (line.strip().partition(" ") for line in read_text(file).splitlines())
    return [(number, rest.strip()) for number, _, rest in lines if number]


def _source(layout: str, tree: Tree, records: list[Record], lists: list[Path]) -> Source | None:
    if not records:
        return None
    records, notes = distinct(records, lists)
    return Source.of_files(layout, records, lists, notes + ignored(tree, records, lists))

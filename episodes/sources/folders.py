"""Class folders, alone or under split folders, below any wrapping folders."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from episodes.errors import UserError, some
from episodes.settings import Split
from episodes.sources import signs
from episodes.sources.base import Record, Source, split_mentioned, split_named
from episodes.sources.tree import Tree


@dataclass
class _Folder:
    """A folder that has images somewhere below it."""

    name: str
    images: list[str] = field(default_factory=list)
    folders: dict[str, "_Folder"] = field(default_factory=dict)

    def descend(self) -> Iterator[tuple[list[str], "_Folder"]]:
        """Itself and each folder below it, with the names that lead there."""
        yield [self.name], self
        for folder in self.folders.values():
            yield from (([self.name, *names], inner) for names, inner in folder.descend())


def class_folders(tree: Tree) -> Source | None:
    records = folder_records(tree) if tree.path.is_dir() else []
    if not records:
        return None
    layout = "class folders" + " under split folders" * any(record.split for record in records)
    return Source.of_files(layout, records, notes=ignored(tree, records))


@functools.lru_cache(maxsize=1)  # Three layouts ask in turn.
def folder_records(tree: Tree) -> list[Record]:
    """The images under their folders' names. Nothing if there are too few classes, and an error in doubt."""
    classes = _classes(_unwrapped(_scan(tree)))
    level = tree.settings.class_level
    records = [
        Record(image, label, inner_split or split, image)
        for folder, split in classes
        for names, inner in folder.descend()
        for label, inner_split in [_label(names, folder, level)]
        for image in inner.images
    ]
    labels = {record.label for record in records}
    insisted = tree.settings.layout == "folders"
    if records and not insisted:
        _check_names(tree, labels, records)
    if len(labels) < tree.fewest_classes:
        return []
    known = tree.benchmark and any(map(tree.benchmark.identify, labels))
    if not level and not known:
        _check_depth(tree, [folder for folder, _ in classes])
    return records


def ignored(tree: Tree, records: Sequence[Record], read: Sequence[object] = ()) -> list[str]:
    """Notes on the files that are in no record, and were not `read` as lists."""
    used = {record.origin for record in records}.union(map(str, read))
    images, others = ([tree.relative(file) for file in files if file not in used] for files in tree.files)
    notes = [f"Left out, as no class or split is given for them: {some(images, 4)}."] if images else []
    return notes + [f"Ignored, as not images: {some(others)}."] * bool(others)


def _count(folders: Iterable[_Folder]) -> int:
    return sum(len(folder.images) + _count(folder.folders.values()) for folder in folders)


def _scan(tree: Tree) -> _Folder:
    top = _Folder("")
    for _, [*images] in itertools.groupby(tree.files[0], lambda image: image.rpartition(os.sep)[0]):
        folder = top
        for name in tree.relative(images[0]).split("/")[:-1]:
            folder = folder.folders.setdefault(name, _Folder(name))
        folder.images += images
    return top


def _unwrapped(folder: _Folder) -> _Folder:
    """Below any lone folders, down to a lone split or class. A wrapper may hold a few pictures of its own."""
    while len(folder.folders) == 1:
        [inner] = folder.folders.values()
        below = _count(inner.folders.values())
        is_class = inner.images and (len(inner.folders) < 2 or len(inner.images) >= below)
        if is_class or split_named(inner.name):
            break
        folder = inner
    return folder


def _classes(top: _Folder) -> list[tuple[_Folder, Split | None]]:
    folders = list(top.folders.values())
    named = [folder for folder in folders if split_mentioned(folder.name)]
    splits = [folder for folder in named if folder.folders]
    # "train" is also a class of CIFAR-100: a split folder holds folders, and is not one among many.
    several = len({split_mentioned(folder.name) for folder in splits}) > 1
    plain = sum(signs.is_structure(folder.name) for folder in named)
    if not (2 * len(splits) >= len(folders) if several else splits and 2 * plain > len(folders)):
        return [(folder, None) for folder in folders]
    return [
        (folder, split_mentioned(split.name))
        for split in splits
        for folder in _inside(split).folders.values()
    ]


def _inside(split: _Folder) -> _Folder:
    """Below `train/train` or `train/images`."""
    inner, *others = split.folders.values()
    wraps = not others and inner.folders and (inner.name == split.name or signs.is_structure(inner.name))
    return _inside(inner) if wraps else split


def _label(names: list[str], top: _Folder, level: str | None) -> tuple[str, Split | None]:
    split = split_named(names[1]) if len(names) > 1 and _holds_splits(top) else None
    if level != "leaf":
        return names[0], split
    return "/".join([names[0], *names[2:]] if split else names), split


def _holds_splits(folder: _Folder) -> bool:
    """As in `<class>/train`."""
    return len(folder.folders) > 1 and all(map(split_named, folder.folders))


def _check_names(tree: Tree, labels: set[str], records: list[Record]) -> None:
    def refuse(finding: str) -> NoReturn:
        raise UserError(
            f"{tree.packed or tree.path}: {finding} If the folders are classes, pass --layout folders."
        )

    if names := signs.doubtful({label.partition("/")[0] for label in labels}):
        refuse(
            signs.other_task(tree)
            or f"the folders {some(names)} do not look like classes, and no table labels their images. "
            f"{signs.other_files(tree)}"
            "Give --data the folder that holds the class folders, or a table of file and label."
        )
    if mask := signs.masks([record.origin for record in records]):
        refuse(f"segmentation masks such as {tree.relative(mask)} would count as examples. Move them away.")


def _check_depth(tree: Tree, classes: list[_Folder]) -> None:
    nested = [folder for folder in classes if not folder.images]
    leaves = [
        {_label(names, folder, "leaf")[0] for names, inner in folder.descend() if inner.images}
        for folder in classes
    ]
    prevalent = 2 * len(nested) >= len(classes) or 2 * _count(nested) > _count(classes)
    if prevalent and any(
        len(labels) > 1 for labels, folder in zip(leaves, classes, strict=True) if not folder.images
    ):
        top, leaf = sorted({folder.name for folder in classes}), sorted(set().union(*leaves))
        raise UserError(
            f"{tree.packed or tree.path} has folders within folders, so its classes are ambiguous. Pass "
            f"--class-level top for {len(top)} classes ({some(top, 3)}), or --class-level leaf for "
            f"{len(leaf)} ({some(leaf, 3)})."
        )

"""Class folders, alone or under split folders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from episodes.decoding import IMAGE_SUFFIXES, suffix
from episodes.errors import some
from episodes.sources.base import Record, Source, entries, file_record, is_clutter, split_named, subfolders


def class_folders(root: Path) -> Source | None:
    if not root.is_dir():
        return None
    # "train" is also a class of CIFAR-100: a split folder holds folders, and is not one among many.
    folders = subfolders(root)
    splits = [folder for folder in folders if split_named(folder.name) and subfolders(folder)]
    if len(splits) < 2 and len(folders) > 2:
        splits = []
    classes = [(folder, split_named(split.name)) for split in splits for folder in subfolders(split)]
    classes = classes or [(folder, None) for folder in folders]
    if len(classes) < 2:
        return None

    records: list[Record] = []
    used = {*splits, *(folder for folder, _ in classes)}
    ignored = [str(path) for parent in (root, *splits) for path in entries(parent) if path not in used]
    for folder, split in classes:
        files = list(walk(folder))
        images = image_files(files)
        records += [file_record(image, folder.name, split) for image in images]
        ignored += sorted(set(files) - set(images)) if images else [str(folder)]
    notes = [f"Ignored, as no image in a class folder: {some(ignored)}."] if ignored else []
    layout = "class folders under split folders" if splits else "class folders"
    return Source.of_files(layout, records, notes=notes) if records else None


def image_files(files: Sequence[str]) -> list[str]:
    return [file for file in files if suffix(file) in IMAGE_SUFFIXES]


def walk(folder: Path) -> Iterator[str]:
    """Every file below `folder` in a fixed order, following each linked folder once."""
    visited = {os.path.realpath(folder.parent)}

    def fail(error: OSError) -> None:
        raise error

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        yield from (parent + os.sep + name for name in sorted(files) if not is_clutter(name))

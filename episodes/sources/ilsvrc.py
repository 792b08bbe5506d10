"""miniImageNet and tieredImageNet, drawn from ILSVRC-2012's training images."""

import functools
from pathlib import Path

from episodes.errors import UserError
from episodes.sources.base import Source, file_record, files_with, split_named
from episodes.sources.tree import Tree, find_images
from episodes.tables import read_table

_COLUMNS = {"filename": ["filename"], "label": ["label"]}


def ilsvrc(tree: Tree) -> Source | None:
    train, benchmark = tree.path / "train", tree.benchmark
    # A benchmark's own split folders have a `train` too, but no test class in it.
    if not benchmark or not tree.may_hold("mini-imagenet", "tiered-imagenet"):
        return None
    if not any((train / id).is_dir() for id in benchmark.classes["test"]):
        return None
    if benchmark.name == "mini-imagenet":
        return _mini_imagenet(tree)
    folders = [train / id for id in benchmark.ids if (train / id).is_dir()]
    records = [file_record(file, folder.name, None) for folder in folders for file in find_images(folder)[0]]
    return Source.of_files("ILSVRC-2012", records)


def _mini_imagenet(tree: Tree) -> Source:
    root, named = tree.path, tree.packed or tree.path
    beside = named if named.is_dir() else named.parent
    tables = [table for table in files_with(beside, ".csv") if split_named(table.stem)]
    if not tables:
        raise UserError(
            f"{named} is ILSVRC-2012, of which miniImageNet takes 600 images a class. Put Ravi and "
            "Larochelle's train.csv, val.csv and test.csv (github.com/twitter-research/meta-learning-lstm) "
            f"in {beside}."
        )

    @functools.cache
    def by_number(id: str) -> list[str]:
        images, _ = find_images(root / "train" / id)
        return sorted(images, key=lambda file: int(Path(file).stem.rpartition("_")[2]))

    def locate(filename: str, label: str) -> str:
        # The list's n0153282900000005.jpg is the fifth file of n01532829 in order of ILSVRC's own numbers.
        try:
            return by_number(label)[int(Path(filename).stem.removeprefix(label)) - 1]
        except (IndexError, ValueError):
            raise UserError(f"{root / 'train' / label} has no counterpart of {filename}.") from None

    records = [
        file_record(locate(**row), row["label"], split_named(table.stem))
        for table in tables
        for row in read_table(table, _COLUMNS, required=2)
    ]
    return Source.of_files("ILSVRC-2012 with miniImageNet's lists", records, tables)

"""miniImageNet and tieredImageNet, drawn from ILSVRC-2012's training images."""

import functools
from pathlib import Path

from episodes.benchmarks import Benchmark
from episodes.errors import UserError
from episodes.sources.base import Record, Source, file_record
from episodes.sources.folders import image_files, walk
from episodes.sources.lists import listed, split_tables


def ilsvrc(root: Path, benchmark: Benchmark) -> Source | None:
    train = root / "train"
    # A benchmark's own split folders have a `train` too, but no test class in it.
    if not any((train / id).is_dir() for id in benchmark.classes["test"]):
        return None
    if benchmark.name == "mini-imagenet":
        return _mini_imagenet(root)
    folders = [train / id for id in benchmark.ids if (train / id).is_dir()]
    records = [file_record(file, folder.name, None) for folder in folders for file in _images(folder)]
    return Source.of_files("ILSVRC-2012", records)


def _mini_imagenet(root: Path) -> Source:
    tables = split_tables(root)
    if not tables:
        raise UserError(
            f"{root} is ILSVRC-2012, of which miniImageNet takes 600 images a class. Put Ravi and "
            "Larochelle's train.csv, val.csv and test.csv (github.com/twitter-research/meta-learning-lstm) "
            "beside `train`."
        )

    @functools.cache
    def by_number(id: str) -> list[str]:
        return sorted(_images(root / "train" / id), key=lambda file: int(Path(file).stem.rpartition("_")[2]))

    def locate(row: Record) -> Record:
        # The list's n0153282900000005.jpg is the fifth file of n01532829 in order of ILSVRC's own numbers.
        try:
            rank = int(Path(row.origin).stem.removeprefix(row.label))
            return file_record(by_number(row.label)[rank - 1], row.label, row.split)
        except (IndexError, ValueError):
            raise UserError(f"{root / 'train' / row.label} has no counterpart of {row.origin}.") from None

    records = [locate(row) for table in tables for row in listed(table)]
    return Source.of_files("ILSVRC-2012 with miniImageNet's lists", records, tables)


def _images(folder: Path) -> list[str]:
    return image_files(list(walk(folder)))

"""One reader for each layout, and the recognition of a layout from its path."""

import functools
from collections.abc import Callable
from pathlib import Path

from episodes.benchmarks import CIFAR_BENCHMARKS, Benchmark
from episodes.errors import UserError
from episodes.settings import DataSettings
from episodes.sources import lists, pickles
from episodes.sources.archives import ARCHIVE_SUFFIXES, unpack
from episodes.sources.base import Source, files_with, subfolders
from episodes.sources.folders import class_folders
from episodes.sources.ilsvrc import ilsvrc
from episodes.sources.parquet import parquet

Reader = Callable[[Path], Source | None]

# Where torchvision, learn2learn and Kaggle put a dataset below the folder that users name.
_CIFAR_FOLDERS = ("cifar-100-python", "cifarfs/processed")
_ILSVRC_FOLDERS = ("ILSVRC/Data/CLS-LOC", "Data/CLS-LOC")


def find_source(
    path: Path, benchmark: Benchmark | None = None, settings: DataSettings | None = None
) -> Source:
    if not path.exists():
        raise UserError(f"{path} does not exist. --data takes a folder, an archive, a CSV or Parquet.")
    try:
        source = _search(path.resolve(), benchmark, unpacked=False)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None
    if source is None:
        raise UserError(
            f"Found no labelled images in {path}. Expected two or more class folders (<class>/<image>), an "
            "archive of them, a CSV of path and label, Parquet, or a benchmark's own files."
        )
    return source


def _search(path: Path, benchmark: Benchmark | None, unpacked: bool) -> Source | None:
    readers, inner_folders = _layouts(benchmark)
    for reader in readers:
        if source := reader(path):
            return source
    if inner := next((path / name for name in inner_folders if (path / name).is_dir()), None):
        return _search(inner, benchmark, unpacked)
    if source := class_folders(path):
        return source
    if path.is_dir():
        folders = [folder for folder in subfolders(path) if folder.resolve() not in (path, *path.parents)]
        if len(folders) == 1 and (source := _search(folders[0].resolve(), benchmark, unpacked)):
            return source  # It was only wrapped in a folder.
        if len(tables := files_with(path, ".csv", ".tsv")) == 1:
            return lists.csv_list(tables[0])
    if not unpacked and (archives := files_with(path, *ARCHIVE_SUFFIXES)):
        return _search(unpack(archives), benchmark, unpacked=True)
    return None


def _layouts(benchmark: Benchmark | None) -> tuple[list[Reader], tuple[str, ...]]:
    """One folder may hold several benchmarks, so only the layouts that can hold this one are tried."""
    general: list[Reader] = [parquet, lists.coop, lists.aircraft, lists.csv_list]
    cifar: list[Reader] = [pickles.cifar100, pickles.fc100]
    imagenet: dict[str, Reader] = {
        "mini-imagenet": pickles.mini_imagenet,
        "tiered-imagenet": pickles.tiered_imagenet,
    }
    if benchmark is None:
        return [*cifar, *imagenet.values(), *general], (*_CIFAR_FOLDERS, *imagenet, *_ILSVRC_FOLDERS)
    if benchmark.name in CIFAR_BENCHMARKS:
        return [*cifar, *general], _CIFAR_FOLDERS
    own: list[Reader] = [imagenet[benchmark.name], functools.partial(ilsvrc, benchmark=benchmark)]
    return [*own, *general], (benchmark.name, *_ILSVRC_FOLDERS)

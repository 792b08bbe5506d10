"""One reader for each layout, and the recognition of a layout from its path."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from episodes.benchmarks import CIFAR_BENCHMARKS, Benchmark
from episodes.errors import UserError, some
from episodes.registry import Registry
from episodes.settings import DataSettings
from episodes.sources.archives import ARCHIVE_SUFFIXES, unpack
from episodes.sources.base import Record, Source, entries, files_with
from episodes.sources.signs import other_files, other_task
from episodes.sources.tree import Tree, wrapped

__all__ = ["LAYOUTS", "Record", "Source", "Tree", "find_source"]

# In the order in which they are tried.
LAYOUTS = Registry(
    "layout",
    {
        "cifar-100": "episodes.sources.pickles:cifar100",
        "cifar-pickles": "episodes.sources.pickles:cifar_pickles",
        "mini-imagenet": "episodes.sources.pickles:mini_imagenet",
        "tiered-imagenet": "episodes.sources.pickles:tiered_imagenet",
        "ilsvrc": "episodes.sources.ilsvrc:ilsvrc",
        "omniglot": "episodes.sources.omniglot:omniglot",
        "parquet": "episodes.sources.parquet:parquet",
        "coop": "episodes.sources.lists:coop",
        "aircraft": "episodes.sources.lists:aircraft",
        "table": "episodes.sources.listings:label_table",
        "split-lists": "episodes.sources.listings:split_lists",
        "cub": "episodes.sources.lists:cub",
        "folders": "episodes.sources.folders:class_folders",
    },
)
# These look through wrapping folders themselves, since a list may lie outside the wrapper.
_WHOLE_TREE = ("omniglot", "table", "split-lists", "cub", "folders")

# Where torchvision, learn2learn and Kaggle put a benchmark below the folder that users name.
_INNER_FOLDERS = {
    **dict.fromkeys(["cifar-100-python", "cifarfs/processed"], CIFAR_BENCHMARKS),
    "mini-imagenet": ("mini-imagenet",),
    "tiered-imagenet": ("tiered-imagenet",),
    **dict.fromkeys(["ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"], ("mini-imagenet", "tiered-imagenet")),
}
_ARCHIVE_DEPTH = 2


def find_source(
    path: Path,
    benchmark: Benchmark | None = None,
    settings: DataSettings | None = None,
    *,
    fewest_classes: int = 2,
) -> Source:
    """The labelled images at `path`. A tree that is not understood is a `UserError`.

    Args:
        path: A folder, an archive, a table or a Parquet file.
        benchmark: The one to look for, since a folder may hold several.
        settings: Their `layout`, `label_column` and `class_level` say how to read the files. A layout of the
            form `package:Name` is imported, so the caller vouches that the user named it.
        fewest_classes: Class folders or a table with fewer are refused.
    """
    if not path.exists():
        raise UserError(f"{path} does not exist. --data takes a folder, an archive, a table or Parquet.")
    real = path.resolve()
    if real.is_file() and real.suffix != path.suffix and path.suffix:  # A link into Hugging Face's blobs.
        real = path.parent.resolve() / path.name
    try:
        return _search(Tree(real, benchmark, settings or DataSettings(), fewest_classes))
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror or error}.") from None


def _search(tree: Tree, depth: int = 0) -> Source:
    levels = list(_levels(tree))
    whole = next((level for level, is_known in reversed(levels) if is_known), tree)
    for name in [tree.settings.layout] if tree.settings.layout else LAYOUTS:
        read = LAYOUTS.load(name)
        for level in [whole] if name in _WHOLE_TREE else [level for level, _ in levels]:
            if source := read(level):
                return source
    for level, _ in levels if depth < _ARCHIVE_DEPTH else []:
        if archives := files_with(level.path, *ARCHIVE_SUFFIXES):
            beside = [
                file for outer, _ in levels if outer.path.is_dir() for file in files_with(outer.path, "")
            ]
            unpacked = replace(tree, path=unpack(archives), packed=tree.packed or level.path, beside=beside)
            return _search(unpacked, depth + 1)
    raise _refusal(whole)


def _levels(tree: Tree, is_known: bool = False) -> Iterator[tuple[Tree, bool]]:
    """The tree and each folder that it wraps, with whether that is a benchmark's usual folder."""
    yield tree, is_known
    if tree.path.is_dir():
        usual = (tree.path / name for name, held in _INNER_FOLDERS.items() if tree.may_hold(*held))
        known = next(filter(Path.is_dir, usual), None)
        if inner := known or wrapped(tree.path):
            yield from _levels(replace(tree, path=inner), known is not None)


def _refusal(tree: Tree) -> UserError:
    named = tree.packed or tree.path
    found = (
        f"It holds {some(path.name for path in entries(tree.path)) or 'nothing'}."
        if tree.path.is_dir()
        else ""
    )
    if tree.settings.layout:
        return UserError(f"{named} is not in the layout {tree.settings.layout}. {found} Leave out --layout.")
    if tree.path.is_file():
        found = f"No column of it names images that are in or below {tree.root}."
    elif task := other_task(tree):
        return UserError(f"{named}: {task}")
    elif images := tree.files[0]:
        found += f" Its {len(images):,} images make at most one class, and no table labels them. "
        found += other_files(tree)
    return UserError(
        f"Found no labelled images in {named}. {found.strip()} Give --data {tree.fewest_classes} or more "
        "class folders (<class>/<image>), an archive of them, a table of file and label, Parquet, or a "
        "benchmark's own files."
    )

"""CIFAR-100's Python version, and the benchmarks as learn2learn and MetaOptNet ship them."""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodes.benchmarks import CIFAR_BENCHMARKS, benchmarks
from episodes.cache import stamp
from episodes.decoding import Content
from episodes.errors import UserError, first_line, some
from episodes.files import arrays_in
from episodes.settings import SPLITS
from episodes.sources.base import Record, Source, files_with, split_mentioned
from episodes.sources.safe_pickle import as_text, load_fields, load_pickle
from episodes.sources.tree import Tree

_SPLIT = "(train|val|valid|validation|test)"

Labelled = Iterable[tuple[Content, str]]


def cifar100(tree: Tree) -> Source | None:
    def read(file: Path) -> Labelled:
        [names] = load_fields(tree.path / "meta", "fine_label_names")
        data, labels = load_fields(file, "data", "fine_labels")
        images = _rgb(data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        return zip(images, (as_text(names[label]) for label in labels), strict=True)

    files = _files(tree, "train|test", *CIFAR_BENCHMARKS) if (tree.path / "meta").is_file() else []
    return _source("CIFAR-100 Python pickles", files, read, beside=[tree.path / "meta"])


def cifar_pickles(tree: Tree) -> Source | None:
    """MetaOptNet's CIFAR-FS, and its FC100, which learn2learn also uses."""

    def read(file: Path) -> Labelled:
        data, numbers = load_fields(file, "data", "labels")
        benchmark = benchmarks()["fc100" if file.name.lower().startswith("fc100") else "cifar-fs"]
        labels = [benchmark.ids[number] for number in numbers]
        # The file holds no names, so its numbers are trusted only if they give the official split.
        if not set(labels) <= set(benchmark.classes[split_mentioned(file.name) or "train"]):
            raise ValueError("its labels are not CIFAR-100's numbers for the classes of that split")
        return zip(_rgb(data), labels, strict=True)

    patterns = [rf"{name}_{_SPLIT}\.pickle" for name in ("CIFAR_FS", "FC100")]
    if tree.benchmark and tree.benchmark.name == "fc100":
        patterns.reverse()
    first, second = (_files(tree, pattern, *CIFAR_BENCHMARKS) for pattern in patterns)
    if first and second and not tree.benchmark:
        raise UserError(f"{tree.path} holds both CIFAR-FS and FC100. Choose one with --dataset.")
    return _source("CIFAR-FS or FC100 pickles", first or second, read)


def mini_imagenet(tree: Tree) -> Source | None:
    def read_cache(file: Path) -> Labelled:
        data, classes = load_fields(file, "image_data", "class_dict")
        images = _rgb(data)
        return ((images[index], as_text(label)) for label, indices in classes.items() for index in indices)

    def read_category_split(file: Path) -> Labelled:
        data, labels, numbers = load_fields(file, "data", "labels", "catname2label")
        ids = {number: as_text(id) for id, number in numbers.items()}
        return zip(_rgb(data), (ids[label] for label in labels), strict=True)

    if files := _files(tree, rf"mini-imagenet-cache-{_SPLIT}\.pkl", "mini-imagenet"):
        return _source("learn2learn miniImageNet pickles", files, read_cache)
    prefix = "miniImageNet_category_split"
    files = _files(tree, rf"{prefix}_(train_phase_train|{_SPLIT})\.pickle", "mini-imagenet")
    extra = [file.name for file in _files(tree, rf"{prefix}_train_phase_(val|test)\.pickle", "mini-imagenet")]
    notes = [f"Left out, as images of the training classes beyond the benchmark's: {some(extra)}."]
    return _source(
        "MetaOptNet miniImageNet pickles", files, read_category_split, notes=notes if extra else []
    )


def tiered_imagenet(tree: Tree) -> Source | None:
    def read(file: Path) -> Labelled:
        if file.suffix == ".npz":
            with arrays_in(file, "`images`") as arrays:
                return zip(_rgb(arrays["images"]), labels()[file], strict=True)
        # OpenCV both read these images and encoded them, so the PNGs are in ordinary RGB order.
        return zip(map(bytes, load_pickle(file)), labels()[file], strict=True)

    @functools.cache
    def labels() -> dict[Path, list[str]]:
        return dict(zip(files, _tiered_labels(beside, tree), strict=True))

    files = _files(tree, rf"{_SPLIT}_images_png\.pkl", "tiered-imagenet")
    layout = "learn2learn tieredImageNet pickles" if files else "MetaOptNet tieredImageNet arrays"
    files = files or _files(tree, rf"{_SPLIT}_images\.npz", "tiered-imagenet")
    beside = [file.with_name(f"{file.name.partition('_')[0]}_labels.pkl") for file in files]
    return _source(layout, files, read, beside)


def tiered_classes(labels_file: Path) -> list[str]:
    """The ImageNet id behind each of a split's label numbers. The file holds only their names."""
    [names] = load_fields(labels_file, "label_specific_str")
    return [benchmarks()["tiered-imagenet"].identify(name) or name for name in map(as_text, names)]


def _tiered_labels(files: list[Path], tree: Tree) -> Iterator[list[str]]:
    taken: set[int] = set()
    for file in files:
        fields = {as_text(key): value for key, value in load_pickle(file).items()}
        numbers = [
            int(number) for number in fields["label_specific" if "label_specific" in fields else "labels"]
        ]
        if "label_specific_str" in fields:
            ids = tiered_classes(file)
            yield [ids[number] for number in numbers]
            continue
        if tree.benchmark:
            raise UserError(
                f"{file} numbers its classes and does not say which of ImageNet's they are. Give --data "
                "without --dataset, which keeps the files' split, and any names with --class-names."
            )
        # The splits share no class, even where each counts from 0.
        shift = 0 if taken.isdisjoint(numbers) else max(taken) + 1 - min(numbers)
        taken.update(number + shift for number in numbers)
        yield [str(number + shift) for number in numbers]


def _files(tree: Tree, pattern: str, *held: str) -> list[Path]:
    """The files of that name in the order of their splits, if the benchmarks `held` are wanted."""
    files = files_with(tree.path, ".pkl", ".pickle", ".npz", "train", "test") if tree.may_hold(*held) else []
    files = [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)]
    return sorted(files, key=lambda file: SPLITS.index(split_mentioned(file.name) or "train"))


def _source(
    layout: str,
    files: list[Path],
    read: Callable[[Path], Labelled],
    beside: Sequence[Path] = (),
    notes: Sequence[str] = (),
) -> Source | None:
    def records() -> Iterator[Record]:
        for file in files:  # One at a time: tieredImageNet's three fill 11 GB.
            split = split_mentioned(file.name)
            try:
                for index, (content, label) in enumerate(read(file)):
                    yield Record(f"{file}[{index}]", label, split, content)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise UserError(f"{file} is not laid out as {layout} are: {first_line(error)}.") from None
            except OSError as error:
                raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from None

    return Source(layout, stamp([*files, *beside]), records, notes=notes) if files else None


def _rgb(data: Any) -> np.ndarray:
    images = np.asarray(data)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise ValueError(f"its images are {images.dtype} of shape {images.shape}, not uint8 RGB")
    return images

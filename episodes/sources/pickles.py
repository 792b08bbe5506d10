"""CIFAR-100's Python version, and learn2learn's miniImageNet, tieredImageNet and FC100."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from episodes.benchmarks import benchmarks
from episodes.cache import stamp
from episodes.decoding import Content
from episodes.errors import UserError, first_line
from episodes.sources.base import Record, Source, split_mentioned
from episodes.sources.safe_pickle import as_text, load_fields, load_pickle

Labelled = Iterable[tuple[Content, str]]


def cifar100(root: Path) -> Source | None:
    def read(file: Path) -> Labelled:
        [names] = load_fields(root / "meta", "fine_label_names")
        data, labels = load_fields(file, "data", "fine_labels")
        images = _rgb(data.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        return zip(images, (as_text(names[label]) for label in labels), strict=True)

    files = [root / "train", root / "test"]
    return _source("CIFAR-100 Python pickles", files, read, beside=[root / "meta"])


def mini_imagenet(root: Path) -> Source | None:
    def read(file: Path) -> Labelled:
        data, classes = load_fields(file, "image_data", "class_dict")
        images = _rgb(data)
        return ((images[index], as_text(label)) for label, indices in classes.items() for index in indices)

    files = [root / f"mini-imagenet-cache-{split}.pkl" for split in ("train", "validation", "test")]
    return _source("learn2learn miniImageNet pickles", files, read)


def tiered_imagenet(root: Path) -> Source | None:
    def labels_beside(file: Path) -> Path:
        return file.with_name(file.name.replace("images_png", "labels"))

    def read(file: Path) -> Labelled:
        # OpenCV both read these images and encoded them, so the PNGs are in ordinary RGB order.
        [labels] = load_fields(labels_beside(file), "label_specific")
        ids = tiered_classes(labels_beside(file))
        return zip(map(bytes, load_pickle(file)), (ids[label] for label in labels), strict=True)

    files = [root / f"{split}_images_png.pkl" for split in ("train", "val", "test")]
    beside = [labels_beside(file) for file in files if file.is_file()]
    return _source("learn2learn tieredImageNet pickles", files, read, beside)


def tiered_classes(labels_file: Path) -> list[str]:
    """The ImageNet id behind each of a split's label numbers. The file holds only their names."""
    [names] = load_fields(labels_file, "label_specific_str")
    return [benchmarks()["tiered-imagenet"].identify(name) or name for name in map(as_text, names)]


def fc100(root: Path) -> Source | None:
    def read(file: Path) -> Labelled:
        data, labels = load_fields(file, "data", "labels")
        names = benchmarks()["fc100"].ids
        return zip(_rgb(data), (names[label] for label in labels), strict=True)

    files = [root / f"FC100_{split}.pickle" for split in ("train", "val", "test")]
    return _source("learn2learn FC100 pickles", files, read)


def _source(
    layout: str, files: list[Path], read: Callable[[Path], Labelled], beside: Sequence[Path] = ()
) -> Source | None:
    present = [file for file in files if file.is_file()]

    def records() -> Iterator[Record]:
        for file in present:  # One at a time: tieredImageNet's three fill 11 GB.
            split = split_mentioned(file.name)
            try:
                for index, (content, label) in enumerate(read(file)):
                    yield Record(f"{file}[{index}]", label, split, content)
            except (AttributeError, IndexError, TypeError, ValueError) as error:
                raise UserError(f"{file} is not laid out as {layout} are: {first_line(error)}.") from None

    return Source(layout, stamp([*present, *beside]), records) if present else None


def _rgb(data: Any) -> np.ndarray:
    images = np.asarray(data)
    if images.dtype != np.uint8 or images.ndim != 4 or images.shape[3] != 3:
        raise ValueError(f"its images are {images.dtype} of shape {images.shape}, not uint8 RGB")
    return images

"""To and from torch Datasets, learn2learn's among them."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset as TorchDataset
from torchvision.transforms.functional import to_tensor

from episodes.dataset import Dataset, open_dataset
from episodes.decoding import Deep, ImageLike, as_content, read
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.progress import progress
from episodes.samples import SampleRange, is_deep, picture_levels, to_levels
from episodes.settings import DataSettings, Split
from episodes.sources.base import Record, Source, split_named
from episodes.sources.pickles import tiered_classes


class LabelledImages(TorchDataset):
    """A split as (image, label) pairs. `transform` takes a PIL image; by default it gives 0 to 1."""

    def __init__(self, images: ImageSet, transform: Callable[[Image.Image], Any] = to_tensor) -> None:
        self.images = images
        self.transform = transform
        self.classes = [image_class.id for image_class in images.classes]
        self.targets: list[int] = images.labels.tolist()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.images.image(index)), self.targets[index]


def from_torch(
    data: TorchDataset | Mapping[str, TorchDataset],
    settings: DataSettings | None = None,
    names: Sequence[str] | None = None,
    all_test: bool = False,
) -> Dataset:
    """Packs a torch Dataset of (image, label) pairs, or one for each split.

    Args:
        data: Its images take any form that `Photos` does.
        settings: How to name and split the classes.
        names: Each label number's class.
        all_test: Puts every class in the test split.
    """
    parts: dict[Split | None, Any] = {None: data}
    if isinstance(data, Mapping):
        parts = {split_named(name): part for name, part in data.items()}
        if None in parts or len(parts) < len(data):
            raise UserError(f"The splits must be train, val and test, not {', '.join(data)}.")

    def items() -> Iterator[tuple[str, str, Split | None, np.ndarray]]:
        for split, part in parts.items():
            classes = _class_names(part) if names is None else names
            pairs = (part[index] for index in range(len(part))) if hasattr(part, "__len__") else part
            for index, (image, label, *_) in enumerate(pairs):
                origin = f"{split or 'dataset'}[{index}]"
                yield origin, _label(origin, label, classes), split, _samples(origin, image)

    # Only its content identifies a Dataset, and only all of it tells 0 to 1 from a dark 0 to 255.
    content, floats_are_levels, count = hashlib.sha256(), False, 0
    for _, label, split, samples in progress(items(), "Reading images", unit="image"):
        content.update(repr((label, split, samples.shape, samples.dtype)).encode() + samples.tobytes())
        floats_are_levels |= _is_picture(samples) and samples.max() > 3
        count += 1

    def records() -> Iterator[Record]:
        for origin, label, split, samples in items():
            if floats_are_levels and _is_picture(samples) and samples.max() <= 3:
                samples = to_levels(samples, SampleRange(0, 255))
            yield Record(origin, label, split, samples)

    source = Source("torch Dataset", content.hexdigest(), records, count)
    return open_dataset(settings or DataSettings(), source, all_test)


def _samples(origin: str, image: ImageLike) -> np.ndarray:
    try:
        content = as_content(image)
        if not isinstance(content, np.ndarray):
            found = read(content)
            content = found.samples if isinstance(found, Deep) else np.asarray(found)
        if _is_picture(content):
            picture_levels(content)  # One normalised image means that they all are.
        return content
    except UserError as error:
        raise UserError(f"{origin}: {error}.") from None


def _is_picture(samples: np.ndarray) -> bool:
    """Floats from 0 to 1 or from 0 to 255."""
    return samples.dtype.kind == "f" and not is_deep(samples, None)


def _class_names(data: Any) -> Sequence[str] | None:
    if hasattr(data, "classes"):  # torchvision, and learn2learn's CIFARFS
        return data.classes
    if hasattr(data, "class_idx"):  # learn2learn's MiniImagenet
        return sorted(data.class_idx, key=data.class_idx.get)
    if type(data).__name__ == "TieredImagenet":  # It numbers each split from 0 and drops the names.
        return tiered_classes(Path(data.root, "tiered-imagenet", f"{split_named(data.mode)}_labels.pkl"))
    return _class_names(data.dataset) if hasattr(data, "dataset") else None  # Subset, MetaDataset


def _label(origin: str, label: Any, classes: Sequence[str] | None) -> str:
    if isinstance(label, str):
        return label
    if classes is not None and not 0 <= int(label) < len(classes):
        raise UserError(f"{origin} has the label {int(label)}, but only {len(classes)} classes are named.")
    return str(int(label) if classes is None else classes[int(label)])

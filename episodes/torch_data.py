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
from episodes.decoding import as_pixels, from_pixels
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.progress import progress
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

    Images are PIL images, or arrays or tensors from 0 to 1 or 0 to 255.
    `names` gives each label number's class.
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
                yield origin, _label(origin, label, classes), split, as_pixels(image)

    # Only its content identifies a Dataset, and only all of it tells 0 to 1 from a dark 0 to 255.
    content, brightest, count = hashlib.sha256(), 0.0, 0
    for _, label, split, pixels in progress(items(), "Reading images", unit="image"):
        content.update(repr((label, split, pixels.shape)).encode() + pixels.tobytes())
        brightest, count = max(brightest, float(pixels.max())), count + 1

    def records() -> Iterator[Record]:
        for origin, label, split, pixels in items():
            yield Record(origin, label, split, np.asarray(from_pixels(pixels, 1 if brightest <= 1 else 255)))

    source = Source("torch Dataset", content.hexdigest(), records, count)
    return open_dataset(settings or DataSettings(), source, all_test)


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

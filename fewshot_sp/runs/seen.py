"""The classes and images that weights were trained or selected on, which are never scored as unseen."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from episodes.benchmarks import Benchmark
from episodes.dataset import Dataset
from episodes.files import arrays_in, write_arrays
from episodes.image_set import ImageSet
from episodes.names import ImageClass, canonical, is_imagenet_id, readable
from episodes.settings import Settings

Role = Literal["trained", "selected"]
ROLES: tuple[Role, ...] = ("trained", "selected")
_SAMPLES = 8


class KnownClass(Settings):
    id: str
    name: str
    description: str = ""
    samples: Sequence[str] = ()  # Digests of a few images, by which a renamed class is known.

    def has_images(self, digests: set[str]) -> bool:
        return 2 * len(digests.intersection(self.samples)) > len(self.samples)

    def is_same(self, other: ImageClass, digests: set[str]) -> bool:
        if self.has_images(digests):
            return True
        if is_imagenet_id(self.id) and is_imagenet_id(other.id):  # ImageNet has two cranes.
            return self.id == other.id
        return bool(_spellings(self.id, self.name) & _spellings(other.id, other.name))


class SeenClass(KnownClass):
    role: Role


@dataclass(frozen=True)
class Seen:
    classes: Sequence[SeenClass] = ()
    images: Mapping[Role, np.ndarray] = field(default_factory=dict)  # Digests of their pixels.

    @classmethod
    def of_dataset(cls, dataset: Dataset, validated: bool = True) -> "Seen":
        splits = dict(
            zip(ROLES, [dataset.splits["train"], dataset.splits["val"]][: 1 + validated], strict=False)
        )
        classes = [
            SeenClass(role=role, **known.model_dump())
            for role, images in splits.items()
            for known in known_classes(images)
        ]
        return cls(classes, {role: images.digests for role, images in splits.items()})

    @classmethod
    def of_benchmark(cls, benchmark: Benchmark) -> "Seen":
        """For weights that were trained elsewhere."""
        roles = zip(ROLES, [benchmark.classes["train"], benchmark.classes["val"]], strict=True)
        return cls([SeenClass(role=role, id=id, name=readable(id)) for role, ids in roles for id in ids])

    @classmethod
    def read(cls, classes: Sequence[SeenClass], images: Path | None) -> "Seen":
        if images is None:
            return cls(classes)
        with arrays_in(images, " and ".join(ROLES)) as file:
            return cls(classes, {role: file[role] for role in ROLES})

    def write_images(self, path: Path) -> None:
        write_arrays(path, **{role: self.digests([role]) for role in ROLES})

    def __or__(self, other: "Seen") -> "Seen":
        classes = {repr(known): known for known in (*self.classes, *other.classes)}
        images = {role: np.union1d(self.digests([role]), other.digests([role])) for role in ROLES}
        return Seen(list(classes.values()), images)

    def digests(self, roles: Sequence[Role]) -> np.ndarray:
        samples = [
            int(sample, 16) for known in self.classes if known.role in roles for sample in known.samples
        ]
        listed = [self.images[role] for role in roles if role in self.images]
        return np.unique(np.concatenate([np.array(samples, np.uint64), *listed]))

    def classes_in(self, images: ImageSet, roles: Sequence[Role]) -> list[ImageClass]:
        # Omniglot has too many classes to try every pair.
        alike: dict[str, list[SeenClass]] = defaultdict(list)
        for known in self.classes:
            for key in (known.id, *known.samples, *_spellings(known.id, known.name)):
                alike[key] += [known] * (known.role in roles)
        return [
            image_class
            for image_class, digests in class_digests(images).items()
            for keys in [(image_class.id, *digests, *_spellings(image_class.id, image_class.name))]
            if any(known.is_same(image_class, digests) for key in keys for known in alike.get(key, ()))
        ]


def known_classes(images: ImageSet) -> list[KnownClass]:
    return [
        KnownClass(**vars(image_class), samples=_hex(images.store.digests[rows[:_SAMPLES]]))
        for image_class, rows in images.by_class()
    ]


def class_digests(images: ImageSet) -> dict[ImageClass, set[str]]:
    return {image_class: set(_hex(images.store.digests[rows])) for image_class, rows in images.by_class()}


@functools.cache
def _spellings(id: str, name: str) -> set[str]:
    """Bare numbers are left out: class 3 of one dataset is not class 3 of another."""
    texts = filter(None, (name, readable(id)))
    return {canonical(text).replace(" ", "") + "-" * text.endswith("-") for text in texts}  # A- is not A.


def _hex(digests: Iterable[int]) -> list[str]:
    return [f"{digest:016x}" for digest in digests]

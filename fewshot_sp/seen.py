"""The classes that weights were trained or selected on, which may never be scored as unseen."""

import functools
from collections.abc import Iterable, Sequence
from typing import Literal

from episodes.benchmarks import Benchmark
from episodes.image_set import ImageSet
from episodes.names import ImageClass, canonical, is_imagenet_id, readable
from episodes.settings import Settings

Role = Literal["trained", "selected"]
_SAMPLES = 8


class SeenClass(Settings):
    role: Role
    id: str
    name: str
    samples: Sequence[str] = ()  # Digests of a few images, by which a renamed class is known.

    def is_same(self, other: ImageClass, digests: set[str]) -> bool:
        if self.samples and 2 * len(digests.intersection(self.samples)) > len(self.samples):
            return True
        if is_imagenet_id(self.id) and is_imagenet_id(other.id):  # ImageNet has two cranes.
            return self.id == other.id
        return bool(_spellings(self.id, self.name) & _spellings(other.id, other.name))


def seen_in(images: ImageSet, role: Role) -> list[SeenClass]:
    return [
        SeenClass(role=role, id=each.id, name=each.name, samples=_hex(images.store.digests[rows[:_SAMPLES]]))
        for each, rows in images.by_class()
    ]


def seen_in_benchmark(benchmark: Benchmark) -> list[SeenClass]:
    """For weights that were trained elsewhere."""
    roles: dict[Role, list[str]] = {
        "trained": benchmark.classes["train"],
        "selected": benchmark.classes["val"],
    }
    return [SeenClass(role=role, id=id, name=readable(id)) for role, ids in roles.items() for id in ids]


def merged(*lists: Sequence[SeenClass]) -> list[SeenClass]:
    return list({repr(each): each for seen in lists for each in seen}.values())


def already_seen(images: ImageSet, seen: Sequence[SeenClass], roles: Sequence[Role]) -> list[ImageClass]:
    relevant = [each for each in seen if each.role in roles]
    digests = {each: set(_hex(images.store.digests[rows])) for each, rows in images.by_class()}
    return [each for each in images.classes if any(known.is_same(each, digests[each]) for known in relevant)]


@functools.cache
def _spellings(id: str, name: str) -> set[str]:
    """Bare numbers are left out: class 3 of one dataset is not class 3 of another."""
    return {canonical(text).replace(" ", "") for text in (name, readable(id)) if text}


def _hex(digests: Iterable[int]) -> list[str]:
    return [f"{digest:016x}" for digest in digests]

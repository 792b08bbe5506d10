"""Which images train, validate and test, when all three hold the same classes."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, some
from episodes.image_set import ImageSet

Logits = Callable[[Tensor, slice], Tensor]  # Images' indices (n) and a group of classes → (n, its classes)


class Candidate(NamedTuple):
    """A method's answer to a task, at one choice of its searched `settings`."""

    logits: Logits
    settings: Mapping[str, float] = {}
    controls: Mapping[str, Logits] = {}  # The same prompts on a graph that is pruned otherwise.
    save: Callable[[Path], None] | None = None


class Task:
    """Test images are fixed before any seed is used: the data's own, or else the first of each class."""

    def __init__(self, images: ImageSet, shots: int, test_images: int, base_to_new: bool = False) -> None:
        self.images, self.shots, count = images, shots, len(images.classes)
        if base_to_new and count < 4:
            raise UserError(f"base-to-new needs two base classes and two new ones, and the data has {count}.")
        # The classes that train, then any that do not. Each group is scored among its own.
        half = math.ceil(count / 2)
        self.groups = [slice(0, half), slice(half, count)] if base_to_new else [slice(0, count)]
        self.base = self.groups[0]
        given = np.array([images.store.splits[row] or "" for row in images.rows])
        self._given_val = np.zeros(len(images), bool)
        if (given == "train").any() and (given == "test").any():
            is_test, self._given_val = given == "test", given == "val"
        elif (given == "train").any() and (given == "val").any():  # As ImageNet's val is its test set.
            is_test = given == "val"
        else:
            starts = np.cumsum(images.counts) - images.counts
            is_test = np.arange(len(images)) - starts[images.labels] < test_images
        self.test = torch.from_numpy(np.flatnonzero(is_test))

        # A copy of a test image is never trained on.
        usable = ~np.isin(images.digests, images.digests[is_test]) & ~self._given_val
        self._pools = [
            np.flatnonzero(usable & (images.labels == label)) for label in range(len(images.classes))
        ]
        if small := [
            f"{image_class} ({len(pool)})"
            for image_class, pool in zip(images.classes[self.base], self._pools, strict=False)
            if len(pool) < shots
        ]:
            raise UserError(
                f"With the test images set aside, these classes have fewer than {shots} to train on: "
                f"{some(small, 20)}. Ask for fewer --shots, or lower tune.test_images."
            )

    def train(self, seed: int) -> Tensor:
        """(base classes, shots). More shots with the same seed include the fewer."""
        return torch.from_numpy(np.stack([pool[: self.shots] for pool in self._shuffled(seed)[self.base]]))

    def val(self, seed: int) -> Tensor:
        """The data's own validation images, or else up to four of each class that the seed left over."""
        spare = [pool[self.shots :][-4:] for pool in self._shuffled(seed)]
        indices = np.flatnonzero(self._given_val) if self._given_val.any() else np.concatenate(spare)
        return torch.from_numpy(np.sort(indices))

    def within(self, indices: Tensor, group: slice) -> tuple[Tensor, Tensor]:
        """Those of `indices` whose class is in the `group`, and their labels counted from its first class."""
        labels = torch.from_numpy(self.images.labels)[indices]
        chosen = (group.start <= labels) & (labels < group.stop)
        return indices[chosen], labels[chosen] - group.start

    def _shuffled(self, seed: int) -> list[np.ndarray]:
        random = np.random.RandomState(seed)
        return [random.permutation(pool) for pool in self._pools]

"""Which images train, validate and test, when all three hold the same classes."""

import numpy as np
import torch
from torch import Tensor

from episodes.errors import UserError, some
from episodes.image_set import ImageSet


class Task:
    """Test images are fixed before any seed is used: the data's own, or else the first of each class."""

    def __init__(self, images: ImageSet, shots: int, test_images: int) -> None:
        self.images, self.shots = images, shots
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
            f"{each} ({len(pool)})"
            for each, pool in zip(images.classes, self._pools, strict=True)
            if len(pool) < shots
        ]:
            raise UserError(
                f"With the test images set aside, these classes have fewer than {shots} to train on: "
                f"{some(small, 20)}. Ask for fewer --shots, or lower tune.test_images."
            )

    def train(self, seed: int) -> Tensor:
        """(classes, shots). More shots with the same seed include the fewer."""
        return torch.from_numpy(np.stack([pool[: self.shots] for pool in self._shuffled(seed)]))

    def val(self, seed: int) -> Tensor:
        """The data's own validation images, or else up to four of each class that the seed left over."""
        spare = [pool[self.shots :][-4:] for pool in self._shuffled(seed)]
        indices = np.flatnonzero(self._given_val) if self._given_val.any() else np.concatenate(spare)
        if not len(indices):
            raise UserError(f"{self.shots} shots leave no images to validate on. Ask for fewer.")
        return torch.from_numpy(np.sort(indices))

    def _shuffled(self, seed: int) -> list[np.ndarray]:
        random = np.random.RandomState(seed)
        return [random.permutation(pool) for pool in self._pools]

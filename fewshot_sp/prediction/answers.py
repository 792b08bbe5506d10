"""What every classifier does: it embeds photos and decides on their features."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from episodes.decoding import ImageLike
from episodes.errors import UserError
from episodes.photos import Photos
from fewshot_sp.features import Embedder, FeatureCache
from fewshot_sp.features.cache import FixedNetwork
from fewshot_sp.heads import Needs, Space
from fewshot_sp.models import Network
from fewshot_sp.runtime import Runtime

Result = dict[str, Any]

_FLOATS_AT_ONCE = 2**23


@dataclass(frozen=True)
class Answers:
    photos: Photos
    labels: Sequence[Any]
    probabilities: Tensor  # (photos, classes)
    familiarity: Tensor  # (photos)
    features: Tensor  # (photos, width), as vectors
    faults: dict[int, UserError]  # Why a photo is unreadable. Its other entries then mean nothing.
    threshold: float | None = None  # The familiarity below which a photo is none of these.

    @property
    def readable(self) -> list[int]:
        return [index for index in range(len(self.photos)) if index not in self.faults]

    @functools.cached_property
    def choices(self) -> list[int]:
        """Each photo's class, or −1 for none of these."""
        likeliest = self.probabilities.argmax(dim=1)
        return (
            likeliest if self.threshold is None else likeliest.where(self.familiarity >= self.threshold, -1)
        ).tolist()

    def whole(self) -> "Answers":
        """For callers that have no way to say that one photo is unreadable."""
        if self.faults:
            raise self.faults[min(self.faults)]
        return self

    def row(self, index: int, top: int | None = None) -> Result:
        row: Result = {"path": self.photos.origin(index)}
        if index in self.faults:
            return row | {"label": None, "probability": None, "error": str(self.faults[index])}
        ranked = self.probabilities[index].sort(descending=True, stable=True)
        pairs = zip(ranked.indices[: top or 1].tolist(), ranked.values[: top or 1].tolist(), strict=True)
        best = [{"label": self.labels[way], "probability": probability} for way, probability in pairs]
        row |= best[0] | {"familiarity": self.familiarity[index].item()} | ({"top": best} if top else {})
        return row | {"label": None} if self.choices[index] < 0 else row


class Answerer:
    """A subclass says how features are decided on."""

    network: Network
    labels: list[Any]  # As the user gave them.
    needs = Needs()
    space = Space()
    sample_range: Sequence[float] | None = None  # The scale of deep images.
    precision = "auto"
    _fixed: FixedNetwork | None = None

    def decide(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(images, *feature) → probabilities (images, classes) and familiarity (images)."""
        raise NotImplementedError

    def threshold(self, keep_known: float | None) -> float:
        raise NotImplementedError

    def emptied(self) -> "Answerer":
        """One with the same network and no class."""
        raise NotImplementedError

    def to(self, device: torch.device) -> None:
        raise NotImplementedError

    @property
    def support_digests(self) -> np.ndarray:
        """Of the pixels of the examples, as far as they are known."""
        return np.empty(0, np.uint64)

    @property
    def seen_digests(self) -> np.ndarray:
        """The same, with those of the images that its network was trained on."""
        return self.support_digests

    @property
    def example_counts(self) -> Tensor:
        """(classes)"""
        return torch.ones(len(self.labels))

    def example_vectors(self) -> Tensor:
        """(examples, width), as `pool` gives them."""
        return torch.empty(0)

    def ways_of(self, labels: Sequence[Any]) -> list[int]:
        """Each label's class, or −1. The command line's "7" is Python's 7, since folders have only text."""
        ways = {key: way for way, label in enumerate(self.labels) for key in (label, str(label))}
        return [ways.get(label, ways.get(str(label), -1)) for label in labels]

    def pool(self, features: Tensor) -> Tensor:
        """(images, *feature) → (images, width)"""
        if self.needs.readout in ("images", "tokens"):
            with torch.no_grad():
                return (self.network if self.needs.readout == "images" else self.network.unmirrored().tail)(
                    features
                )
        return features.mean(dim=1) if self.needs.readout == "patches" else features

    def embedder(self, photos: Photos, runtime: Runtime, **options: Any) -> FeatureCache:
        self.to(runtime.device)
        embedder = Embedder(self.network, photos, runtime, readout=self.needs.readout, **options)
        if self._fixed is None or self._fixed.runtime != runtime:
            self._fixed = FixedNetwork(self.network, runtime)
        return FeatureCache(embedder, self._fixed)

    def answers(self, images: ImageLike, device: str = "auto", threshold: float | None = None) -> Answers:
        """Only one batch of `images` is decoded at a time."""
        photos = images if isinstance(images, Photos) else Photos(images)
        photos = photos.scaled(self.sample_range)
        embed = self.embedder(photos, Runtime.choose(device, self.precision))
        is_large = self.needs.readout in ("images", "tokens", "patches")
        floats = (
            3 * self.network.preprocessing.size**2
            if is_large
            else sum(self.network.widths(self.needs.readout))
        )
        parts = [[torch.empty(0, len(self.labels))], [torch.empty(0)], [torch.empty(0)]]
        for start in range(0, len(photos), step := max(1, _FLOATS_AT_ONCE // floats)):
            [features] = embed(torch.arange(start, min(len(photos), start + step)), [None])
            with torch.no_grad():
                for part, values in zip(parts, (*self.decide(features), self.pool(features)), strict=True):
                    part.append(values.cpu())
        probabilities, familiarity, vectors = map(torch.cat, parts)
        return Answers(photos, self.labels, probabilities, familiarity, vectors, embed.faults, threshold)

    def __getstate__(self) -> dict[str, Any]:
        """Less the packed weights and a head's closures, which cannot be pickled and are soon made again."""
        return {key: value for key, value in vars(self).items() if key not in ("_fixed", "decision")}

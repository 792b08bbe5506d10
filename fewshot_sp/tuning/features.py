"""The frozen image encoder's features, which every method shares."""

import functools

import torch
from torch import Tensor

from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.loader import Loader
from episodes.settings import Augmentation
from fewshot_sp.config import Config
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.features import Embed, Embedder, FeatureCache
from fewshot_sp.features.cache import FixedNetwork
from fewshot_sp.methods.learner import Learner, load_learner
from fewshot_sp.models import Readout
from fewshot_sp.models.downloads import load_once
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.runtime import Runtime


class Features:
    """Of some `images`, by the pretrained `model`. `augment` makes the views past the first."""

    def __init__(
        self, model: ModelSettings, images: ImageSet, augment: Augmentation, runtime: Runtime
    ) -> None:
        self.images, self.augment, self.runtime = images, augment, runtime
        self.learner: Learner
        self.learner, self._fixed = load_once(
            _frozen, model.backbone, model, runtime.device, runtime.precision
        )
        self._cache = functools.cache(self._new_cache)

    def __call__(self, indices: Tensor, view: int = 0) -> Tensor:
        """`indices` (n) → pooled features (n, width)."""
        return self.embed("pooled")(indices, [None], view)[0]

    def embed(self, readout: Readout) -> Embed:
        if readout != "pooled":
            return self._cache(readout)
        # The pooled feature leads the `layers` readout, so one pass serves every method.
        width = self.learner.network.width
        return lambda indices, prompts, view: self._cache("layers")(indices, prompts, view)[..., :width]

    @torch.no_grad()
    def augmented(self, indices: Tensor, seed: list[int]) -> Tensor:
        """As calling it, for fresh random views that are not kept."""
        loader = self._cache("layers").embedder.loader
        assert isinstance(loader, Loader)
        images = loader.random(indices, self.augment, seed)
        with self.runtime.autocast():
            return self.learner.network(images)

    def _new_cache(self, readout: Readout) -> FeatureCache:
        embedder = Embedder(self.learner.network, self.images, self.runtime, self.augment, readout=readout)
        return FeatureCache(embedder, self._fixed)


def _frozen(
    backbone: str, model: ModelSettings, device: torch.device, precision: str
) -> tuple[Learner, FixedNetwork]:
    learner = load_learner(find_weights(None), Config(model=model))
    if (blueprint := learner.network.backbone.blueprint) is None or not blueprint.outside_data:
        raise UserError(
            f"`fsp tune` needs a pretrained --backbone, and {backbone} starts from random weights."
        )
    return learner.to(device).requires_grad_(False), FixedNetwork(learner.network, Runtime(device, precision))

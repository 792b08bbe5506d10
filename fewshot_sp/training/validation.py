"""Accuracy on fixed episodes of the validation classes, by which the best epoch is chosen."""

from episodes.image_set import ImageSet
from episodes.sampler import sample_episodes
from fewshot_sp.config.schema import ValidationSettings
from fewshot_sp.features import Embed, Embedder, TrunkCache
from fewshot_sp.heads.base_statistics import BaseStatistics
from fewshot_sp.heads.scoring import FeatureTable
from fewshot_sp.methods.alignment import Embedded, align
from fewshot_sp.methods.learner import Learner
from fewshot_sp.models import Readout
from fewshot_sp.runtime import Runtime

_SEED = [0, 1]  # The same for every run, and unlike any of `fsp test --split val`.


class Validator:
    """Called, it scores the learner as it then is. `base` serves a head that needs base statistics."""

    def __init__(
        self,
        learner: Learner,
        images: ImageSet,
        base: Embedded,
        runtime: Runtime,
        settings: ValidationSettings,
        shots: int,
        frozen_trunk: bool,
    ) -> None:
        cap, queries = settings.images_per_class, settings.queries
        self.learner, self.base, self.runtime, self.frozen_trunk = learner, base, runtime, frozen_trunk
        self.images = images.capped(cap and max(cap, shots + queries))
        ways = min(settings.ways, len(images.classes))
        self.episodes = sample_episodes(self.images, ways, shots, queries, settings.episodes, _SEED)
        self.head = learner.named_head(settings.head)
        self.needs = learner.needs(self.head, views=1)
        self._embedders: dict[Readout, Embed] = {}

    def __call__(self) -> float:
        learner, episodes, needs = self.learner.eval(), self.episodes, self.needs
        base = self.statistics() if needs.base_statistics else None
        space = learner.space(needs, self.runtime.precision)._replace(base=base)
        text = learner.class_vectors(self.images.classes, needs)
        table = FeatureTable.of(
            self._embed(needs.readout), episodes.support, episodes.query, text, needs, space
        )
        return table.accuracies(episodes, self.head).mean().item()

    def statistics(self) -> BaseStatistics:
        return align(self.learner, self.base, (self.images, self._embed("pooled"))).to(self.runtime.device)

    def _embed(self, readout: Readout) -> Embed:
        if readout not in self._embedders:
            embedder = Embedder(self.learner.network, self.images, self.runtime, readout=readout)
            is_fixed = self.frozen_trunk and readout not in ("images", "layers")
            self._embedders[readout] = TrunkCache(embedder) if is_fixed else embedder
        return self._embedders[readout]

"""Accuracy on fixed episodes of the validation classes, by which the best epoch is chosen."""

from episodes.image_set import ImageSet
from episodes.sampler import sample_episodes
from fewshot_sp.evaluation.features import Embedder, TrunkCache
from fewshot_sp.evaluation.scoring import Embed, FeatureTable, accuracies
from fewshot_sp.heads.prototype import METRICS
from fewshot_sp.learner import Learner
from fewshot_sp.runtime import Runtime

_SEED = [0, 1]  # The same for every run, and unlike any of `fsp test --split val`.


class Validator:
    def __init__(
        self,
        learner: Learner,
        images: ImageSet,
        runtime: Runtime,
        shots: int,
        queries: int,
        frozen_trunk: bool,
    ) -> None:
        settings = learner.config.validation
        cap = settings.images_per_class
        self.learner = learner
        self.images = images.capped(cap and max(cap, shots + queries))
        ways = min(settings.ways, len(images.classes))
        self.episodes = sample_episodes(self.images, ways, shots, queries, settings.episodes, _SEED)
        embedder = Embedder(learner.network, self.images, runtime)
        self.embed: Embed = TrunkCache(embedder) if frozen_trunk else embedder

    def __call__(self) -> float:
        text = self.learner.class_vectors(self.images.classes)
        table = FeatureTable.of(self.embed, self.episodes, text)
        metric = METRICS[self.learner.config.metatrain.metric]
        logits = table.logits(self.episodes, lambda features: metric(features.support, features.query))
        return accuracies(logits, self.episodes).mean().item()

"""Accuracy on fixed episodes of the validation classes, by which the best epoch is chosen."""

import torch
from torch import Tensor

from episodes.image_set import ImageSet
from episodes.sampler import sample_episodes
from fewshot_sp.evaluation.features import Embedder, Prompts
from fewshot_sp.evaluation.scoring import accuracies, episode_logits
from fewshot_sp.heads import prototype
from fewshot_sp.learner import Learner
from fewshot_sp.runtime import Runtime

_SEED = [0, 1]  # The same for every run, and unlike any of `fsp test --split val`.


class Validator:
    def __init__(
        self, learner: Learner, images: ImageSet, runtime: Runtime, shots: int, frozen_trunk: bool
    ) -> None:
        settings = learner.config.validation
        cap = settings.images_per_class
        self.learner = learner
        self.images = images.capped(cap and max(cap, shots + settings.queries))
        ways = min(settings.ways, len(images.classes))
        self.episodes = sample_episodes(self.images, ways, shots, settings.queries, settings.episodes, _SEED)
        self.embedder = Embedder(learner.network, self.images, runtime)
        self.tokens = self.embedder.all_tokens(torch.arange(len(self.images))) if frozen_trunk else None

    def __call__(self) -> float:
        text = self.learner.class_vectors(self.images.classes)
        logits = episode_logits(self._embed, self.episodes, text, prototype)
        return accuracies(logits, self.episodes).mean().item()

    def _embed(self, indices: Tensor, prompts: Prompts, view: int) -> Tensor:
        if (tokens := self.tokens) is None:
            return self.embedder(indices, prompts, view)
        batches = (tokens[batch] for batch in indices.split(self.embedder.batch_size))
        return self.embedder.finish(batches, indices, prompts)

"""The methods that `fsp tune` compares. Each turns a seed's shots into a way to score features."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError
from episodes.loader import Loader
from fewshot_sp.config import Config
from fewshot_sp.config.resolution import updated
from fewshot_sp.features import Embedder, FeatureCache
from fewshot_sp.heads import Support
from fewshot_sp.heads.linear import Logistic
from fewshot_sp.models import Network
from fewshot_sp.runtime import Runtime
from fewshot_sp.text import TextRecipe
from fewshot_sp.text.encoders import TEMPLATES, encode_sentences, require_names
from fewshot_sp.text.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.text.knowledge.definitions import descriptions
from fewshot_sp.training import Trainer
from fewshot_sp.tuning.classifier import PromptClassifier
from fewshot_sp.tuning.objective import Features, PromptTuning
from fewshot_sp.tuning.task import Task

Score = Callable[[Tensor], Tensor]  # (images, width) → (images, classes)

ABLATIONS: dict[str, dict[str, object]] = {
    "kp": {"knowledge.pruning": "none"},
    "random-pruning": {"knowledge.pruning": "random"},
    "no-feature-loss": {"knowledge.feature_loss": 0},
}


@dataclass
class Methods:
    config: Config
    task: Task
    encoder: Network
    text_model: str
    runtime: Runtime

    def __post_init__(self) -> None:
        self.classes = self.task.images.classes
        self.embedder = Embedder(self.encoder, self.task.images, self.runtime, self.config.tune.augment)
        self.cache = FeatureCache(self.embedder)
        self.knowledge = KnowledgeBase(self.config.knowledge, self.text_model, self.config.seed)
        # CLIP's towers share a space and a temperature; any other pair needs a projection.
        blueprint, is_one_model = (
            self.encoder.backbone.blueprint,
            self.text_model == self.encoder.model.backbone,
        )
        self.clip_temperature = blueprint.temperature if blueprint and is_one_model else None

    def features(self, indices: Tensor, view: int = 0) -> Tensor:
        distinct, places = indices.unique(return_inverse=True)
        return self.cache(distinct, [None], view)[0][places]

    def zero_shot(self) -> Score:
        if self.clip_temperature is None:
            raise UserError(
                "zero-shot needs CLIP for both images and text: other pairs share no space untrained."
            )
        require_names(self.classes)
        vectors = F.normalize(torch.from_numpy(encode_sentences(self.text_model, self._sentences())))
        weights = F.normalize(vectors.unflatten(0, (len(self.classes), -1)).mean(dim=1)).to(
            self.runtime.device
        )
        return lambda features: features @ weights.T

    def linear_probe(self, seed: int) -> Score:
        classify = Logistic().fit(Support.of_equal_classes(self._support(seed)[None]))
        return lambda features: classify(features[None])[0]

    def prompts(self, seed: int, strength: float, max_steps: int | None) -> PromptClassifier:
        tune = self.config.tune
        config = updated(
            self.config, {"seed": seed, "knowledge.strength": strength} | ABLATIONS.get(tune.method, {})
        )
        epochs = tune.epochs or published_epochs(tune.shots, len(self.classes))
        form = "coop" if tune.method == "coop" else tune.form
        text = KnowledgeText.of(
            TextRecipe(config.text, config.knowledge, seed, epochs), self.classes, form, self.knowledge
        )
        text.base_classes = self.classes
        classifier = PromptClassifier(text, self.classes, self.clip_temperature or tune.temperature)
        classifier.to(self.runtime.device)

        if self.clip_temperature is None:
            classifier.add_projection(F.normalize(self._support(seed), dim=2).mean(dim=1), tune.ridge)
        indices = self.task.train(seed).flatten()
        objective = PromptTuning(
            classifier,
            self._training_features(indices, seed),
            self.embedder.labels[indices],
            tune,
            epochs,
            seed,
        )
        Trainer(objective, classifier, None, None).run(max_steps)
        return classifier.eval()

    def _sentences(self) -> list[str]:
        """Class by class, one for each template."""
        templates = [template] if (template := self.config.tune.template) else TEMPLATES
        defined = any("{definition}" in each for each in templates)
        meanings = descriptions(self.config.knowledge, self.classes) if defined else [""] * len(self.classes)
        return [
            each.name.join(part.replace("{definition}", meaning) for part in template.split("{}"))
            for each, meaning in zip(self.classes, meanings, strict=True)
            for template in templates
        ]

    @property
    def _views(self) -> range:
        return range(self.config.tune.views or 1)

    def _support(self, seed: int) -> Tensor:
        """(classes, shots × views, width)"""
        return torch.cat([self.features(self.task.train(seed), view) for view in self._views], dim=1)

    def _training_features(self, indices: Tensor, seed: int) -> Features:
        cached = torch.stack([self.features(indices, view) for view in self._views])

        def features(batch: Tensor, step: int | None) -> Tensor:
            if step is None:
                return cached[0, batch]
            if self.config.tune.views:
                return cached[
                    np.random.default_rng([seed, step]).integers(len(cached), size=len(batch)), batch
                ]
            assert isinstance(self.embedder.loader, Loader)
            images = self.embedder.loader.random(indices[batch], self.config.tune.augment, [seed, step])
            with torch.no_grad(), self.runtime.autocast():
                return self.encoder(images)

        return features


def published_epochs(shots: int, classes: int) -> int:
    """ImageNet, the one dataset of 1,000 classes, always gets 50."""
    return 50 if shots == 1 or classes >= 1000 else 100 if shots <= 4 else 200

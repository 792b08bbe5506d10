"""CoOp, CPKP and its ablations: a seed's shots in, tuned prompts out."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config.text import KnowledgeSettings, TextSettings, TuneSettings
from fewshot_sp.heads import Space
from fewshot_sp.text import TextRecipe
from fewshot_sp.text.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.training import Trainer
from fewshot_sp.tuning.classifier import PromptClassifier
from fewshot_sp.tuning.features import Features
from fewshot_sp.tuning.objective import BatchFeatures, PromptTuning
from fewshot_sp.tuning.task import Candidate, Task

ABLATIONS: dict[str, dict[str, object]] = {
    "kp": {"pruning": "none"},
    "random-pruning": {"pruning": "random"},
    "no-feature-loss": {"feature_loss": 0},
}


@dataclass
class Prompts:
    """`space` has no temperature where the two encoders share none, and a projection then joins them."""

    features: Features
    task: Task
    classes: Sequence[ImageClass]
    base: KnowledgeBase
    tune: TuneSettings
    space: Space
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if len(self.task.groups) > 1 and self.tune.form == "spe" and self.tune.method != "coop":
            raise UserError("SPE has no prompt for a new class. Use --form shr or --form inductive.")

    def candidate(self, seed: int, strength: float) -> Candidate:
        """Prompts trained on the seed's shots, at that λ."""
        changes = {"strength": strength} | ABLATIONS.get(self.tune.method, {})
        classifier = self.trained(seed, self.base.settings.model_copy(update=changes))

        text, pruning = classifier.eval().text, classifier.text.pruning

        @functools.cache  # The controls often keep the same types, and each pass encodes every class.
        def vectors(kept: tuple[bool, ...], start: int, stop: int) -> Tensor:
            with torch.no_grad(), text.keeping(pruning.kept.new_tensor(kept)):
                return text.encode(self.classes[start:stop])

        def logits(kept: Tensor, indices: Tensor, group: slice) -> Tensor:
            encoded = vectors(tuple(kept.tolist()), group.start, group.stop)
            return classifier.logits(self.features(indices), encoded)

        pruned = functools.partial(logits, pruning.kept)
        if self.tune.method == "coop":
            return Candidate(pruned, save=text.save)
        masks = {"unpruned": torch.ones_like(pruning.kept), "randomly_pruned": pruning.at_random()}
        controls = {name: functools.partial(logits, kept) for name, kept in masks.items()}
        return Candidate(pruned, {"strength": strength}, controls, text.save)

    def trained(self, seed: int, knowledge: KnowledgeSettings) -> PromptClassifier:
        tune, shots, device = self.tune, self.task.train(seed), self.features.runtime.device
        epochs = tune.epochs or published_epochs(tune.shots, len(self.classes))
        recipe = TextRecipe(TextSettings(encoder="cpkp"), knowledge, seed, epochs)
        splits = [self.classes[group] for group in self.task.groups]
        text = KnowledgeText.of(recipe, splits, "coop" if tune.method == "coop" else tune.form, self.base)
        classifier = PromptClassifier(text, self.space.temperature or tune.temperature, self.space.bias)
        classifier.to(device)

        indices, labels = self.task.within(shots.flatten(), self.task.base)
        views = torch.stack([self.features(indices, view) for view in range(tune.views or 1)])
        if self.space.temperature is None:
            centres = F.normalize(views, dim=2).unflatten(1, shots.shape).mean(dim=(0, 2))
            classifier.add_projection(centres, tune.ridge)
        batches = self._batch_features(indices, views, seed)
        objective = PromptTuning(classifier, batches, labels.to(device), tune, epochs, seed)
        Trainer(objective, classifier, None, None).run(self.max_steps)
        return classifier

    def _batch_features(self, indices: Tensor, views: Tensor, seed: int) -> BatchFeatures:
        def features(batch: Tensor, step: int | None) -> Tensor:
            if step is None:
                return views[0, batch]
            if self.tune.views is None:
                return self.features.augmented(indices[batch], [seed, step])
            return views[np.random.default_rng([seed, step]).integers(len(views), size=len(batch)), batch]

        return features


def published_epochs(shots: int, classes: int) -> int:
    """ImageNet, the one dataset of 1,000 classes, always gets 50."""
    return 50 if shots == 1 or classes >= 1000 else 100 if shots <= 4 else 200

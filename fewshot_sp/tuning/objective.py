"""Prompt tuning: cross-entropy over every class, with both encoders frozen."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import Optimizer

from fewshot_sp.config.text import TuneSettings
from fewshot_sp.config.training import TrainingSettings
from fewshot_sp.training import Objective, adamw
from fewshot_sp.tuning.classifier import PromptClassifier

# The features of training images, by their place in the training set. No step means the centre crop.
Features = Callable[[Tensor, int | None], Tensor]

_WARMUP_LR = 1e-5


class PromptTuning(Objective):
    def __init__(
        self,
        classifier: PromptClassifier,
        features: Features,
        labels: Tensor,
        tune: TuneSettings,
        epochs: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.classifier, self.features, self.labels, self.tune, self.seed = (
            classifier,
            features,
            labels,
            tune,
            seed,
        )
        self.settings = TrainingSettings(epochs=epochs, lr=tune.lr, schedule="cosine", keep="last")
        self.batch_size = min(tune.batch_size, len(labels))
        self.steps_per_epoch = len(labels) // self.batch_size

    def optimizers(self) -> list[Optimizer]:
        tune, projection = self.tune, self.classifier.projection
        groups = [(list(self.classifier.text.parameters()), tune.lr)]
        groups += [(list(projection.parameters()), tune.projection_lr)] if projection else []
        if tune.optimizer == "adamw":
            return [adamw(groups, tune.weight_decay)]
        listed = [{"params": parameters, "lr": lr} for parameters, lr in groups]
        return [torch.optim.SGD(listed, momentum=0.9, weight_decay=tune.weight_decay)]

    def rate_factor(self, step: int) -> float:
        return _WARMUP_LR / self.tune.lr if step < self.steps_per_epoch else super().rate_factor(step)

    def forward(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        batch = self._order([self.seed, epoch])[number * self.batch_size :][: self.batch_size]
        logits = self.classifier.train()(self.features(batch, step))
        return F.cross_entropy(logits, self.labels[batch]) + self.classifier.text.loss(step)

    @torch.no_grad()
    def end_epoch(self, epochs_left: int) -> None:
        half = self._order([self.seed])[: max(1, len(self.labels) // 2)]
        features, labels = self.features(half, None), self.labels[half]
        self.classifier.text.end_epoch(
            epochs_left, lambda: F.cross_entropy(self.classifier(features), labels).item()
        )

    def _order(self, seed: list[int]) -> Tensor:
        return torch.from_numpy(np.random.RandomState(seed).permutation(len(self.labels)))

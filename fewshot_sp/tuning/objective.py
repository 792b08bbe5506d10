"""Prompt tuning: cross-entropy over every class, with both encoders frozen."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import Optimizer

from fewshot_sp.config.text import TuneSettings
from fewshot_sp.config.training import TrainingSettings
from fewshot_sp.training import Objective
from fewshot_sp.tuning.classifier import PromptClassifier

# The features of training images, by their place in the training set. No step means the centre crop.
BatchFeatures = Callable[[Tensor, int | None], Tensor]

_WARMUP_LR = 1e-5


class PromptTuning(Objective):
    def __init__(
        self,
        classifier: PromptClassifier,
        features: BatchFeatures,
        labels: Tensor,
        tune: TuneSettings,
        epochs: int,
        seed: int,
    ) -> None:
        super().__init__()
        self.classifier, self.features, self.labels = classifier, features, labels
        self.tune, self.seed, self.classes = tune, seed, classifier.text.base_classes
        self.settings = TrainingSettings(epochs=epochs, lr=tune.lr, schedule="cosine", keep="last")
        self.batch_size = min(tune.batch_size, len(labels))
        self.steps_per_epoch = len(labels) // self.batch_size

    def optimizers(self) -> list[Optimizer]:
        tune, text, projection = self.tune, self.classifier.text, self.classifier.projection
        context_lr = tune.context_lr * text.transformer.token_spread if tune.context_lr else tune.lr
        others = [parameter for parameter in text.parameters() if parameter is not text.context]
        groups = [([text.context], context_lr), (others, tune.lr)]
        groups += [(list(projection.parameters()), tune.projection_lr)] if projection else []
        listed = [{"params": parameters, "lr": lr} for parameters, lr in groups]
        if tune.optimizer == "adamw":
            return [torch.optim.AdamW(listed, betas=tune.betas, weight_decay=tune.weight_decay, fused=True)]
        return [torch.optim.SGD(listed, momentum=0.9, weight_decay=tune.weight_decay)]

    def rate_factor(self, step: int) -> float:
        warming_up = self.tune.optimizer == "sgd" and step < self.steps_per_epoch
        return _WARMUP_LR / self.tune.lr if warming_up else super().rate_factor(step)

    def forward(self, step: int) -> Tensor:
        epoch, number = divmod(step, self.steps_per_epoch)
        batch = self._order([self.seed, epoch])[number * self.batch_size :][: self.batch_size]
        text, features, labels = self.classifier.train().text, self.features(batch, step), self.labels[batch]
        contexts = text.contexts(self.classes)
        contexts.retain_grad()
        encoded = text.encode_prompts(contexts, self.classes)

        def loss() -> Tensor:
            return F.cross_entropy(
                self.classifier.logits(features, text.blended(encoded, self.classes)), labels
            )

        def estimate() -> float:
            """This step's loss under another graph, to first order in the contexts and with no text model."""
            assert contexts.grad is not None
            return loss().item() + (contexts.grad * (text.contexts(self.classes) - contexts)).sum().item()

        self._estimate = estimate
        return loss() + text.loss(step)

    @torch.no_grad()
    def end_epoch(self, epochs_left: int) -> None:
        half = self._order([self.seed])[: max(1, len(self.labels) // 2)]
        features, labels = self.features(half, None), self.labels[half]

        def exact() -> float:
            return F.cross_entropy(self.classifier(features, self.classes), labels).item()

        self.classifier.text.end_epoch(epochs_left, exact if self.tune.probes == "exact" else self._estimate)

    def _order(self, seed: list[int]) -> Tensor:
        return torch.from_numpy(np.random.RandomState(seed).permutation(len(self.labels)))

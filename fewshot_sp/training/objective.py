"""What the training loop asks of a task."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from episodes.image_set import ImageSet
from fewshot_sp.config.training import TrainingSettings
from fewshot_sp.features import Embedder
from fewshot_sp.methods.alignment import Embedded
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runtime import Runtime
from fewshot_sp.team import Team

log = logging.getLogger(__name__)


class Objective(nn.Module, ABC):
    """A step's batch depends on the seed and the step's number alone, so training resumes exactly."""

    settings: TrainingSettings
    steps_per_epoch: int
    team = Team()

    def __init__(self) -> None:
        super().__init__()
        self.clock = torch.zeros(1, dtype=torch.int64)  # The step's number, on the device that draws batches.
        self._sought = 0

    def seek(self, step: int) -> None:
        """All that the host does for a replayed step. Repeated, it does nothing, so no graph records it."""
        if step != self._sought:
            self.clock.fill_(step)
            self._sought = step

    @property
    def is_replayable(self) -> bool:
        """Whether the loss depends on the step's number only through `seek`."""
        return False

    @abstractmethod
    def optimizers(self) -> list[Optimizer]: ...

    @abstractmethod
    def forward(self, step: int) -> Tensor:
        """The loss of this process's share of the step's batch."""

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

    def last_step(self, max_steps: int | None) -> int:
        return min(self.steps, max_steps or self.steps)

    def rate_factor(self, step: int) -> float:
        """The fraction of the full learning rate at a step."""
        warmup = int(self.settings.warmup * self.steps)
        if step < warmup:
            return (step + 1) / (warmup + 1)
        done = (step - warmup) / (self.steps - warmup)
        factors = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
        return factors[self.settings.schedule]

    def end_epoch(self, epochs_left: int) -> None:
        """Called before validation."""


class NetworkObjective(Objective):
    """Trains a learner's network on one set of images."""

    network_pass: Callable[..., Any]  # Tensors in and out, of fixed shapes, so that it can be compiled.
    images_per_step = 0  # That pass through the whole network.

    def __init__(self, learner: Learner, images: ImageSet, runtime: Runtime, seed: int) -> None:
        super().__init__()
        self.learner, self.images, self.runtime = learner, images, runtime
        self.team, self.seed = runtime.team, seed
        if runtime.device.type == "mps":
            learner.network.avoid_channels_last()

    @abstractmethod
    def loss(self) -> Tensor:
        """Of the step that `seek` last chose."""

    def forward(self, step: int) -> Tensor:
        self.seek(step)
        return self.loss()

    @property
    def is_replayable(self) -> bool:
        return self.team.size == 1

    def speed_up(self, wanted: bool | None = None, max_steps: int | None = None) -> None:
        """Compiles if that is `wanted`, and by default where enough work is to come."""
        pixels = self.last_step(max_steps) * self.images_per_step * self.learner.network.preprocessing.size**2
        if wanted or (wanted is None and self.runtime.compiling_pays(pixels // self.team.size)):
            log.info("Compiling the network, which makes the first steps slow.")
            self.network_pass = self.runtime.compiled(self.network_pass)

    def base_classes(self, per_class: int) -> Embedded:
        """Some of the training images, and what embeds them."""
        images = self.images.capped(per_class)
        return images, Embedder(self.learner.network, images, self.runtime)

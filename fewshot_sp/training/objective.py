"""What the training loop asks of a task."""

import math
from abc import ABC, abstractmethod

from torch import Tensor, nn
from torch.optim import Optimizer

from fewshot_sp.config import TrainingSettings


class Objective(nn.Module, ABC):
    """A step's batch depends on the seed and the step's number alone, so training resumes exactly."""

    settings: TrainingSettings
    steps_per_epoch: int

    @abstractmethod
    def optimizers(self) -> list[Optimizer]: ...

    @abstractmethod
    def loss(self, step: int) -> Tensor: ...

    @property
    def steps(self) -> int:
        return self.settings.epochs * self.steps_per_epoch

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

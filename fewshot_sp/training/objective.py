"""What the training loop asks of a task."""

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

    def end_epoch(self, epochs_left: int) -> None:
        """Called before validation."""

"""One step of training: the loss, its gradients, the schedule, the optimisers and the weight average."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from fewshot_sp.training.average import Average
from fewshot_sp.training.objective import Objective
from fewshot_sp.training.replay import Replay


class Step:
    """All that differs between steps comes from the objective's clock, so a GPU can replay one as a graph."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.optimizers = objective, objective.optimizers()
        self.average = Average(objective, objective.settings.average * objective.steps)
        factors = torch.tensor([objective.rate_factor(step) for step in range(objective.steps)])
        rates = torch.tensor([group["lr"] for group in self._groups()])
        self.schedule = torch.outer(factors.float(), rates).to(objective.clock.device)  # (steps, groups)
        self.replay = Replay(self.optimizers) if objective.clock.is_cuda and objective.is_replayable else None

    @cached_property
    def loss(self) -> Callable[[int], Tensor]:
        """Made at the first step, by when any checkpoint is loaded."""
        return self.objective.team.averaging(self.objective)

    def __call__(self, step: int) -> Tensor:
        """Takes that step, and returns its loss, which the next step may overwrite."""
        self.objective.seek(step)
        return self.replay(lambda: self.run(step)) if self.replay else self.run(step)

    def run(self, step: int) -> Tensor:
        """The work that is replayed, after `seek`."""
        clock = self.objective.clock
        for group, rate in zip(self._groups(), self.schedule[clock][0], strict=True):
            group["lr"] = rate
        loss = self.loss(step)
        loss.backward()
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        self.average.update(clock[0])
        return loss.detach()

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizers": [optimizer.state_dict() for optimizer in self.optimizers],
            "average": self.average.means,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for optimizer, own in zip(self.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(own)
        self.average.load(state.get("average", []))

    def _groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

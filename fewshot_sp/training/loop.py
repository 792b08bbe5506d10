"""The training loop: steps, validation, and checkpoints to resume from."""

import logging
import math
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from episodes.errors import UserError
from episodes.progress import progress
from fewshot_sp.runs import Stage
from fewshot_sp.runs.tensors import State, read_torch_file, snapshot
from fewshot_sp.training.checkpoints import Checkpoints, random_state, restore_random_state
from fewshot_sp.training.metrics import MetricsLog
from fewshot_sp.training.objective import Objective
from fewshot_sp.training.step import Step

log = logging.getLogger(__name__)


@dataclass
class Progress:
    step: int = 0
    epoch_loss: Any = 0.0  # Summed on the device, so that no step waits to read it.
    history: list[dict[str, float]] = field(default_factory=list)
    kept: State | None = None
    kept_step: int = 0
    kept_accuracy: float | None = None


class Trainer:
    """Trains an objective, and keeps the weights that its `model` had at the best or last epoch."""

    def __init__(
        self,
        objective: Objective,
        model: nn.Module,
        stage: Stage | None,
        validate: Callable[[], float] | None,
    ) -> None:
        self.objective, self.model, self.validate = objective, model, validate
        self.settings, self.steps, self.team = objective.settings, objective.steps, objective.team
        self.take_step = Step(objective)
        self.progress = Progress()
        self.checkpoints = Checkpoints(stage.checkpoint) if stage else None
        if stage and stage.checkpoint.is_file():
            self._resume(read_torch_file(stage.checkpoint))
        self.team.agree(
            self.progress.step, "The processes found different checkpoints. Share the run's folder."
        )
        self.metrics = MetricsLog(stage, self.progress.step)

    def run(self, max_steps: int | None = None) -> Progress:
        """Trains to the end, or until `max_steps` steps are done in all. The result has the weights."""
        last = self.objective.last_step(max_steps)
        bar = progress(range(self.progress.step, last), "Training", initial=self.progress.step, total=last)
        with _deferred_interrupts() as interrupted, bar, closing(self.metrics):
            for _ in bar:
                self.step()
                if ends_epoch := self.progress.step % self.objective.steps_per_epoch == 0:
                    bar.clear()
                    self._end_epoch()
                is_due = bool(
                    self.team.rank == 0 and self.checkpoints and self.checkpoints.are_due(ends_epoch)
                )
                must_stop, is_due = self.team.any(interrupted.is_set(), is_due)
                if must_stop or is_due or self.progress.step == last:
                    self._save()
                if must_stop:
                    raise KeyboardInterrupt
        if self.progress.step == self.steps:
            return self.progress
        # These weights compete for now, but not in the checkpoint: a resumed run must match an unbroken one.
        return self._with_best()[0]

    def step(self) -> None:
        self.progress.epoch_loss += self.take_step(self.progress.step)
        self.progress.step += 1

    def _end_epoch(self) -> None:
        epoch, epochs = self.progress.step // self.objective.steps_per_epoch, self.settings.epochs
        metrics: dict[str, float] = {"epoch": epoch, "step": self.progress.step}
        metrics["loss"] = self._finite_loss() / self.objective.steps_per_epoch
        self.progress.epoch_loss = 0.0
        self.team.copy_buffers(self.objective)
        self.objective.end_epoch(epochs - epoch)
        if (self.validate and epoch % self.settings.validate_every == 0) or epoch == epochs:
            self.progress, accuracy = self._with_best()
            metrics |= {} if accuracy is None else {"val_accuracy": accuracy}
        self.progress.history.append(metrics)
        self.team.on_rank_zero(lambda: self.metrics.add(self.progress.history, epochs))

    def _with_best(self) -> tuple[Progress, float | None]:
        """The progress, with the present weights if they are the ones to keep, and their accuracy."""
        state, best = self.progress, self.progress.kept_accuracy
        with self.take_step.average.in_place():
            self.team.copy_buffers(self.objective)
            accuracy = self.validate() if self.validate else None
            if self.settings.keep == "last" or best is None or accuracy is None or accuracy > best:
                state = replace(
                    state, kept=snapshot(self.model), kept_step=state.step, kept_accuracy=accuracy
                )
        return state, accuracy

    def _finite_loss(self) -> float:
        """The last step can ruin the weights, though its own loss was finite."""
        loss = self.team.mean(float(self.progress.epoch_loss))
        size = torch.nn.utils.get_total_norm(list(self.objective.parameters()), math.inf).item()
        if not math.isfinite(loss + size):
            raise UserError(
                f"The loss is no longer finite at step {self.progress.step}; any earlier checkpoint is kept. "
                "Lower the learning rate, or try --set precision=fp32."
            )
        return loss

    def _save(self) -> None:
        if checkpoints := self.checkpoints:
            content = {
                "progress": vars(self.progress) | {"epoch_loss": self._finite_loss()},
                "objective": self.objective.state_dict(),
                **self.take_step.state_dict(),
                "random": random_state(),
            }
            self.team.on_rank_zero(lambda: checkpoints.save(content))

    def _resume(self, checkpoint: dict[str, Any]) -> None:
        self.progress = Progress(**checkpoint["progress"])
        self.objective.load_state_dict(checkpoint["objective"])
        self.take_step.load_state_dict(checkpoint)
        restore_random_state(checkpoint.get("random", {}))
        log.info("Resuming at step %d of %d.", self.progress.step, self.steps)


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turns Ctrl-C and SIGTERM into an event, so that a step is never cut in half."""
    event = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, lambda *_: event.set()) for number in numbers}
    try:
        yield event
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

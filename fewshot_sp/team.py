"""The processes that torchrun started, working as one. Each runs the same code, and only the first writes."""

import contextvars
import datetime
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from episodes.errors import UserError
from fewshot_sp.config.environment import is_one_of_many

T = TypeVar("T")

_PATIENCE = datetime.timedelta(hours=3)  # One machine may still be packing ImageNet.


@dataclass(frozen=True)
class Team:
    """With one member, every method is the plain operation."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0

    @property
    def share(self) -> slice:
        """This member's part of a batch. Strided, so that it holds every class of an episode."""
        return slice(self.rank, None, self.size)

    def weight(self, batch: int) -> float:
        """Scales the mean loss of a share, so that the members' mean is the whole batch's."""
        if batch < self.size:
            raise UserError(f"A step has {batch} images to share among {self.size} processes. Start fewer.")
        return len(range(batch)[self.share]) * self.size / batch

    def on_rank_zero(self, action: Callable[[], T]) -> T:
        """The first member acts, and all get its result or its error."""
        if self.size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except (UserError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        if outcome[1]:
            raise outcome[1]
        return outcome[0]

    def agree(self, value: object, problem: str) -> None:
        """Waits for every member, and fails unless all have the same value."""
        if any(self.any(value != self.on_rank_zero(lambda: value))):
            raise UserError(problem)

    def any(self, *flags: bool) -> list[bool]:
        return [total > 0 for total in self._sums(*flags)]

    def mean(self, value: float) -> float:
        return self._sums(value)[0] / self.size

    def spread(self, compute: Callable[[Tensor], Tensor], indices: Tensor, dim: int = 0) -> Tensor:
        """`compute(indices)`, which has one entry along `dim` for each index, with the work divided."""
        if self.size == 1:
            return compute(indices)
        count = -(-len(indices) // self.size)
        places = torch.arange(self.rank * count, (self.rank + 1) * count).clamp(max=len(indices) - 1)
        mine = compute(indices[places]).contiguous()
        parts = [torch.empty_like(mine) for _ in range(self.size)]
        dist.all_gather(parts, mine)
        return torch.cat(parts, dim).narrow(dim, 0, len(indices))

    def averaging(self, module: nn.Module) -> nn.Module:
        """The module, with its gradients averaged over the members."""
        if self.size == 1:
            return module
        # A 1 × 1 kernel has one layout in memory, but two ways to write its strides.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        return DistributedDataParallel(module, static_graph=True)

    def copy_buffers(self, module: nn.Module) -> None:
        """Each member's BatchNorm sees other images, and all must score the first one's model."""
        if self.size > 1:
            for buffer in module.buffers():
                dist.broadcast(buffer, 0)

    def _sums(self, *values: float) -> list[float]:
        if self.size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)  # On the host, so that no step waits for a GPU.
        dist.all_reduce(sums)
        return sums.tolist()


_current: contextvars.ContextVar[Team | None] = contextvars.ContextVar("team", default=None)


def current_team() -> Team:
    return _current.get() or Team()


@contextmanager
def teamwork() -> Iterator[Team]:
    """Within this, training and testing are shared among torchrun's processes, which must all call them."""
    if not is_one_of_many():
        yield Team()
        return
    team = Team(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))
    has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo", timeout=_PATIENCE)
    token = _current.set(team)
    try:
        yield team
    finally:
        _current.reset(token)
        if not (has_nccl and sys.exception()):  # NCCL would wait for members that know nothing of an error.
            dist.destroy_process_group()

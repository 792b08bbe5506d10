"""A running average of the weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


class Average:
    """Of what training changes in a `module`, over about `span` steps. With a span of 0 it does nothing."""

    def __init__(self, module: nn.Module, span: float) -> None:
        self.span, self.live = max(span, 1), []
        if span:
            norms = (layer for layer in module.modules() if getattr(layer, "track_running_stats", False))
            self.live = [weight.detach() for weight in module.parameters() if weight.requires_grad]
            self.live += [norm.get_buffer(name) for norm in norms for name in ("running_mean", "running_var")]
        self.means = [weight.clone() for weight in self.live]

    def update(self, step: Tensor) -> None:
        """Until `span` steps are done it is their plain mean, so that the starting weights leave no trace."""
        if self.live:
            moves = torch._foreach_sub(self.live, self.means)
            torch._foreach_mul_(moves, 1 / (step + 1).float().clamp(max=self.span))
            torch._foreach_add_(self.means, moves)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """Within this, the module has the averaged weights."""
        own = [weight.clone() for weight in self.live]
        _copy(self.live, self.means)
        try:
            yield
        finally:
            _copy(self.live, own)

    def load(self, means: list[Tensor]) -> None:
        _copy(self.means, means)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    for target, source in zip(targets, sources, strict=True):
        target.copy_(source)

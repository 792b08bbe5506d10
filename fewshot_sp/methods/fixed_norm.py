"""BatchNorm for an inner loop. MAML's own takes statistics from the queries, which then inform each other."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode


class FixedNorm(TorchFunctionMode):
    """Within it, each BatchNorm layer keeps one mean and variance: its running ones, or those it measured."""

    def __init__(self) -> None:
        super().__init__()
        self.moments: dict[Tensor, tuple[Tensor, Tensor]] = {}  # By the layer's running mean.
        self.real: Tensor | None = None

    def measure(self, real: Tensor) -> None:
        """The first batch, of which `real` (images) count, sets the moments and moves the running ones."""
        self.real = real[:, None]

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._norm if function is F.batch_norm else function)(*args, **(kwargs or {}))

    def _norm(
        self, maps: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, **options: Any
    ) -> Tensor:
        if self.real is not None and mean not in self.moments:
            first, second = (
                (self.real * power.mean(dim=(2, 3))).sum(dim=0) / self.real.sum()
                for power in (maps, maps * maps)
            )
            self.moments[mean] = first, (second - first.square()).clamp(min=0)
            for running, measured in zip((mean, variance), self.moments[mean], strict=True):
                running.lerp_(measured.detach(), options["momentum"])
        mean, variance = self.moments.get(mean, (mean, variance))
        scale = weight * (variance + options["eps"]).rsqrt()
        return torch.addcmul((bias - mean * scale)[:, None, None], maps, scale[:, None, None])

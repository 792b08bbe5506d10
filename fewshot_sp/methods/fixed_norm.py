"""BatchNorm for an inner loop. MAML's own takes statistics from the queries, which then inform each other."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.overrides import TorchFunctionMode

Weights = dict[str, Tensor]


class FixedNorm(TorchFunctionMode):
    """Runs `body`. Each BatchNorm keeps one mean and variance: its running ones, or those it measured."""

    def __init__(self, body: nn.Module) -> None:
        super().__init__()
        self.body, self.pairs = body, list(_normalised_convolutions(body))
        self.moments: dict[Tensor, tuple[Tensor, Tensor]] = {}  # By the layer's running mean.
        self.folded: set[Tensor] = set()
        self.real: Tensor | None = None

    def measure(self, weights: Weights, inputs: Tensor, real: Tensor) -> Tensor:
        """As `run`. The inputs that are `real` set the moments, and move the running ones."""
        self.real = real[:, None]
        with self:
            return functional_call(self.body, weights, inputs, tie_weights=False)

    def run(self, weights: Weights, inputs: Tensor) -> Tensor:
        """A norm is folded into the kernel before it, which is far smaller than the maps."""
        weights = dict(weights)
        for conv, name, norm in self.pairs:
            if f"{conv}.weight" in weights:
                affine = weights[f"{name}.weight"], weights[f"{name}.bias"]
                scale, shift = self._line(norm.running_mean, norm.running_var, *affine, norm.eps)
                weights[f"{conv}.weight"] = weights[f"{conv}.weight"] * scale[:, None, None, None]
                weights[f"{conv}.bias"] = shift
                self.folded.add(norm.running_mean)
        with self:
            return functional_call(self.body, weights, inputs, tie_weights=False)

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (self._norm if function is F.batch_norm else function)(*args, **(kwargs or {}))

    def _norm(
        self, maps: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, **options: Any
    ) -> Tensor:
        if mean in self.folded:
            return maps
        if self.real is not None and mean not in self.moments:
            exact = maps.to(mean.dtype)
            first, second = (
                (self.real * power.mean(dim=(2, 3))).sum(dim=0) / self.real.sum()
                for power in (exact, exact * exact)
            )
            self.moments[mean] = first, (second - first.square()).clamp(min=0)
            for running, measured in zip((mean, variance), self.moments[mean], strict=True):
                running.lerp_(measured.detach(), options["momentum"])
        scale, shift = self._line(mean, variance, weight, bias, options["eps"])
        return torch.addcmul(shift[:, None, None], maps, scale[:, None, None])

    def _line(
        self, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor, epsilon: float
    ) -> tuple[Tensor, Tensor]:
        """The scale and shift that a norm comes to."""
        mean, variance = self.moments.get(mean, (mean, variance))
        scale = weight * (variance + epsilon).rsqrt()
        return scale, bias - mean * scale


def _normalised_convolutions(body: nn.Module) -> Iterator[tuple[str, str, Any]]:
    """The name of each plain convolution that feeds only a BatchNorm, and that norm's name and module."""
    for prefix, module in body.named_modules():
        if type(module) is nn.Sequential:
            for (first, conv), (second, norm) in itertools.pairwise(module.named_children()):
                if type(conv) is nn.Conv2d and conv.bias is None and type(norm) is nn.BatchNorm2d:
                    yield f"{prefix}.{first}", f"{prefix}.{second}", norm

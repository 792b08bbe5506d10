"""Optimisers."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Jordan et al. 2024


def adamw(groups: Iterable[tuple[Iterable[nn.Parameter], float]], weight_decay: float) -> torch.optim.AdamW:
    """From groups of parameters, each with its learning rate."""
    listed = [{"params": list(parameters), "lr": lr} for parameters, lr in groups]
    return torch.optim.AdamW(
        [group for group in listed if group["params"]], weight_decay=weight_decay, fused=True
    )


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum. torch's and timm's work only in bf16, which many CPUs emulate very slowly."""

    def __init__(
        self, parameters: list[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            # Matrices of one shape go together, since a GPU's time here is in launching kernels.
            alike = defaultdict(list)
            for weight in group["params"]:
                alike[weight.shape].append(weight)
            for weights in alike.values():
                self._update(weights, group["lr"], group["weight_decay"], group["momentum"])

    def _update(self, weights: list[Any], lr: Tensor | float, weight_decay: float, momentum: float) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["velocity"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        velocities = [self.state[weight]["velocity"] for weight in weights]
        torch._foreach_lerp_(velocities, gradients, 1 - momentum)
        ahead = torch.stack(torch._foreach_lerp(gradients, velocities, momentum))
        matrices = ahead.flatten(2)
        updates = _orthogonalised(matrices.to(self.dtype)).float()
        tallness = max(1, matrices.shape[1] / matrices.shape[2])
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        torch._foreach_sub_(weights, (updates * (lr * tallness**0.5)).reshape(ahead.shape).unbind())


def _orthogonalised(matrices: Tensor) -> Tensor:
    """(batch, rows, columns), with each singular value brought near 1 by five Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT.contiguous()).mT
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(
            gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear
        )
    return matrices

"""Optimisers."""

from collections.abc import Iterable
from typing import Any

import torch
from timm.optim.muon import zeropower_via_newtonschulz
from torch import nn

_NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)]  # Jordan et al. 2024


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
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["velocity"] = torch.zeros_like(weight)
                state["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                ahead = weight.grad.lerp(state["velocity"], group["momentum"]).flatten(1)
                update = zeropower_via_newtonschulz(ahead, 5, _NEWTON_SCHULZ, dtype=self.dtype)
                tallness = max(1, ahead.shape[0] / ahead.shape[1])
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * tallness**0.5)

"""A copy of a fixed module that runs faster on a CPU with bf16 instructions."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from fewshot_sp.runtime import Runtime

Module = TypeVar("Module", bound=nn.Module)

_SMALLEST = 2**16  # Weights in a matrix that is worth packing.
_USUAL_ROWS = 1024  # oneDNN chooses its layout for about this many.


class _PackedLinear(nn.Module):
    """Its matrix is cast and laid out once, which autocast and oneDNN would do for every batch."""

    def __init__(self, linear: Any, gelu: str | None = None) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().bfloat16(), _USUAL_ROWS)
        self.bias = None if linear.bias is None else linear.bias.detach().bfloat16()
        self.fused: tuple[str, list, str] = ("gelu", [], gelu) if gelu else ("none", [], "")

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.bfloat16(), self.weight, self.bias, *self.fused)


def for_inference(module: Module, runtime: Runtime) -> Module:
    """To be run under the runtime's autocast, without gradients. It shares the other weights."""
    if not runtime.has_bf16_cpu:
        return module
    from timm.layers import GELU, GELUTanh, Mlp  # It takes a second, which our own backbones are spared.

    gelus: dict[type, str] = {GELU: "none", GELUTanh: "tanh"}
    replaced: dict[int, Any] = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    for layer in module.modules():
        if type(layer) is Mlp and type(layer.fc1) is nn.Linear and (gelu := gelus.get(type(layer.act))):
            replaced |= {id(layer.fc1): _PackedLinear(layer.fc1, gelu), id(layer.act): nn.Identity()}
        elif type(layer) is nn.Linear and layer.weight.numel() >= _SMALLEST and id(layer) not in replaced:
            replaced[id(layer)] = _PackedLinear(layer)
    return copy.deepcopy(module, replaced)

"""What a piece of work asks of its device, which tells whether it could be replayed."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_WITH_THE_HOST = (aten.lift_fresh, aten._linalg_check_errors)
_NEEDS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Trace(TorchDispatchMode):
    """Within it, each operation is listed with its tensors' shapes and its other arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[tuple[Any, ...]] = []
        self.host_work: list[str] = []  # Those that read from the device, or take a tensor from the host.

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function.namespace == "aten":
            inputs = tree_leaves((args, kwargs))
            self.operations.append((function, *(getattr(value, "shape", value) for value in inputs)))
            if _involves_host(function, args, result):
                self.host_work.append(str(function))
        return result

    def obstacle(self, earlier: "Trace") -> str | None:
        """Why work that gave this trace and an `earlier` one cannot be replayed, if it cannot."""
        if self.host_work:
            return f"{self.host_work[0]} needs the host"
        return None if self.operations == earlier.operations else "its operations differ from step to step"


def _involves_host(function: Any, args: Any, result: Any) -> bool:
    kind = function.overloadpacket
    if kind in _INDEXING:  # A mask has to be counted first.
        indices = [index for index in args[1] if isinstance(index, Tensor)]
        return any(index.dtype == torch.bool or index.device != args[0].device for index in indices)
    if kind is aten._to_copy:
        return args[0].device != result.device
    if kind is aten.copy_:
        return args[0].device != args[1].device
    return kind in _WITH_THE_HOST or bool(_NEEDS_VALUES.intersection(function.tags))

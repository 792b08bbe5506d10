"""The device and the precision that work runs with."""

import ctypes
import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

import torch

from episodes.errors import UserError, first_line
from fewshot_sp.team import Team, current_team

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.
_PIXELS_WORTH_COMPILING = 2 * 10**10  # 3,000 steps of 128 images at 224 px.


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str
    team: Team = field(default_factory=Team)

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Runtime":
        team = current_team()
        chosen = _device(device, team)
        if chosen.type == "cpu":
            _keep_freed_memory()
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen.index or 0)
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        return cls(chosen, precision, team)

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}" + f", {self.team.size} processes" * (self.team.size > 1)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    @property
    def has_bf16_cpu(self) -> bool:
        return self.device.type == "cpu" and self.precision == "bf16" and _has_bf16(self.device)

    def batch_size(self, image_size: int) -> int:
        """For inference: small enough to stay in a CPU's cache, large enough to fill a GPU."""
        pixels = 8 * 224**2 if self.device.type == "cpu" else 256 * 224**2
        return max(1, min(pixels // image_size**2, 128 if self.device.type == "cpu" else 4096))

    def compiling_pays(self, pixels: int) -> bool:
        """For training on that many. A replayed step has only the fusing of its kernels to gain."""
        return self.device.type == "cuda" and pixels >= _PIXELS_WORTH_COMPILING and bool(find_spec("triton"))

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """For inputs of one shape."""
        fast = torch.compile(function, dynamic=False)

        def call(*inputs: Any) -> Any:
            try:
                return fast(*inputs)
            except torch._dynamo.exc.TorchDynamoException as error:
                raise UserError(f"Compiling failed: {first_line(error)}\nAdd --set compile=false.") from None

        return call


def _device(name: str, team: Team) -> torch.device:
    if name == "auto":
        has_mps = torch.backends.mps.is_available() and team.size == 1
        name = "cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu"
    if team.size > 1 and name != "cpu":
        if name != "cuda":
            raise UserError("Under torchrun, --device is cpu or cuda. CUDA_VISIBLE_DEVICES picks the GPUs.")
        name = f"cuda:{team.local_rank}"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(f'Cannot use the device "{name}": {first_line(error)} Try --device cpu.') from None
    return torch.device(name)


def _has_bf16(device: torch.device) -> bool:
    """Emulated bf16 is many times slower than fp32, so only instructions count."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and the next one then faults in page by page."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)

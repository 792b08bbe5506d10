"""The device and the precision that work runs with."""

import ctypes
import platform
from dataclasses import dataclass

import torch

from episodes.errors import UserError, first_line

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # From glibc's malloc.h.


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Runtime":
        chosen = _device(device)
        if chosen.type == "cpu":
            _keep_freed_memory()
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen.index or 0)
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def batch_size(self, image_size: int) -> int:
        """For inference: small enough to stay in a CPU's cache, large enough to fill a GPU."""
        pixels = 8 * 224**2 if self.device.type == "cpu" else 256 * 224**2
        return max(1, min(pixels // image_size**2, 128 if self.device.type == "cpu" else 4096))


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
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

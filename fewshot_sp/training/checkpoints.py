"""What a stopped run resumes from, and when that is worth writing."""

import io
import time
from pathlib import Path
from typing import Any

import torch

from episodes.files import replacing

_SECONDS_APART = 120  # Within an epoch.
_WORK_PER_SAVE = 25  # So saving takes at most 4% of the time, however short the epochs.


class Checkpoints:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved_at, self._cost = time.monotonic(), 0.0

    def are_due(self, ends_epoch: bool) -> bool:
        wait = max(_WORK_PER_SAVE * self._cost, 0 if ends_epoch else _SECONDS_APART)
        return time.monotonic() - self._saved_at >= wait

    def save(self, content: dict[str, Any]) -> None:
        start = time.monotonic()
        torch.save(content, buffer := io.BytesIO())  # Writing it ourselves makes a full disk an OSError.
        with replacing(self.path) as temporary:
            temporary.write_bytes(buffer.getbuffer())
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - start


def random_state() -> dict[str, Any]:
    """Batches come from the seed and the step alone, but some pretrained backbones drop paths at random."""
    on_gpu = {"cuda": torch.cuda.get_rng_state()} if torch.cuda.is_initialized() else {}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def restore_random_state(state: dict[str, Any]) -> None:
    if "cpu" in state:
        torch.set_rng_state(state["cpu"])
    if "cuda" in state and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(state["cuda"])

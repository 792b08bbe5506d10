"""Runs that froze the same trunk need its output only once, as long as one process handles them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from torch import Tensor

_MOST_BYTES = 2**31


class TrunkOutputs:
    """Batches of tokens, by a key that covers all that they depend on. The oldest make room."""

    def __init__(self) -> None:
        self._batches: dict[str, Tensor] = {}
        self._bytes = 0

    def get(self, key: str, compute: Callable[[], Tensor]) -> Tensor:
        if (tokens := self._batches.get(key)) is None:
            tokens = self._batches[key] = compute()
            self._bytes += tokens.nbytes
            while self._bytes > _MOST_BYTES:
                self._bytes -= self._batches.pop(next(iter(self._batches))).nbytes
        return tokens.clone()  # A tail may work in place.


shared_outputs: ContextVar[TrunkOutputs | None] = ContextVar("shared_outputs", default=None)


@contextmanager
def shared_trunks() -> Iterator[None]:
    """Within it, trainings and tests keep up to 2 GiB of their trunks' output for each other."""
    token = shared_outputs.set(shared_outputs.get() or TrunkOutputs())
    try:
        yield
    finally:
        shared_outputs.reset(token)

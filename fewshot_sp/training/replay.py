"""A training step, captured once as a CUDA graph and then replayed."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.optim import Optimizer

from episodes.errors import first_line
from fewshot_sp.training.trace import Trace

log = logging.getLogger(__name__)

_TRACED = (1, 2)  # The first step is unlike the rest, since it makes the optimisers' state.
_CAPTURED = 5  # By then, libraries and any compiled code have set themselves up.


class Replay:
    """Each call does the work exactly once: eagerly at first, and for good if it cannot be captured.

    A graph repeats whatever the host decided during its capture. Two steps are therefore traced first, and
    work that needs the host, as a user's own method may, is never captured.
    """

    def __init__(self, optimizers: list[Optimizer]) -> None:
        self.optimizers, self.calls, self.is_eager = optimizers, 0, False
        self.stream = torch.cuda.Stream()  # Capture needs one of its own, and the same for its warm-up.
        self.traces: list[Trace] = []
        self.captured: tuple[torch.cuda.CUDAGraph, Tensor] | None = None

    def __call__(self, work: Callable[[], Tensor]) -> Tensor:
        call, self.calls = self.calls, self.calls + 1
        if call == _CAPTURED and not self.is_eager:
            self._capture(work)
        if self.captured:
            graph, result = self.captured
            graph.replay()
            return result
        if self.is_eager:
            return work()
        with self._on_own_stream():
            return self._traced(work) if call in _TRACED else work()

    def _traced(self, work: Callable[[], Tensor]) -> Tensor:
        with torch.compiler.set_stance("force_eager"), Trace() as trace:
            result = work()
        if self.traces and (obstacle := trace.obstacle(self.traces[0])):
            log.info("The step is not replayed as a CUDA graph, because %s.", obstacle)
            self.is_eager = True
        self.traces.append(trace)
        return result

    def _capture(self, work: Callable[[], Tensor]) -> None:
        """Capturing runs no kernel, so a failure leaves the weights as they were."""
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        random_state, graph = generator.clone_state(), torch.cuda.CUDAGraph()
        try:
            with self._on_own_stream(), self._capturable(), torch.cuda.graph(graph, stream=self.stream):
                result = work()
            self.captured = graph, result
        except Exception as error:
            log.warning(
                "The step could not be captured as a CUDA graph, so it is slower: %s", first_line(error)
            )
            self.is_eager = True
            generator.graphsafe_set_state(random_state)  # The old one may think that it is still captured.
            for optimizer in self.optimizers:
                optimizer.zero_grad()

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            yield
        torch.cuda.current_stream().wait_stream(self.stream)

    @contextmanager
    def _capturable(self) -> Iterator[None]:
        """Fused AdamW always is, but refuses unless it is told so, and warns if it is told so in vain."""
        groups = [group for one in self.optimizers for group in one.param_groups if group.get("fused")]
        for group in groups:
            group["capturable"] = True
        try:
            yield
        finally:
            for group in groups:
                group["capturable"] = False

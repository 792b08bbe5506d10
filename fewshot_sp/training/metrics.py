"""Each epoch's metrics, as JSON Lines, TensorBoard events and a line of the log."""

import json
import logging

from torch.utils.tensorboard import SummaryWriter

from episodes.files import write_text
from fewshot_sp.runs import Stage

log = logging.getLogger(__name__)


class MetricsLog:
    def __init__(self, stage: Stage | None, resumed_at: int) -> None:
        self.stage, self.resumed_at = stage, resumed_at
        self.writer: SummaryWriter | None = None

    def add(self, history: list[dict[str, float]], epochs: int) -> None:
        """Records the last entry of `history`. Epochs that are trained again after a kill appear once."""
        if self.stage is None:
            return
        metrics = history[-1]
        write_text(self.stage.metrics, "".join(json.dumps(epoch) + "\n" for epoch in history))
        self.writer = self.writer or SummaryWriter(
            self.stage.path / "tensorboard", purge_step=self.resumed_at + 1
        )
        for name in metrics.keys() - {"epoch", "step"}:
            self.writer.add_scalar(name, metrics[name], metrics["step"])
        self.writer.flush()
        validation = f", validation {metrics['val_accuracy']:.2f}%" if "val_accuracy" in metrics else ""
        log.info("Epoch %d/%d: loss %.3f%s", metrics["epoch"], epochs, metrics["loss"], validation)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

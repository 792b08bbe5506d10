"""Each epoch's metrics, as JSON Lines, TensorBoard events and a line of the log."""

import json
import logging
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from fewshot_sp.runs import METRICS_FILE, write_text

log = logging.getLogger(__name__)


class MetricsLog:
    def __init__(self, folder: Path | None, resumed_at: int) -> None:
        self.folder, self.resumed_at = folder, resumed_at
        self.writer: SummaryWriter | None = None

    def add(self, history: list[dict[str, float]], epochs: int) -> None:
        """Records the last entry of `history`. Epochs that are trained again after a kill appear once."""
        if self.folder is None:
            return
        metrics = history[-1]
        write_text(self.folder / METRICS_FILE, "".join(json.dumps(each) + "\n" for each in history))
        self.writer = self.writer or SummaryWriter(
            self.folder / "tensorboard", purge_step=self.resumed_at + 1
        )
        for name in metrics.keys() - {"epoch", "step"}:
            self.writer.add_scalar(name, metrics[name], metrics["step"])
        self.writer.flush()
        validation = f", validation {metrics['val_accuracy']:.2f}%" if "val_accuracy" in metrics else ""
        log.info("Epoch %d/%d: loss %.3f%s", metrics["epoch"], epochs, metrics["loss"], validation)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

"""Each epoch's metrics, as JSON Lines, TensorBoard events and a line of the log."""

import json
import logging
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from fewshot_sp.runs import write_text

log = logging.getLogger(__name__)


class MetricsLog:
    def __init__(self) -> None:
        self.writer: SummaryWriter | None = None

    def add(self, folder: Path, history: list[dict[str, float]], epochs: int) -> None:
        """Records the last entry of `history`. The file is written whole, so resuming repeats no line."""
        metrics = history[-1]
        write_text(folder / "metrics.jsonl", "".join(json.dumps(each) + "\n" for each in history))
        self.writer = self.writer or SummaryWriter(folder / "tensorboard")
        for name in metrics.keys() - {"epoch", "step"}:
            self.writer.add_scalar(name, metrics[name], metrics["step"])
        self.writer.flush()
        validation = f", validation {metrics['val_accuracy']:.2f}%" if "val_accuracy" in metrics else ""
        log.info("Epoch %d/%d: loss %.3f%s", metrics["epoch"], epochs, metrics["loss"], validation)

    def close(self) -> None:
        if self.writer:
            self.writer.close()

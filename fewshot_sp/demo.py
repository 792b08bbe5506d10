"""`fsp demo`: all three stages on synthetic images, with both controls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewshot_sp.evaluation import evaluate
from fewshot_sp.training import metatrain, pretrain


def demo(
    run: str | Path = "runs/demo",
    *,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """The test result for each of true, no and shuffled names."""
    for stage in (pretrain, metatrain):
        stage(run, config="shapes", settings=settings, device=device, overwrite=overwrite)
    return {
        names: evaluate(run, settings={"test.names": names}, device=device)
        for names in ("true", "none", "shuffled")
    }

"""`fsp demo`: all three stages on synthetic images, with both controls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewshot_sp.config.files import flatten
from fewshot_sp.config.resolution import allowed_plugins
from fewshot_sp.evaluation import evaluate
from fewshot_sp.runs import Run, find_stages
from fewshot_sp.training import metatrain, pretrain

DEMO_RUN = "runs/demo"


def demo(
    run: str | Path = DEMO_RUN,
    *,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """The test result for each of true, no and shuffled names. The arguments are `pretrain`'s."""
    for stage in (pretrain, metatrain):
        stage(run, config="shapes", settings=settings, device=device, overwrite=overwrite)
    allowed = {"allow": list(allowed_plugins(flatten(settings or {})))}
    return {
        names: evaluate(run, settings=allowed | {"test.names": names}, device=device)
        for names in ("true", "none", "shuffled")
    }


def run_or_demo(run: str | Path | None = None) -> Path:
    """That run, or else the demo's, which is trained if need be."""
    if run:
        find_stages(run)[-1].require_weights()
    elif not Run(DEMO_RUN).metatrain.finished:
        demo()
    return Path(run or DEMO_RUN).expanduser()


def with_knowledge(run: Path) -> Path:
    """That run if its text is CPKP's, or else one beside it that is meta-trained with CPKP."""
    if find_stages(run)[-1].config().text.encoder == "cpkp":
        return run
    other = run.resolve().with_name(f"{run.resolve().name}-cpkp")
    metatrain(other, init=run, settings={"text.encoder": "cpkp"})
    return other

"""Where a stage starts from: its config and its first weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from episodes.dataset import Dataset
from episodes.errors import UserError
from fewshot_sp.config import BUILT_IN_BACKBONES, Config
from fewshot_sp.config_files import flatten
from fewshot_sp.learner import Learner, new_text
from fewshot_sp.recipes import resolve_config, updated
from fewshot_sp.runs import Run, Stage, find_stage

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    config: Config
    weights: Stage | Path | None  # An earlier stage, an authors' checkpoint, or nothing.
    init: str | None  # What the user named, if those weights are not the run's own.
    benchmark: str | None  # The one that a checkpoint is taken to be trained on.

    @classmethod
    def find(
        cls,
        run: Run,
        stage: Stage,
        config: str | Path | None,
        settings: Mapping[str, Any],
        init: str | Path | None,
        dataset: Dataset | None,
    ) -> "Start":
        init = init or (stage.record().init if stage.started else None)
        weights = _weights(run, stage, init)
        earlier = weights.config() if isinstance(weights, Stage) else None
        recorded = stage.config() if stage.started else earlier
        given = flatten(settings)
        if dataset:  # It comes from Python, so no setting may point at other data.
            given = dict.fromkeys(["data.dataset", "data.path", "data.classes"]) | given
            config = config or (None if recorded or "model.backbone" in given else "photos")
        resolved = resolve_config(config, given, recorded)
        if recorded and not (config or weights or dataset) and resolved.data.dataset != recorded.data.dataset:
            resolved = resolve_config(None, given)  # Other data has a recipe of its own.
        if earlier and resolved.model != earlier.model:
            if any(key.startswith("model.") for key in given):
                raise UserError(
                    f"The starting weights are for {earlier.model}, so the model cannot change. "
                    "Use a new --run."
                )
            resolved = updated(resolved, flatten({"model": earlier.model.model_dump()}) | given)
        if resolved.text.encoder == "none" and resolved.metatrain.tune in ("prompt", "support-tail"):
            resolved = updated(resolved, {"metatrain.tune": "tail"})  # There is no prompted path to tune.
        needs_weights = resolved.model.backbone in BUILT_IN_BACKBONES and not resolved.metatrain.from_scratch
        if stage == run.metatrain and needs_weights and not weights:
            raise UserError(
                f"{run.path} holds no trained model. Run `fsp pretrain` first, or name --init RUN or a "
                "pretrained --backbone."
            )
        benchmark = (resolve_config(config) if config else resolved).data.dataset
        return cls(resolved, weights, str(Path(init).expanduser().resolve()) if init else None, benchmark)

    def learner(self, config: Config, dataset: Dataset, with_text: bool) -> Learner:
        source = None
        if isinstance(self.weights, Stage):
            source = Learner.load(self.weights)
            source.head = None  # It was fitted to those weights.
        elif self.weights:
            source = Learner.from_authors(self.weights, config, self.benchmark, dataset.classes)
        torch.manual_seed(config.seed)
        learner = Learner(config, blueprint=source.network.backbone.blueprint if source else None)
        if source:
            learner.seen = source.seen
            learner.network.backbone.load_state_dict(source.network.backbone.state_dict())
        if with_text and config.text.encoder != "none":
            text = new_text(config, dataset.classes, dataset.splits["train"].classes)
            torch.manual_seed(config.seed)  # Loading an encoder, or finding it cached, must not matter.
            learner.add_text(text, own_tail=config.metatrain.tune == "support-tail")
            if source and source.text:
                _inherit_prompt(learner, source)
        return learner


def _weights(run: Run, stage: Stage, init: str | Path | None) -> Stage | Path | None:
    if init is None:
        return run.pretrain.require_weights() if stage == run.metatrain and run.pretrain.started else None
    path = Path(init).expanduser()
    if not path.exists():
        raise UserError(f"--init {init} does not exist. It takes a run or a checkpoint file.")
    if path.is_file():
        return path
    found = find_stage(path, latest=False)
    if found.path.resolve() == stage.path.resolve():
        raise UserError(f"{stage.path} cannot start from itself. Give --run a new folder.")
    return found


def _inherit_prompt(learner: Learner, source: Learner) -> None:
    def shape(each: Learner) -> tuple[object, ...]:
        sizes = {key: value.shape for key, value in each.state_dict().items()}
        return each.config.prompt, each.config.text, each.config.knowledge, sizes

    if shape(learner) == shape(source):
        learner.load_state_dict(source.state_dict())
    else:
        log.info("The starting weights' prompt has other settings, so only their backbone is used.")

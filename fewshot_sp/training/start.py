"""Where a stage starts from: its config and its first weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from episodes.dataset import Dataset
from episodes.errors import UserError
from episodes.settings import SPLITS
from fewshot_sp.config import Config, resolve_config, updated
from fewshot_sp.config.files import flatten
from fewshot_sp.config.registries import BACKBONES
from fewshot_sp.config.resolution import allowed_plugins
from fewshot_sp.methods.learner import Learner, load_learner, new_learner, new_text
from fewshot_sp.runs import Run, Stage
from fewshot_sp.runs.weights import Weights, find_weights

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    config: Config
    weights: Weights
    earlier: Config | None  # What those weights were trained with, if they are a stage's.
    init: str | None  # What the user named, if those weights are not the run's own.

    @classmethod
    def find(
        cls,
        run: Run,
        stage: Stage,
        config: str | Path | None,
        settings: Mapping[str, Any],
        init: str | Path | None,
        dataset: Dataset | None,
        overwrite: bool,
    ) -> "Start":
        given = flatten(settings)
        resumes = stage.started and not (overwrite and stage.is_damaged)
        if init is None and resumes and (init := stage.record().init) and Path(init).is_file():
            benchmark = stage.record().init_benchmark or stage.config().data.dataset
            weights = Weights(checkpoint=Path(init), benchmark=benchmark)
        else:
            weights = _weights(run, stage, init, config, given)
        earlier = weights.config(None, {"allow": list(allowed_plugins(given))}) if weights.stage else None
        recorded = stage.config() if resumes else earlier
        if recorded and earlier and given.get("metatrain.method") not in (None, recorded.metatrain.method):
            recorded = earlier  # One method's settings must not pass to another.
        if dataset:  # It comes from Python, so no setting may point at other data.
            given = dict.fromkeys(["data.dataset", "data.path", "data.classes"]) | given
            config = config or (
                None if recorded or given.keys() & {"model.backbone", "metatrain.method"} else "photos"
            )
        resolved = resolve_config(config, given, recorded)
        if recorded and not (config or weights or dataset) and resolved.data.dataset != recorded.data.dataset:
            resolved = resolve_config(None, given)  # Other data has a recipe of its own.
        if earlier and resolved.model != earlier.model:
            if changed := [key for key in given if key.startswith("model.")]:
                raise UserError(
                    f"The starting weights are for {earlier.model}, so {changed[0]} cannot change. "
                    "Use a new --run."
                )
            given.pop("allow", None)
            resolved = updated(resolved, flatten({"model": earlier.model.model_dump()}) | given)
        if resolved.text.encoder == "none" and resolved.metatrain.tune in ("prompt", "support-tail"):
            resolved = updated(resolved, {"metatrain.tune": "tail"})  # There is no prompted path to tune.
        needs_weights = resolved.model.backbone in BACKBONES.entries and not resolved.metatrain.from_scratch
        if stage == run.metatrain and needs_weights and not weights:
            raise UserError(
                f"{run.path} holds no trained model. Run `fsp pretrain` first, or name --init RUN or a "
                "pretrained --backbone."
            )
        return cls(resolved, weights, earlier, str(Path(init).expanduser().resolve()) if init else None)

    def learner(self, config: Config, dataset: Dataset, with_method: bool) -> Learner:
        source = load_learner(self.weights, self.earlier or config, dataset.classes) if self.weights else None
        torch.manual_seed(config.seed)
        learner = new_learner(config, source.network.backbone.blueprint if source else None)
        if source:
            learner.seen, source.head = source.seen, None  # Its statistics were fitted to those weights.
            learner.network.backbone.load_state_dict(source.network.backbone.state_dict())
        if with_method:
            text = new_text(config, [dataset.splits[split].classes for split in SPLITS])
            torch.manual_seed(config.seed)  # Loading an encoder, or finding it cached, must not matter.
            learner.add_method(config.metatrain, text, len(dataset.splits["train"].classes))
            if source and source.method_name:
                _inherit_method(learner, config, source, self.earlier or config)
        return learner


def _weights(
    run: Run, stage: Stage, init: str | Path | None, config: str | Path | None, settings: Mapping[str, Any]
) -> Weights:
    if init is None:
        return find_weights(run.pretrain.path if stage == run.metatrain and run.pretrain.started else None)
    if not Path(init).expanduser().exists():
        raise UserError(f"--init {init} does not exist. It takes a run or a checkpoint file.")
    weights = find_weights(init, config, settings, first_stage=True)
    if weights.stage and weights.stage.path.resolve() == stage.path.resolve():
        raise UserError(f"{stage.path} cannot start from itself. Give --run a new folder.")
    return weights


def _inherit_method(learner: Learner, config: Config, source: Learner, earlier: Config) -> None:
    def shape(model: Learner, settings: Config) -> tuple[object, ...]:
        sizes = {key: value.shape for key, value in model.state_dict().items()}
        return model.method_name, settings.prompt, settings.text, settings.knowledge, sizes

    if shape(learner, config) == shape(source, earlier):
        learner.load_state_dict(source.state_dict())
    else:
        log.info("The starting weights have another method or prompt, so only their backbone is used.")

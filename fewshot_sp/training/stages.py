"""`fsp pretrain` and `fsp metatrain`: check everything, then start, resume or repeat a stage of a run."""

import functools
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from episodes.benchmarks import benchmarks
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.files import read_json, write_json
from episodes.image_set import ImageSet
from episodes.settings import Split
from fewshot_sp.config import Config
from fewshot_sp.evaluation.alignment import Embedded, align
from fewshot_sp.evaluation.features import Embedder
from fewshot_sp.learner import Learner
from fewshot_sp.recipes import updated
from fewshot_sp.runs import DEFAULT_RUN, Run, Stage, StageRecord
from fewshot_sp.runtime import Runtime
from fewshot_sp.training.loop import Trainer
from fewshot_sp.training.metatraining import CachedMetatraining, Metatraining
from fewshot_sp.training.objective import NetworkObjective
from fewshot_sp.training.pretraining import Pretraining
from fewshot_sp.training.record import require_same, stage_record
from fewshot_sp.training.start import Start
from fewshot_sp.training.validation import Validator

log = logging.getLogger(__name__)


def train_stage(
    name: str,
    run: str | Path = DEFAULT_RUN,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    dataset: Dataset | None = None,
    device: str = "auto",
    max_steps: int | None = None,
    validate: bool = True,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains one stage and returns its summary. `settings` maps dotted keys to values, as --set does."""
    folder, is_meta = Run(run), name == "metatrain"
    folder.require_free()
    stage = folder.metatrain if is_meta else folder.pretrain
    start = Start.find(folder, stage, config, settings or {}, init, dataset)
    runtime = Runtime.choose(device, start.config.precision)
    dataset = dataset or open_dataset(start.config.data)
    resolved = _with_class_split(start.config, dataset)
    _check_data(dataset, resolved, is_meta, validate)
    learner = start.learner(resolved, dataset, with_text=is_meta)
    record = stage_record(learner, start, dataset, validate)

    team = runtime.team
    team.agree(
        (record, resolved.model_dump(exclude={"data"})),
        "The processes see different settings, images or weights. Give all the same command and run folder.",
    )

    with ExitStack() as lock:

        def begin() -> dict[str, Any] | None:
            lock.enter_context(folder.writing())
            return _begin(folder, stage, resolved, record, overwrite)

        if summary := team.lead(begin):
            return summary
        log.info("Training on %s, with %s.", dataset.title, runtime)
        summary = {"run": str(folder.path), "stage": name, "dataset": dataset.title}
        summary |= _train(learner, dataset, stage, runtime, max_steps, validate)
        team.lead(lambda: _finish(learner, stage, summary))
        return summary


pretrain = functools.partial(train_stage, "pretrain")
metatrain = functools.partial(train_stage, "metatrain")


def new_objective(name: str, learner: Learner, images: ImageSet, runtime: Runtime) -> NetworkObjective:
    torch.manual_seed(learner.config.seed)
    if name == "pretrain":
        return Pretraining(learner, images, runtime)
    kind = Metatraining if learner.config.metatrain.tune == "backbone" else CachedMetatraining
    return kind(learner, images, runtime)


def _begin(
    run: Run, stage: Stage, config: Config, record: StageRecord, overwrite: bool
) -> dict[str, Any] | None:
    """The stage's summary, if there is nothing left to do."""
    if overwrite:
        run.discard(stage)
    if stage.started:
        require_same(stage, config, record)
    if stage.finished:
        log.info("%s is already trained. Pass --overwrite to train it again.", stage.path)
        return read_json(stage.summary)
    stage.start(config, record)
    return None


def _train(
    learner: Learner, dataset: Dataset, stage: Stage, runtime: Runtime, max_steps: int | None, validate: bool
) -> dict[str, Any]:
    """Leaves `learner` with the kept weights and their head."""
    objective = new_objective(stage.path.name, learner, dataset.splits["train"], runtime)
    objective.speed_up(max_steps)
    validator = None
    if validate:
        shape = _validation_shape(learner.config, isinstance(objective, Metatraining))
        frozen_trunk = isinstance(objective, CachedMetatraining)
        validator = Validator(learner, dataset.splits["val"], runtime, *shape, frozen_trunk)
    progress = Trainer(objective, learner, stage, validator).run(max_steps)
    assert progress.kept
    learner.load_state_dict(progress.kept)
    if validator and learner.config.validation.align:
        learner.head = align(learner, _base_classes(objective), (validator.images, validator.embed))
    return {
        "steps": progress.step,
        "finished": progress.step == objective.steps,
        "kept_epoch": -(-progress.kept_step // objective.steps_per_epoch),
        "val_accuracy": progress.kept_accuracy,
    }


def _finish(learner: Learner, stage: Stage, summary: dict[str, Any]) -> None:
    write_json(stage.summary, summary)
    learner.save(stage)
    if summary["finished"]:
        stage.checkpoint.unlink()


def _with_class_split(config: Config, dataset: Dataset) -> Config:
    """Records how a user's own classes were split, so that adding some later cannot move any."""
    if config.data.dataset in ("shapes", *benchmarks()):
        return config
    classes = {name: [each.id for each in images.classes] for name, images in dataset.splits.items()}
    return updated(config, {"data.classes": classes})


def _base_classes(objective: NetworkObjective) -> Embedded:
    if isinstance(objective, CachedMetatraining):
        return objective.images, objective.cache
    images = objective.images.capped(objective.learner.config.metatrain.cached_images)
    return images, Embedder(objective.learner.network, images, objective.runtime)


def _validation_shape(config: Config, is_meta: bool) -> tuple[int, int]:
    """Shots and queries. Asking for fewer --queries, as small classes need, holds for validation too."""
    meta = config.metatrain
    return meta.shots if is_meta else 1, min(meta.queries, config.validation.queries)


def _check_data(dataset: Dataset, config: Config, is_meta: bool, validate: bool) -> None:
    meta = config.metatrain
    needed: dict[Split, int] = {"train": meta.shots + meta.queries if is_meta else 1}
    if validate:
        needed["val"] = sum(_validation_shape(config, is_meta))
    for split in needed:
        if (count := len(dataset.splits[split].classes)) < 2:
            remedy = "Add classes" + (", or pass --no-validate." if split == "val" else ".")
            raise UserError(f"The {split} split of {dataset.title} has {count} classes and needs 2. {remedy}")
    dataset.check(
        needed, later={"train": meta.shots + meta.queries, "test": config.test_shots + config.test.queries}
    )

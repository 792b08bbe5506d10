"""`fsp pretrain` and `fsp metatrain`: check everything, then start, resume or repeat a stage of a run."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import torch

from episodes.benchmarks import benchmarks
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.files import read_json, write_json
from episodes.image_set import ImageSet
from episodes.settings import Split
from fewshot_sp.config import Config, updated
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runs import DEFAULT_RUN, Run, Stage
from fewshot_sp.runs.seen import Seen
from fewshot_sp.runtime import Runtime
from fewshot_sp.training.loop import Trainer
from fewshot_sp.training.metatraining import CachedMetatraining, Metatraining
from fewshot_sp.training.objective import NetworkObjective
from fewshot_sp.training.pretraining import Pretraining
from fewshot_sp.training.record import require_same, stage_record
from fewshot_sp.training.start import Start
from fewshot_sp.training.validation import Validator

log = logging.getLogger(__name__)


def pretrain(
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
    """Trains a backbone to classify the base classes, or resumes that, and returns the stage's summary.

    Args:
        run: The run's folder.
        config: A recipe's name or a YAML file. By default, what the run recorded or the dataset's recipe.
        settings: Dotted keys and their values, as --set takes them.
        init: Another run, a stage or an authors' checkpoint to take the starting weights from.
        dataset: The data, in place of what the settings name.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        max_steps: Stops and saves once that many steps are done in all.
        validate: Whether anything is chosen on the validation classes.
        overwrite: Discards this stage and any after it first.
    """
    return _train_stage(
        "pretrain", run, config, settings, init, dataset, device, max_steps, validate, overwrite
    )


def metatrain(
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
    """Trains `metatrain.method` on episodes, from the run's pre-training. The arguments are `pretrain`'s."""
    return _train_stage(
        "metatrain", run, config, settings, init, dataset, device, max_steps, validate, overwrite
    )


class _Plan(NamedTuple):
    """How the two stages differ."""

    has_method: bool
    training_images: int  # That each base class must have.
    validation_shots: int

    @classmethod
    def of(cls, name: str, config: Config) -> "_Plan":
        meta = config.metatrain
        return (
            cls(False, 1, 1) if name == "pretrain" else cls(True, meta.most_shots + meta.queries, meta.shots)
        )


def new_objective(
    name: str, learner: Learner, images: ImageSet, runtime: Runtime, config: Config
) -> NetworkObjective:
    torch.manual_seed(config.seed)
    if name == "pretrain":
        return Pretraining(learner, images, runtime, config.pretrain, config.seed)
    # A method that reads whole images or every layer leaves no trunk to keep.
    is_cached = config.metatrain.tune != "backbone" and learner.method.needs.readout not in (
        "images",
        "layers",
    )
    return (CachedMetatraining if is_cached else Metatraining)(
        learner, images, runtime, config.metatrain, config.seed
    )


def _train_stage(
    name: str,
    run: str | Path,
    config: str | Path | None,
    settings: Mapping[str, Any] | None,
    init: str | Path | None,
    dataset: Dataset | None,
    device: str,
    max_steps: int | None,
    validate: bool,
    overwrite: bool,
) -> dict[str, Any]:
    folder = Run(run)
    folder.require_free()
    stage = Stage(folder.path / name)
    start = Start.find(folder, stage, config, settings or {}, init, dataset, overwrite)
    runtime = Runtime.choose(device, start.config.precision)
    dataset = dataset or open_dataset(start.config.data)
    resolved, plan = _with_class_split(start.config, dataset), _Plan.of(name, start.config)
    _check_data(dataset, resolved, plan, validate)
    learner = start.learner(resolved, dataset, plan.has_method)
    # A wrong name must not cost the stage that --overwrite discards.
    learner.named_head(resolved.validation.head)
    learner.seen |= Seen.of_dataset(dataset, validate)
    record = stage_record(learner, start, dataset, validate)

    team = runtime.team
    team.agree(
        (record, resolved.model_dump(exclude={"data"})),
        "The processes see different settings, images or weights. Give all the same command and run folder.",
    )

    with ExitStack() as lock:

        def begin() -> dict[str, Any] | None:
            """The stage's summary, if there is nothing left to do."""
            lock.enter_context(folder.writing())
            if overwrite:
                folder.discard(stage, [start.weights.path, resolved.data.path, resolved.data.class_names])
            if stage.started:
                require_same(stage, resolved, record)
            if stage.finished:
                log.info("%s is already trained. Pass --overwrite to train it again.", stage.path)
                return read_json(stage.summary)
            stage.start(resolved, record, learner.seen)
            return None

        if summary := team.on_rank_zero(begin):
            return summary
        log.info("Training on %s, with %s.", dataset.title, runtime)
        objective = new_objective(name, learner, dataset.splits["train"], runtime, resolved)
        objective.speed_up(resolved.compile, max_steps)
        validator = _validator(objective, dataset, resolved, plan) if validate else None
        summary = {"run": str(folder.path), "stage": name, "dataset": dataset.title}
        summary |= _train(objective, stage, validator, max_steps)
        if validator and resolved.validation.align:
            learner.head = validator.statistics()
        team.on_rank_zero(lambda: _finish(learner, stage, summary))
        return summary


def _validator(objective: NetworkObjective, dataset: Dataset, config: Config, plan: _Plan) -> Validator:
    return Validator(
        objective.learner,
        dataset.splits["val"],
        objective.base_classes(config.metatrain.cached_images),
        objective.runtime,
        config.validation.model_copy(update={"queries": _validation_queries(config)}),
        plan.validation_shots,
        frozen_trunk=isinstance(objective, CachedMetatraining),
    )


def _train(
    objective: NetworkObjective, stage: Stage, validator: Validator | None, max_steps: int | None
) -> dict[str, Any]:
    """Leaves the learner with the kept weights."""
    progress = Trainer(objective, objective.learner, stage, validator).run(max_steps)
    assert progress.kept
    objective.learner.load_state_dict(progress.kept)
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
    classes = {name: [entry.id for entry in images.classes] for name, images in dataset.splits.items()}
    return updated(config, {"data.classes": classes})


def _validation_queries(config: Config) -> int:
    """Asking for fewer --queries, as small classes need, holds for validation too."""
    return min(config.metatrain.queries, config.validation.queries)


def _check_data(dataset: Dataset, config: Config, plan: _Plan, validate: bool) -> None:
    needed: dict[Split, int] = {"train": plan.training_images}
    if validate:
        needed["val"] = plan.validation_shots + _validation_queries(config)
    for split in needed:
        if (count := len(dataset.splits[split].classes)) < 2:
            remedy = "Add classes" + (", or pass --no-validate." if split == "val" else ".")
            raise UserError(f"The {split} split of {dataset.title} has {count} classes and needs 2. {remedy}")
    meta, test = config.metatrain, config.test
    dataset.check(
        needed, later={"train": meta.most_shots + meta.queries, "test": config.test_shots + test.queries}
    )

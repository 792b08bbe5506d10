"""Which weights a name means: a run, a stage, an authors' checkpoint, or a backbone as it comes."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from episodes.benchmarks import benchmarks
from episodes.dataset import open_dataset
from episodes.errors import UserError, some
from fewshot_sp.config import Config, resolve_config
from fewshot_sp.config.files import flatten, read_config, to_flat
from fewshot_sp.runs.folder import Run, Stage, find_stages
from fewshot_sp.runs.seen import Seen
from fewshot_sp.runs.tensors import read_torch_file, read_weights, state_digest, under

log = logging.getLogger(__name__)

_ADJUSTABLE = ("test", "data", "precision")  # The sections that may change once training is over.


@dataclass(frozen=True)
class Weights:
    """With neither a stage nor a checkpoint, they are those that the configured backbone comes with."""

    stage: Stage | None = None
    checkpoint: Path | None = None
    benchmark: str | None = None  # The one that the checkpoint was trained on.
    stale: bool = False  # The run's pre-training has changed since this stage began from it.

    def __bool__(self) -> bool:
        return self.path is not None

    @property
    def path(self) -> Path | None:
        return self.stage.path if self.stage else self.checkpoint

    @property
    def trained_on(self) -> str | None:
        return self.stage.record().dataset if self.stage else self.benchmark

    @property
    def stopped_early(self) -> bool:
        """Whether their training, or the training that they began from, was cut short."""
        if self.stage is None:
            return False
        record, pretrain = self.stage.record(), Run(self.stage.path.parent).pretrain
        # Format 1 did not record it.
        origin = pretrain if pretrain.started and not record.init else self.stage
        return record.init_stopped_early or not (self.stage.finished and origin.finished)

    @property
    def may_be_selected_on_test(self) -> bool:
        """The authors' scripts choose the epoch on the test classes by default."""
        if self.stage is None:
            return self.checkpoint is not None
        record = self.stage.record()
        return record.may_be_selected_on_test or bool(record.init and Path(record.init).is_file())

    def seen(self) -> Seen:
        """The classes and images that they were trained or selected on."""
        if self.stage is None:
            return (
                Seen.of_benchmark(benchmarks()[str(self.benchmark)])
                if self.benchmark in benchmarks()
                else Seen()
            )
        record = self.stage.record()
        return Seen.read(record.seen, self.stage.seen_images if record.classes else None)

    def seen_anywhere(self) -> Seen:
        """As `seen`. Format 1 kept only a few images of each class, so its data is read if it is there."""
        if self.stage is None or (record := self.stage.record()).classes:
            return self.seen()
        try:
            return self.seen() | Seen.of_dataset(open_dataset(self.stage.config().data), record.validated)
        except UserError:
            log.warning("%s's data is gone, so its training images are only partly known.", self.path)
            return self.seen()

    def config(self, config: str | Path | None, settings: Mapping[str, Any]) -> Config:
        """What to use them with as they are. `config` and `settings` cannot change what training fixed."""
        if self.stage is None:
            return resolve_config(config, settings)
        recorded = self.stage.config()
        resolved = resolve_config(config, settings, recorded)
        now, then = to_flat(resolved), to_flat(recorded)
        typed = [key for key in flatten(settings) if not key.startswith((*_ADJUSTABLE, "allow"))]
        if fixed := [key for key in typed if now[key] != then[key]]:
            raise UserError(f"Training fixed {some(fixed)}. To change that, train another run.")
        resolve_config(None, settings, recorded)  # Refuses plug-ins that `config` only hid.
        return recorded.model_copy(update={key: getattr(resolved, key) for key in _ADJUSTABLE})


def find_weights(
    name: str | Path | None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    first_stage: bool = False,
) -> Weights:
    """The one answer, for every command.

    Args:
        name: A run, a stage's folder or weights, or a checkpoint file. None means the backbone's own weights.
        config, settings: What the user gave beside it. They tell what a checkpoint was trained on.
        first_stage: A run means its first stage, as `--init` has it, and not its last.
    """
    if name is None:
        return Weights()
    path = Path(name).expanduser()
    if path == Stage(path.parent).weights and Run(path.absolute().parents[1]).exists:
        path = path.absolute().parent
    if path.is_file():
        named = read_config(config) if config else flatten(settings or {})
        return Weights(checkpoint=path, benchmark=_benchmark(path, named.get("data.dataset"), bool(config)))
    stage = find_stages(path)[0 if first_stage else -1].require_weights()
    stale = _is_stale(stage)
    if stale and stage.path != path:
        raise UserError(
            f"{stage.path} began from other weights than the run's pre-training has now. Train it again with "
            f"`fsp metatrain --run {path} --overwrite`, or name the stage: "
            f"{path / 'pretrain'} or {stage.path}."
        )
    if stale:
        log.warning("%s began from an earlier state of the run's pre-training.", stage.path)
    if not stage.finished:
        log.warning("%s was stopped early; this uses its weights so far.", stage.path)
    return Weights(stage, stale=stale)


def _is_stale(stage: Stage) -> bool:
    pretrain, record = Run(stage.path.parent).pretrain, stage.record()
    if stage == pretrain or record.init or not pretrain.weights.is_file():
        return False
    return record.init_digest != state_digest(under(read_weights(pretrain.weights), "network.backbone."))


def _benchmark(checkpoint: Path, name: str | None, from_config: bool) -> str | None:
    """A checkpoint does not say what it was trained on, but its classifier has a row for each base class."""
    content = read_torch_file(checkpoint)
    state = content.get("state_dict", content)
    classifier = state.get("head.weight") if isinstance(state, dict) else None
    advice = "Pass the --config of the benchmark that it was trained on, beside any --dataset or --data."
    if from_config and name not in benchmarks():
        log.warning("The config names no benchmark, so the classes that %s has seen are unknown.", checkpoint)
        return None
    if name not in benchmarks() or (classifier is None and not from_config):
        raise UserError(f"{checkpoint} records no settings, so the classes it has seen are unknown. {advice}")
    assert name is not None
    if classifier is not None and len(classifier) != (count := len(benchmarks()[name].classes["train"])):
        raise UserError(
            f"{checkpoint} was trained on {len(classifier)} classes, and {name} has {count}. {advice}"
        )
    return name

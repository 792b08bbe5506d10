"""What a test is of: a run's stage, an authors' checkpoint, or a pretrained backbone as it comes."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError, some
from fewshot_sp.config import BUILT_IN_BACKBONES, Config
from fewshot_sp.config_files import Flat, flatten, to_flat
from fewshot_sp.evaluation.alignment import align_on
from fewshot_sp.heads.aligned import AlignedHead
from fewshot_sp.learner import Learner
from fewshot_sp.recipes import resolve_config
from fewshot_sp.runs import DEFAULT_RUN, Stage, find_stage
from fewshot_sp.runtime import Runtime
from fewshot_sp.seen import merged, seen_in

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    config: Config
    given: Flat  # The settings that the caller typed, as against those from files.
    stage: Stage | None = None
    checkpoint: Path | None = None
    benchmark: str | None = None  # The one that a checkpoint is taken to be trained on.

    @classmethod
    def find(
        cls,
        run: str | Path | None,
        init: str | Path | None,
        config: str | Path | None,
        settings: Mapping[str, Any],
    ) -> "Subject":
        given = flatten(settings)
        if init and Path(init).is_file():
            if not config and not given.get("data.dataset"):
                raise UserError(
                    "A checkpoint records no settings. Pass the --config that it was trained with."
                )
            resolved = resolve_config(config, given)
            return cls(
                resolved,
                given,
                None,
                Path(init),
                (resolve_config(config) if config else resolved).data.dataset,
            )
        if not (run or init) and given.get("model.backbone") not in (None, *BUILT_IN_BACKBONES):
            return cls(resolve_config(config, given), given)

        stage = find_stage(init or run or DEFAULT_RUN, latest=True)
        if stage.checkpoint.is_file():
            log.warning("%s was stopped early; this tests its weights so far.", stage.path)
        recorded = stage.config()
        resolved = resolve_config(config, given, recorded)
        now, then = to_flat(resolved), to_flat(recorded)
        adjustable = ("test", "data", "precision")
        if fixed := [key for key in given if not key.startswith(adjustable) and now[key] != then[key]]:
            raise UserError(f"Training fixed {some(fixed)}. To change that, train another run.")
        return cls(
            recorded.model_copy(update={key: getattr(resolved, key) for key in adjustable}), given, stage
        )

    @property
    def name(self) -> str:
        return str(self.stage.path if self.stage else self.checkpoint or self.config.model.backbone)

    def learner(self, dataset: Dataset) -> Learner:
        if self.stage:
            return Learner.load(self.stage)
        if self.checkpoint:
            classes = dataset.splits[self.config.test.split].classes
            return Learner.from_authors(self.checkpoint, self.config, self.benchmark, classes)
        return Learner(self.config).eval()

    def fitted_head(self, learner: Learner, dataset: Dataset, runtime: Runtime) -> AlignedHead:
        """The head that training saved, or else one fitted now on the data that training had."""
        if learner.head is None:
            if self.stage and (recorded := self.stage.config().data) != self.config.data:
                dataset = open_dataset(recorded)
            learner.head = align_on(learner, dataset, runtime).to(runtime.device)
            train, val = dataset.splits["train"], dataset.splits["val"]
            learner.seen = merged(learner.seen, seen_in(train, "trained"), seen_in(val, "selected"))
        return learner.head

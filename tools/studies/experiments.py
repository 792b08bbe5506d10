"""Trains and tests variants of one config. A run's folder is named by its settings, so studies share runs."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import torch

from episodes.cache import digest
from episodes.dataset import open_dataset
from episodes.errors import UserError
from fewshot_sp.config import Config
from fewshot_sp.config.files import Flat, flatten
from fewshot_sp.config.registries import BACKBONES
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.evaluation import evaluate
from fewshot_sp.heads.scoring import interval
from fewshot_sp.runs.folder import find_stages
from fewshot_sp.training import metatrain, pretrain
from fewshot_sp.training.record import stage_settings

from studies.published import published_accuracy
from studies.report import Report, chosen_rows


class Row(NamedTuple):
    label: str
    settings: Flat
    stage: str = "metatrain"


class Experiments:
    def __init__(self, options: argparse.Namespace, settings: Flat) -> None:
        self.options, self.settings, self.recipe = options, settings, options.config or "cifar-fs-cpu"
        self.config = self._resolved({})
        self.dataset = open_dataset(self.config.data)
        self.is_pretrained = self.config.model.backbone not in BACKBONES
        if options.init and not self._fits_init(self.config):
            raise UserError(
                f"{options.init} was not pre-trained to the end with this config's data and settings."
            )

    def chosen(self, rows: list[Row]) -> list[Row]:
        """Those that suit the config, or else those of them that --rows names."""
        has_pretraining = not self.config.metatrain.from_scratch
        suitable = {row.label: row for row in rows if row.stage != "pretrain" or has_pretraining}
        return [suitable[label] for label in chosen_rows(self.options.rows, suitable) or suitable]

    def table(self, rows: list[Row], shot_counts: tuple[int, ...] = (1,)) -> Report:
        """Each shot count has a model of its own, and the published head unless a row names another."""
        rows = self.chosen(rows)
        table: list[list[object]] = [["", *(row.label for row in rows)]]
        for shots in self.options.shots or shot_counts:
            results = [self._test(row, shots) for row in rows]
            scores = [torch.tensor(result["episode_accuracies"], dtype=torch.float64) for result in results]
            table.append([f"{shots}-shot", *("{:.2f} ± {:.2f}".format(*interval(row)) for row in scores)])
            gains = ("{:+.2f} ± {:.2f}".format(*interval(row - scores[0])) for row in scores[1:])
            table.append(["Against the first, paired", "", *gains])
            if any(published := [result["published"] for result in results]):
                table.append(["Published", *published])
        task = "{dataset}, {episodes:,} {ways}-way episodes of the {split} classes".format(**results[0])
        return Report(f"{task}, with `{self.recipe}`; ± is the 95% interval.", list(zip(*table, strict=True)))

    def trained(self, row: Row, shots: int) -> Path | None:
        """The row's stage. A pretrained backbone has no pre-training."""
        settings = self.settings | row.settings | {"metatrain.shots": shots}
        start = self._pretrained({key: value for key, value in settings.items() if key != "metatrain.shots"})
        if row.stage == "pretrain":
            return start
        run = self._folder("metatrain", self._resolved(settings), start and str(start.resolve()))
        training = {key: value for key, value in settings.items() if not key.startswith("test.")}
        metatrain(run, config=self.recipe, settings=training, init=start, device=self.options.device)
        return run / "metatrain"

    def _pretrained(self, settings: Flat) -> Path | None:
        config = self._resolved(settings)
        if self.is_pretrained or config.metatrain.from_scratch:
            return None
        if self.options.init and self._fits_init(config):
            return find_stages(self.options.init)[0].path
        run = self._folder("pretrain", config)
        pretrain(run, config=self.recipe, settings=settings, device=self.options.device)
        return run / "pretrain"

    def _test(self, row: Row, shots: int) -> dict[str, Any]:
        head = {"test.head": "prototype" if shots == 1 else "logistic"}
        given = head | self.settings | row.settings | {"test.shots": shots}
        config, stage = self._resolved(given | {"metatrain.shots": shots}), self.trained(row, shots)
        sections = {"test", "precision"} if stage else {"test", "precision", "model"}
        settings = flatten(config.model_dump(include=sections))
        # One dataset for all rows: left to itself, an untrained backbone would be tested on every class.
        result = evaluate(
            stage, settings=settings, dataset=self.dataset, device=self.options.device, per_episode=True
        )
        return result | {"published": published_accuracy(row.stage, config, result)}

    def _resolved(self, settings: Flat) -> Config:
        return resolve_config(self.recipe, self.settings | settings)

    def _folder(self, stage: str, config: Config, *more: object) -> Path:
        key = digest(stage_settings(stage, config), config.data.model_dump(), more)
        return self.options.out / f"{stage}-{key[:8]}"

    def _fits_init(self, config: Config) -> bool:
        def essence(of: Config) -> tuple[object, ...]:
            return of.seed, of.model, of.pretrain, of.data.dataset, of.data.path

        stage = find_stages(self.options.init)[0]
        return stage.path.name == "pretrain" and stage.finished and essence(stage.config()) == essence(config)

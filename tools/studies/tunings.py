"""Runs `fsp tune` one seed at a time. A result is kept under its settings, so studies can resume."""

import argparse
import functools
from typing import Any

from episodes.cache import digest
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.files import read_json, write_json
from fewshot_sp.config.files import Flat
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.tuning import tune
from fewshot_sp.tuning.task import Task

SHOTS = (1, 2, 4, 8, 16)
# Pruning acts only after training, so these ablations need none of their own.
_FROM_CPKP = {"kp": "unpruned_accuracy", "random-pruning": "randomly_pruned_accuracy"}


class Tunings:
    def __init__(self, options: argparse.Namespace, settings: Flat) -> None:
        self.options, self.settings, self.recipe = options, settings, options.config or "tune"
        self.config = resolve_config(self.recipe, settings)
        self.has_new_classes = self.config.tune.protocol == "base-to-new"

    @functools.cached_property
    def dataset(self) -> Dataset:
        return open_dataset(self.config.data, all_test=True)

    def allows(self, shots: int) -> bool:
        """Whether every class has that many images to train on."""
        images = self.dataset.pooled()
        try:
            Task(images, shots, self.config.tune.test_images, self.has_new_classes)
        except UserError:
            return False
        return True

    def accuracies(self, settings: Flat) -> list[float]:
        """One for each seed."""
        key = _FROM_CPKP.get(settings.get("tune.method", ""))
        settings = self.settings | settings | ({"tune.method": "cpkp"} if key else {}) | {"tune.seeds": 1}
        seeds = range(self.config.seed, self.config.seed + self.config.tune.seeds)
        return [self._result(settings | {"seed": seed})[key or "accuracy"] for seed in seeds]

    def _result(self, settings: Flat) -> dict[str, Any]:
        images = self.dataset.pooled()
        names = [(image_class.name, image_class.description) for image_class in images.classes]
        key = digest(resolve_config(self.recipe, settings).model_dump(), images.fingerprint, names)
        if not (file := self.options.out / "tune" / f"{key}.json").is_file():
            options = {"config": self.recipe, "dataset": self.dataset, "device": self.options.device}
            write_json(file, tune(file.parent, settings=settings, **options))
        return read_json(file)

"""The Semantic Prompt paper's figures (Chen et al. 2023), for results that have the paper's settings."""

from typing import Any

from fewshot_sp.config import Config
from fewshot_sp.config.files import Flat
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.schema import TestSettings
from fewshot_sp.training.record import stage_settings

BENCHMARKS = ("mini-imagenet", "tiered-imagenet", "cifar-fs", "fc100")

# A stage, its departures from the benchmark's config, and for each shot count, each benchmark's accuracy.
FIGURES: list[tuple[str, Flat, dict[int, tuple[float, ...]]]] = [
    ("pretrain", {}, {1: (65.16, 72.38, 71.99, 43.77), 5: (81.22, 86.74, 85.98, 59.48)}),
    ("metatrain", {}, {1: (72.31, 78.03, 82.18, 48.53), 5: (83.42, 88.55, 88.24, 61.55)}),
    (
        "metatrain",
        {"text.encoder": "sbert"},
        {1: (70.70, 73.31, 81.32, 47.03), 5: (83.55, 88.56, 88.31, 61.03)},
    ),
    (
        "metatrain",
        {"text.encoder": "glove"},
        {1: (70.81, 74.68, 81.62, 46.69), 5: (83.31, 88.64, 88.32, 61.18)},
    ),
    ("metatrain", {"prompt.interaction": "spatial"}, {1: (71.59, 76.20, 81.19, 47.83)}),
    ("metatrain", {"prompt.interaction": "channel"}, {1: (70.48, 77.62, 79.80, 47.10)}),
]


def published_accuracy(stage: str, config: Config, result: dict[str, Any]) -> float | None:
    """Only for the whole benchmark, at its own resolution, trained and tested as the paper was."""
    benchmark, shots = result["dataset"], result["shots"]
    if benchmark not in BENCHMARKS or (
        "imagenet" in benchmark and not result["resolution"].startswith("mixed")
    ):
        return None
    protocol = TestSettings().model_dump(include={"ways", "queries", "split", "transductive", "imbalance"})
    protocol |= {"head": "prototype", "views": 1} if shots == 1 else {"head": "logistic", "views": 10}
    protocol["names"] = "none" if stage == "pretrain" else "true"
    if any(result[key] != value for key, value in protocol.items()) or config.data.class_names:
        return None

    def recipe(of: Config) -> tuple[object, ...]:
        return stage_settings(stage, of) | {"seed": None}, of.pretrain, of.test.augment

    for their_stage, settings, figures in FIGURES:
        theirs = resolve_config(benchmark, settings | {"metatrain.shots": shots})
        if their_stage == stage and shots in figures and recipe(theirs) == recipe(config):
            return figures[shots][BENCHMARKS.index(benchmark)]
    return None

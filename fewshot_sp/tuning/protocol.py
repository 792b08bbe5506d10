"""`fsp tune`: one method over several seeds, scored on images that nothing was chosen on."""

import logging
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from episodes.cache import digest
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.files import write_json, write_text
from fewshot_sp.config import Config
from fewshot_sp.config.files import to_yaml
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.models import Network
from fewshot_sp.models.downloads import is_vision_language
from fewshot_sp.runs import versions
from fewshot_sp.runtime import Runtime
from fewshot_sp.text.encoders import Clip
from fewshot_sp.tuning.methods import Methods, Score
from fewshot_sp.tuning.task import Task

log = logging.getLogger(__name__)


def tune(
    run: str | Path = "runs/tune",
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    dataset: Dataset | None = None,
    device: str = "auto",
    max_steps: int | None = None,
    validate: bool = True,
) -> dict[str, Any]:
    """The mean and spread of top-1 accuracy. Each distinct experiment gets a folder of its own in `run`."""
    resolved = resolve_config(config or "tune", settings)
    options, runtime = resolved.tune, Runtime.choose(device, resolved.precision)
    dataset = dataset or open_dataset(resolved.data, all_test=True)
    dataset.check(dict.fromkeys(dataset.splits, 1))
    task = Task(dataset.pooled(), options.shots, options.test_images)
    backbone = options.backbone or _clip_backbone(resolved)
    encoder = Network(ModelSettings(backbone=backbone, image_size=resolved.model.image_size))
    if (blueprint := encoder.backbone.blueprint) is None or not blueprint.outside_data:
        raise UserError(
            f"`fsp tune` needs a pretrained --backbone, and {backbone} starts from random weights."
        )
    encoder.to(runtime.device).eval().requires_grad_(False)
    text_model = resolved.text.model or (backbone if blueprint.temperature else resolved.knowledge.text_model)
    methods = Methods(resolved, task, encoder, text_model, runtime)

    key = digest(resolved.model_dump(), task.images.fingerprint, max_steps, validate)
    folder = Path(run) / f"{options.method}-{options.shots}shot-{key[:8]}"
    write_text(folder / "config.yaml", to_yaml(resolved))
    seeds = [
        _one_seed(methods, seed, folder / f"seed-{seed}", max_steps, validate)
        for seed in range(resolved.seed + 1, resolved.seed + 1 + options.seeds)
    ]

    accuracies = [each["accuracy"] for each in seeds]
    unpruned = [each["unpruned_accuracy"] for each in seeds if "unpruned_accuracy" in each]
    result = {
        "accuracy": statistics.mean(accuracies),
        "std": statistics.stdev(accuracies) if len(seeds) > 1 else None,
        "unpruned_accuracy": statistics.mean(unpruned) if unpruned else None,
        "seeds": seeds,
        **options.model_dump(include={"method", "form", "shots", "split"}),
        "dataset": dataset.title,
        "classes": len(task.images.classes),
        "images": seeds[0]["images"],
        "data_fingerprint": task.images.fingerprint,
        "backbone": backbone,
        "text_model": None if options.method == "linear-probe" else text_model,
        "folder": str(folder),
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    write_json(folder / "result.json", result)
    return result


def _clip_backbone(config: Config) -> str:
    model = config.text.model or Clip.default_model
    if not is_vision_language(model):
        raise UserError(
            f"{model} encodes only text. Pair it with a --backbone, such as facebook/dinov2-small."
        )
    return model


def _one_seed(
    methods: Methods, seed: int, folder: Path, max_steps: int | None, validate: bool
) -> dict[str, Any]:
    options, task = methods.config.tune, methods.task
    scored = task.test if options.split == "test" else task.val(seed)
    result: dict[str, Any] = {"seed": seed, "images": len(scored)}

    @torch.no_grad()
    def accuracy(score: Score, indices: Tensor) -> float:
        correct = score(methods.features(indices)).argmax(dim=1) == methods.embedder.labels[indices]
        return 100 * correct.sum().item() / len(indices)

    if options.method == "zero-shot":
        return result | {"accuracy": accuracy(methods.zero_shot(), scored)}
    if options.method == "linear-probe":
        return result | {"accuracy": accuracy(methods.linear_probe(seed), scored)}

    if validate and options.strengths and options.method != "coop":
        val = task.val(seed)
        candidates = (methods.prompts(seed, strength, max_steps) for strength in options.strengths)
        classifier = max(candidates, key=lambda candidate: accuracy(candidate, val))
    else:
        classifier = methods.prompts(seed, methods.config.knowledge.strength, max_steps)
    classifier.text.save(folder)
    result["accuracy"] = accuracy(classifier, scored)
    log.info("Seed %d: %.2f%%", seed, result["accuracy"])
    if options.method == "coop":
        return result
    # Pruning only acts in evaluation mode, so one training also gives the unpruned figure.
    return result | {
        "strength": classifier.text.knowledge.strength,
        "unpruned_accuracy": accuracy(classifier.train(), scored),
    }

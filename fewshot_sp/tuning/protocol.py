"""`fsp tune`: one method over several seeds, scored on images that nothing was chosen on."""

import functools
import logging
import statistics
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.cache import digest
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError
from episodes.files import write_json, write_text
from fewshot_sp.config import Config
from fewshot_sp.config.files import to_yaml
from fewshot_sp.config.registries import PHOTO_BACKBONE
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.text import PROMPT_METHODS, TuneSettings
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.heads import Needs, Space
from fewshot_sp.models.downloads import is_vision_language
from fewshot_sp.runs import versions
from fewshot_sp.runtime import Runtime
from fewshot_sp.text.knowledge import KnowledgeBase
from fewshot_sp.tuning import baselines
from fewshot_sp.tuning.features import Features
from fewshot_sp.tuning.prompts import Prompts
from fewshot_sp.tuning.task import Candidate, Logits, Task
from fewshot_sp.tuning.wording import with_curated_names, zero_shot_sentences

log = logging.getLogger(__name__)

Method = Callable[[int, bool], Iterable[Candidate]]  # A seed, and whether to search → what to choose among

_MEANS = (
    "accuracy",
    "unpruned_accuracy",
    "randomly_pruned_accuracy",
    "base_accuracy",
    "new_accuracy",
    "harmonic_mean",
)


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
    """The mean and spread of top-1 accuracy over seeds, in percent.

    Args:
        run: Each distinct experiment gets a folder of its own there.
        config, settings: A recipe or a YAML file, and dotted keys that change it.
        dataset: In place of the data that they name.
        device: auto, cpu, mps, cuda or cuda:N.
        max_steps: Stops each training of prompts early.
        validate: False chooses nothing on validation images.
    """
    resolved = resolve_config(config or "tune", settings)
    options, runtime = resolved.tune, Runtime.choose(device, resolved.precision)
    dataset = dataset or open_dataset(resolved.data, all_test=True)
    dataset.check(dict.fromkeys(dataset.splits, 1))
    task = Task(dataset.pooled(), options.shots, options.test_images, options.protocol == "base-to-new")
    backbone = options.backbone or _image_tower(resolved.text.model or PHOTO_BACKBONE)
    model = ModelSettings(backbone=backbone, image_size=resolved.model.image_size, crop=resolved.model.crop)
    features = Features(model, task.images, options.augment, runtime)
    method, text_model = _method(resolved, task, features, max_steps)

    names = [(image_class.name, image_class.description) for image_class in task.images.classes]
    key = digest(resolved.model_dump(), task.images.fingerprint, names, max_steps, validate)
    folder = Path(run) / f"{options.method.replace(':', '.')}-{options.shots}shot-{key[:8]}"
    write_text(folder / "config.yaml", to_yaml(resolved))
    seeds = [
        _one_seed(method, task, options, seed, folder / f"seed-{seed}", validate)
        for seed in range(resolved.seed + 1, resolved.seed + 1 + options.seeds)
    ]
    result = {
        **{
            name: statistics.mean(seed[name] for seed in seeds) if name in seeds[0] else None
            for name in _MEANS
        },
        "std": statistics.stdev(seed["accuracy"] for seed in seeds) if len(seeds) > 1 else None,
        "seeds": seeds,
        **options.model_dump(include={"method", "protocol", "form", "shots", "split"}),
        "dataset": dataset.title,
        "classes": len(task.images.classes),
        "images": seeds[0]["images"],
        "data_fingerprint": task.images.fingerprint,
        "backbone": backbone,
        "text_model": text_model,
        "folder": str(folder),
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    write_json(folder / "result.json", result)
    return result


def _image_tower(model: str) -> str:
    if not is_vision_language(model):
        raise UserError(
            f"{model} encodes only text. Pair it with a --backbone, such as facebook/dinov2-small."
        )
    return model


def _method(
    config: Config, task: Task, features: Features, max_steps: int | None
) -> tuple[Method, str | None]:
    """What `tune.method` names, and the text model that it reads."""
    options, learner, classes = config.tune, features.learner, with_curated_names(task.images.classes)
    backbone, space = learner.network.model.backbone, learner.space(Needs())
    text_model = config.text.model or (backbone if space.temperature else config.knowledge.text_model)
    if text_model != backbone:
        space = Space()  # Only one model's two towers share a space.

    if options.method in PROMPT_METHODS:
        # Exact probes differ by less than bf16's rounding.
        precision = "fp32" if options.probes == "exact" else features.runtime.precision
        base = KnowledgeBase(config.knowledge, text_model, config.seed, precision)
        prompts = Prompts(features, task, classes, base, options, space, max_steps)

        def tuned(seed: int, search: bool) -> Iterable[Candidate]:
            strengths = options.strengths if search and options.method != "coop" else []
            return map(functools.partial(prompts.candidate, seed), strengths or [config.knowledge.strength])

        return tuned, text_model
    if options.method == "zero-shot":
        if space.temperature is None:
            raise UserError(
                "zero-shot needs CLIP or SigLIP for both images and text: other pairs share no space."
            )
        sentences = zero_shot_sentences(classes, options.template, config.knowledge)
        return lambda *_: [baselines.zero_shot(features, text_model, sentences, len(classes))], text_model
    head = baselines.TunedHead(features, task, classes, options)
    return head.candidates, backbone if head.text is not None else None


def _one_seed(
    method: Method, task: Task, options: TuneSettings, seed: int, folder: Path, validate: bool
) -> dict[str, Any]:
    val, val_labels = task.within(task.val(seed), task.base)
    scored = task.test if options.split == "test" else task.val(seed)
    groups = [task.within(scored, group) for group in task.groups]
    if not all(len(indices) for indices, _ in groups) or (validate and options.strengths and not len(val)):
        raise UserError(f"{options.shots} shots leave no images to validate on. Ask for fewer.")

    @torch.no_grad()
    def merit(candidate: Candidate) -> tuple[float, float]:
        """So few images often tie, and the loss then decides."""
        logits = candidate.logits(val, task.base).cpu()
        return _accuracy(logits, val_labels), -F.cross_entropy(logits, val_labels).item()

    @torch.no_grad()
    def accuracies(logits: Logits) -> list[float]:
        return [
            _accuracy(logits(indices, group), labels)
            for group, (indices, labels) in zip(task.groups, groups, strict=True)
        ]

    candidates = list(method(seed, validate and len(val) > 0))
    best = max(candidates, key=merit) if len(candidates) > 1 else candidates[0]
    if best.save:
        best.save(folder)
    by_group = accuracies(best.logits)
    accuracy = float(statistics.harmonic_mean(by_group))
    result = {"seed": seed, "images": len(scored), "accuracy": accuracy, **best.settings}
    log.info("Seed %d: %.2f%%", seed, accuracy)
    if len(by_group) > 1:
        result |= {"base_accuracy": by_group[0], "new_accuracy": by_group[1], "harmonic_mean": accuracy}
    for name, logits in best.controls.items():
        result[f"{name}_accuracy"] = float(statistics.harmonic_mean(accuracies(logits)))
    return result


def _accuracy(logits: Tensor, labels: Tensor) -> float:
    if logits.isnan().any():  # argmax would count every such image as the first class.
        raise UserError("The method gave logits that are not numbers.")
    return 100 * (logits.argmax(dim=1).cpu() == labels).sum().item() / len(labels)

"""`fsp test`: a trained model's accuracy on episodes of unseen classes."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from episodes.cache import digest
from episodes.dataset import Dataset, open_dataset
from episodes.errors import UserError, some
from episodes.image_set import ImageSet
from episodes.sampler import derangement, sample_episodes
from fewshot_sp.config import Config, TestSettings
from fewshot_sp.config_files import flatten, to_flat
from fewshot_sp.evaluation.features import Embedder, FeatureCache
from fewshot_sp.evaluation.scoring import accuracies, episode_logits, interval
from fewshot_sp.heads import HEADS
from fewshot_sp.learner import Learner
from fewshot_sp.recipes import resolve_config
from fewshot_sp.runs import DEFAULT_RUN, Stage, find_stage, versions, write_json
from fewshot_sp.runtime import Runtime
from fewshot_sp.seen import Role, already_seen

log = logging.getLogger(__name__)

_PUBLISHED_VIEWS = 10


def evaluate(
    run: str | Path = DEFAULT_RUN,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    dataset: Dataset | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Tests a run's latest stage, or the checkpoint `init`. A run keeps the result, with each episode's."""
    checkpoint = Path(init) if init and Path(init).is_file() else None
    stage = None if checkpoint else find_stage(init or run, latest=True)
    resolved = _resolve(stage, config, settings or {})
    test, shots = resolved.test, resolved.test_shots
    head = test.head or ("prototype" if shots == 1 else "logistic")  # The published protocol.
    views = test.views or (_PUBLISHED_VIEWS if head == "logistic" else 1)
    test = test.model_copy(update={"shots": shots, "head": head, "views": views})
    runtime = Runtime.choose(device, resolved.precision)
    dataset = dataset or open_dataset(resolved.data, all_test=test.split == "test")
    if stage:
        learner = Learner.load(stage)
    else:
        trained_on = resolve_config(config).data.dataset if config else resolved.data.dataset
        learner = Learner.from_authors(
            Path(init or ""), resolved, trained_on, dataset.splits[test.split].classes
        )

    images, title = _unseen(dataset, test, learner)
    dataset.check({test.split: shots + test.queries})
    episodes = sample_episodes(images, test.ways, shots, test.queries, test.episodes, test.seed)
    learner.to(runtime.device)
    text = _text(learner, images, test)
    embed = FeatureCache(Embedder(learner.network, images, runtime, test.augment, test.seed))
    scores = accuracies(episode_logits(embed, episodes, text, HEADS[head], views), episodes)

    accuracy, ci95 = interval(scores)
    result = {
        "accuracy": accuracy,
        "ci95": ci95,
        **test.model_dump(exclude={"augment"}),
        "names": "none" if text is None else test.names,
        "dataset": title,
        "classes": len(images.classes),
        "resolution": images.resolution,
        "data_fingerprint": images.fingerprint,
        "weights": str(stage.path if stage else init),
        "trained_on": stage.record().dataset if stage else None,
        "backbone": learner.config.model.backbone,
        "text_encoder": None if learner.text is None else learner.config.text.encoder,
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    if stage:
        key = digest(embed.key, test.model_dump(), [each.name for each in images.classes])
        name = f"{test.split}-{test.ways}way-{test.shots}shot-{result['names']}-{key[:8]}.json"
        result["saved"] = str(stage.path / "results" / name)
        _save(stage.path / "results" / name, result | {"episode_accuracies": scores.tolist()})
    return result


def _resolve(stage: Stage | None, config: str | Path | None, settings: Mapping[str, Any]) -> Config:
    if stage is None:
        if not config and not flatten(settings).get("data.dataset"):
            raise UserError("A checkpoint records no settings. Pass the --config that it was trained with.")
        return resolve_config(config, settings)
    if stage.checkpoint.is_file():
        log.warning("%s was stopped early; this tests its weights so far.", stage.path)
    recorded = stage.config()
    resolved = resolve_config(config, settings, recorded)
    now, then = to_flat(resolved), to_flat(recorded)
    adjustable = ("test.", "data.", "precision")
    if fixed := [
        key for key in flatten(settings) if not key.startswith(adjustable) and now[key] != then[key]
    ]:
        raise UserError(f"Training fixed {some(fixed)}. To change that, train another run.")
    return recorded.model_copy(update={key: getattr(resolved, key) for key in ("test", "data", "precision")})


def _unseen(dataset: Dataset, test: TestSettings, learner: Learner) -> tuple[ImageSet, str]:
    """The split less the classes that the model knows, and the title that this may be reported under."""
    images = dataset.splits[test.split]
    # Validation classes are there to be selected on, and results on them say so.
    roles: list[Role] = ["trained", "selected"] if test.split == "test" else ["trained"]
    seen = already_seen(images, learner.seen, roles)
    remaining = len(images.classes) - len(seen)
    known = f" The model was trained or selected on {len(seen)} more: {some(seen)}." if seen else ""
    if remaining < test.ways:
        raise UserError(
            f"--ways {test.ways} needs that many unseen classes, and the {test.split} split of "
            f"{dataset.title} has {remaining}.{known}"
        )
    if not seen:
        return images, dataset.title
    log.warning("Scoring %d unseen classes.%s", remaining, known)
    return images.without(seen), f"{dataset.title} (the {remaining} unseen of {len(images.classes)} classes)"


def _text(learner: Learner, images: ImageSet, test: TestSettings) -> Tensor | None:
    if test.names == "shuffled" and learner.text is None:
        raise UserError("This model uses no text, so it has no names to shuffle. Run `fsp metatrain` first.")
    text = None if test.names == "none" else learner.class_vectors(images.classes)
    return text[derangement(len(text), test.seed)] if text is not None and test.names == "shuffled" else text


def _save(path: Path, result: dict[str, Any]) -> None:
    try:
        write_json(path, result)
    except OSError as error:  # Someone else's run can still be tested.
        log.warning("The result was not saved to %s: %s.", path, error.strerror)

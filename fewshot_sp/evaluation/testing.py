"""`fsp test`: a model's accuracy on episodes of unseen classes."""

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
from fewshot_sp.config_files import flatten
from fewshot_sp.evaluation.exchange import load_episodes, load_features, save_arrays
from fewshot_sp.evaluation.features import Embedder, FeatureCache
from fewshot_sp.evaluation.scoring import FeatureTable, accuracies, interval
from fewshot_sp.evaluation.subject import Subject
from fewshot_sp.heads.choice import FITTED, choose_head
from fewshot_sp.learner import Learner
from fewshot_sp.models.weights import tensor_digest
from fewshot_sp.runs import versions, write_json
from fewshot_sp.runtime import Runtime
from fewshot_sp.seen import Role, already_seen

log = logging.getLogger(__name__)

_PUBLISHED_VIEWS = 10


def evaluate(
    run: str | Path | None = None,
    *,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    init: str | Path | None = None,
    dataset: Dataset | None = None,
    device: str = "auto",
    save: str | Path | None = None,
    episodes_from: str | Path | None = None,
    features_from: str | Path | None = None,
    per_episode: bool = False,
) -> dict[str, Any]:
    """Tests a run's latest stage, the checkpoint `init`, or the pretrained backbone that `settings` name."""
    if save and Path(save).suffix != ".npz":
        raise UserError(f"--save takes a .npz file, not {save}.")
    subject = Subject.find(run, init, config, settings or {})
    test, shots = subject.config.test, subject.config.test_shots
    runtime = Runtime.choose(device, subject.config.precision)
    dataset = dataset or open_dataset(subject.config.data, all_test=test.split == "test")
    if not episodes_from:
        dataset.check({test.split: shots + test.queries})
    learner = subject.learner(dataset).to(runtime.device)
    name = _head_name(subject.config, learner, settings or {}, bool(features_from))
    head = choose_head(
        name, test.transductive, test.names == "only", lambda: subject.fitted_head(learner, dataset, runtime)
    )
    views = 1 if features_from else test.views or (_PUBLISHED_VIEWS if name == "logistic" else 1)

    images, title = _unseen(dataset, test, learner)
    if episodes_from:
        episodes = load_episodes(Path(episodes_from), images)
    else:
        episodes = sample_episodes(
            images, test.ways, shots, test.queries, test.episodes, test.seed, test.imbalance
        )
    if features_from:
        table = load_features(Path(features_from), images, episodes)
    else:
        embed = FeatureCache(Embedder(learner.network, images, runtime, test.augment, test.seed))
        table = FeatureTable.of(embed, episodes, _text(learner, images, test), views)
    logits = table.logits(episodes, head)
    scores = accuracies(logits, episodes)

    count, ways, shots = episodes.support.shape
    result = {
        **dict(zip(("accuracy", "ci95"), interval(scores), strict=True)),
        **test.model_dump(exclude={"augment"}),
        "episodes": count,
        "ways": ways,
        "shots": shots,
        "queries": episodes.query.shape[1] // ways,
        "head": name,
        "views": views,
        "names": "none" if table.text is None else test.names,
        "dataset": title,
        "classes": len(images.classes),
        "resolution": images.resolution,
        "data_fingerprint": images.fingerprint,
        "episodes_fingerprint": tensor_digest(episodes.support, episodes.query),
        **(
            _provenance(subject, learner)
            if not features_from
            else {"weights": str(features_from), "outside_data": None}
        ),
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    full = result | {"episode_accuracies": scores.tolist()}
    if save:
        save_arrays(Path(save), images, episodes, table, logits)
    if subject.stage and not features_from:
        file = f"{test.split}-{ways}way-{shots}shot-{result['names']}-{digest(full)[:8]}.json"
        _keep(subject.stage.path / "results" / file, full)
    return full if per_episode else result


def _head_name(config: Config, learner: Learner, settings: Mapping[str, Any], other_features: bool) -> str:
    name = config.test.head
    if name and ":" in name and flatten(settings).get("test.head") != name:
        raise UserError(f"A config file may not name code to run. Pass --head {name} yourself.")
    if other_features and name in FITTED:
        raise UserError(f"--head {name} is fitted to the model's own features, so it cannot take others.")
    if name:
        return name
    if not other_features and (learner.head or config.test.names == "only"):
        return "aligned"
    if config.test.transductive:
        return "prototype"
    if config.metatrain.metric == "euclidean":
        return "euclidean"
    return "prototype" if config.test_shots == 1 else "logistic"  # The published protocol.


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
    if test.names in ("shuffled", "only") and learner.text is None:
        raise UserError(f"--names {test.names} needs a model that uses text. Run `fsp metatrain` first.")
    text = None if test.names == "none" else learner.class_vectors(images.classes)
    return text[derangement(len(text), test.seed)] if text is not None and test.names == "shuffled" else text


def _provenance(subject: Subject, learner: Learner) -> dict[str, Any]:
    return {
        "weights": subject.name,
        "trained_on": subject.stage.record().dataset if subject.stage else None,
        "stopped_early": bool(subject.stage and not subject.stage.finished),
        "backbone": learner.config.model.backbone,
        "outside_data": learner.network.backbone.blueprint is not None,
        "text_encoder": None if learner.text is None else learner.config.text.encoder,
    }


def _keep(path: Path, result: dict[str, Any]) -> None:
    try:
        write_json(path, result)
    except OSError as error:  # Someone else's run can still be tested.
        log.warning("The result was not saved to %s: %s.", path, error.strerror)

"""`fsp test`: a model's accuracy on episodes of unseen classes."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from episodes.cache import digest
from episodes.dataset import Dataset
from episodes.errors import require_suffix
from episodes.files import write_json
from fewshot_sp.evaluation.exchange import load_episodes, load_features, save_arrays
from fewshot_sp.evaluation.scoring import accuracies, interval
from fewshot_sp.evaluation.subject import Subject
from fewshot_sp.evaluation.trial import Trial
from fewshot_sp.learner import Learner
from fewshot_sp.models.weights import tensor_digest
from fewshot_sp.runs import versions

log = logging.getLogger(__name__)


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
    require_suffix(save, "--save", ".npz")
    subject = Subject.find(run, init, config, settings or {})
    trial = Trial.prepare(subject, dataset, device, not episodes_from, bool(features_from))
    test, images, runtime = trial.test, trial.images, trial.runtime
    episodes = load_episodes(Path(episodes_from), images) if episodes_from else trial.episodes()
    table = (
        load_features(Path(features_from), images, episodes) if features_from else trial.features(episodes)
    )
    logits = table.logits(episodes, trial.head)
    scores = accuracies(logits, episodes)

    count, ways, shots = episodes.support.shape
    result = {
        **dict(zip(("accuracy", "ci95"), interval(scores), strict=True)),
        **test.model_dump(exclude={"augment"}),
        "episodes": count,
        "ways": ways,
        "shots": shots,
        "queries": episodes.query.shape[1] // ways,
        "head": trial.head_name,
        "views": table.prompted.shape[1],
        "names": "none" if table.text is None else test.names,
        "dataset": trial.title,
        "classes": len(images.classes),
        "resolution": images.resolution,
        "data_fingerprint": images.fingerprint,
        "episodes_fingerprint": tensor_digest(episodes.support, episodes.query),
        **(
            _provenance(subject, trial.learner)
            if not features_from
            else {"weights": str(features_from), "outside_data": None}
        ),
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    full = result | {"episode_accuracies": scores.tolist()}
    if save:
        runtime.team.lead(lambda: save_arrays(Path(save), images, episodes, table, logits))
    if subject.stage and not features_from and runtime.team.rank == 0:
        file = f"{test.split}-{ways}way-{shots}shot-{result['names']}-{digest(full)[:8]}.json"
        _keep(subject.stage.path / "results" / file, full)
    return full if per_episode else result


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

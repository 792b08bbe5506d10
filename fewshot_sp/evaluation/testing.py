"""`fsp test`: a model's accuracy on episodes of unseen classes."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import torch

from episodes.cache import digest
from episodes.dataset import Dataset
from episodes.errors import UserError
from episodes.files import write_json
from episodes.sampler import Episodes
from fewshot_sp.config.schema import span_text
from fewshot_sp.evaluation.exchange import claim_arrays, load_episodes, load_features, save_arrays
from fewshot_sp.evaluation.fingerprint import EpisodesFingerprint, training_recipe, training_shots
from fewshot_sp.evaluation.trial import Trial
from fewshot_sp.heads.scoring import interval
from fewshot_sp.runs import versions
from fewshot_sp.runs.tensors import state_digest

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
    """The accuracy in percent and its 95% interval, with the weights, names and classes that gave it.

    Args:
        run: A run, whose last stage is scored, or a stage. Without it, a pretrained `model.backbone` is.
        config: A recipe's name or a YAML file, for its `data` and `test` settings.
        settings: Dotted keys and their values, as --set takes them.
        init: An authors' checkpoint, to score in place of a run.
        dataset: The data, in place of what the settings name.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
        save: A `.npz` file for the episodes, features and logits.
        episodes_from, features_from: `.npz` files whose episodes or features replace ours.
        per_episode: Adds `episode_accuracies`.
    """
    saved = save and claim_arrays(save, [file for file in (episodes_from, features_from, init) if file])
    options = {"draws_episodes": not episodes_from, "other_features": bool(features_from)}
    trial = Trial.prepare(init or run, settings, device, config=config, dataset=dataset, **options)
    test, images, runtime = trial.test, trial.images, trial.runtime
    if (varies := bool(test.max_ways or test.max_shots)) and (save or episodes_from):
        raise UserError("--save and --episodes-from hold episodes of one shape, so they take no range.")
    batches: Callable[[], Iterable[Episodes]] = trial.batches
    first = load_episodes(Path(episodes_from), images) if episodes_from else None
    first = first or next(trial.batches(test.episodes if save else None))
    count = len(first) if episodes_from else test.episodes
    if len(first) == count:
        batches = lambda: [first]  # noqa: E731

    # The episodes are drawn twice, first to find their images, since there may be too many to keep.
    fingerprint, (as_support, as_query) = (
        EpisodesFingerprint(count),
        torch.zeros(2, len(images), dtype=torch.bool),
    )
    for episodes in batches():
        as_support[episodes.support], as_query[episodes.query] = True, True
        fingerprint.add("support", episodes.support)
        if episodes.shots is not None:
            fingerprint.add("support", episodes.shots)
    drawn = as_support.nonzero()[:, 0], as_query.nonzero()[:, 0]
    table = load_features(Path(features_from), images, *drawn) if features_from else trial.features(*drawn)
    parts = []
    for episodes in batches():
        parts.append(table.accuracies(episodes, trial.head))
        fingerprint.add("query", episodes.query)
    scores = torch.cat(parts)

    _, ways, shots = first.support.shape
    result = {
        **dict(zip(("accuracy", "ci95"), interval(scores), strict=True)),
        **test.model_dump(exclude={"augment"}),
        "episodes": count,
        "ways": ways,
        "shots": test.shots if varies else shots,
        "queries": first.query.shape[1] // ways,
        "views": table.prompted.shape[1],
        "names": "none" if table.text is None else test.names,
        "dataset": trial.title,
        "classes": len(images.classes),
        "classes_scored": trial.classes_scored,
        "class_names": {entry.id: None if table.text is None else entry.name for entry in images.classes},
        "left_out_classes": trial.unseen.left_out_classes,
        "left_out_images": trial.unseen.left_out_images,
        "resolution": images.resolution,
        "data_fingerprint": images.fingerprint,
        "episodes_fingerprint": str(fingerprint),
        **({"weights": str(features_from), "outside_data": None} if features_from else _provenance(trial)),
        "device": runtime.device.type,
        "precision": runtime.precision,
        "versions": versions(),
    }
    full = result | {"episode_accuracies": scores.tolist()}
    if saved:
        logits = table.logits(first, trial.head)
        runtime.team.on_rank_zero(lambda: save_arrays(saved, images, first, table, logits))
    if (stage := trial.weights.stage) and not features_from and runtime.team.rank == 0:
        shape = f"{span_text(result, 'ways')}way-{span_text(result, 'shots')}shot"
        file = f"{test.split}-{shape}-{result['names']}-{digest(full)[:8]}.json"
        _keep(stage.path / "results" / file, full)
    return full if per_episode else result


def _provenance(trial: Trial) -> dict[str, Any]:
    weights, learner = trial.weights, trial.learner
    backbone, own_text = learner.network.model.backbone, learner.text and learner.text.settings.encoder
    recipe, seeds = training_recipe(weights.stage) if weights.stage else (None, [])
    return {
        "recipe": recipe,
        "training_seeds": seeds,
        "training_shots": weights.stage and training_shots(weights.stage),
        "weights": str(weights.path or backbone),
        "weights_digest": state_digest(learner.state_dict()),
        "trained_on": weights.trained_on,
        "stopped_early": weights.stopped_early,
        "stale": weights.stale,
        "may_be_selected_on_test": weights.may_be_selected_on_test,
        "method": learner.method_name,
        "backbone": backbone,
        "outside_data": learner.network.backbone.outside_data,
        "text_encoder": backbone if trial.needs.text == "shared" and trial.text is not None else own_text,
    }


def _keep(path: Path, result: dict[str, Any]) -> None:
    try:
        write_json(path, result)
    except OSError as error:  # Someone else's run can still be tested.
        log.warning("The result was not saved to %s: %s.", path, error.strerror)

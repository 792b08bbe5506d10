"""A classifier as one safetensors file, which opens offline."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from episodes.errors import UserError, first_line
from episodes.names import ImageClass
from episodes.outputs import claim_output
from fewshot_sp.config import resolve_config
from fewshot_sp.config.files import Flat, to_config, to_flat
from fewshot_sp.methods.learner import restore_learner
from fewshot_sp.prediction.answers import Answerer
from fewshot_sp.prediction.classifier import Classifier, Examples
from fewshot_sp.prediction.format_1 import FixedClassifier
from fewshot_sp.runs.tensors import read_metadata, read_weights, save_weights, snapshot, under

FORMAT = 2


def claim_classifier(path: str | Path, inputs: Iterable[str | Path] = ()) -> Path:
    return claim_output(path, lambda file: "classifier_format" in read_metadata(file), "classifier", inputs)


def save_classifier(classifier: Answerer, path: str | Path) -> None:
    """It holds the examples' features, but neither their pixels nor their paths."""
    target, backbone = claim_classifier(path), classifier.network.backbone.metadata()
    if isinstance(classifier, FixedClassifier):
        save_weights(snapshot(classifier), target, classifier.metadata)
        return
    assert isinstance(classifier, Classifier)
    state = {f"learner.{key}": value for key, value in snapshot(classifier.learner).items()}
    state |= {
        f"examples.{key}": value
        for key, value in (classifier.examples._asdict() if classifier.examples else {}).items()
    }
    state |= {} if classifier.text is None else {"text": classifier.text}
    for name, content in classifier.text_files.items():
        state[f"files.{name}"] = torch.frombuffer(bytearray(content), dtype=torch.uint8)
    facts = {
        "classifier_format": FORMAT,
        "config": {
            key: value for key, value in to_flat(classifier.config).items() if not key.startswith("data.")
        },
        "has_method": classifier.learner.method_name is not None,
        "labels": classifier.labels,
        "classes": [vars(entry) for entry in classifier.classes],
        "sample_range": classifier.sample_range,
    }
    try:
        metadata = {key: json.dumps(value) for key, value in facts.items()}
    except TypeError as error:
        raise UserError(f"Only text and numbers can be saved as labels: {first_line(error)}.") from None
    save_weights({key: value.contiguous() for key, value in state.items()}, target, metadata | backbone)


def load_classifier(path: str | Path, settings: Flat | None = None) -> Answerer:
    """`settings` may hold `precision`, and `allow` for any plug-in that the file names."""
    file = Path(path).expanduser()
    metadata = read_metadata(file)
    if (found := metadata.get("classifier_format")) not in ("1", str(FORMAT)):
        raise UserError(
            f"{path} "
            + (f"has format {found}; upgrade fewshot-sp." if found else "is not a saved classifier.")
        )
    state = read_weights(file)
    try:
        if found == "1":
            return FixedClassifier(state, metadata, file, settings or {})
        facts: dict[str, Any] = {key: json.loads(metadata[key]) for key in metadata.keys() - {"checksum"}}
        config = resolve_config(None, settings, to_config(facts["config"]))
        files = {Path(name).name: value.numpy().tobytes() for name, value in under(state, "files.").items()}
        with tempfile.TemporaryDirectory() as folder:
            for name, content in files.items():
                Path(folder, name).write_bytes(content)
            learner = restore_learner(
                config, under(state, "learner."), file, Path(folder), facts["has_method"]
            )
        classifier = Classifier(learner, config, files)
        classifier.labels, classifier.sample_range = facts["labels"], facts["sample_range"]
        classifier.classes = [ImageClass(**entry) for entry in facts["classes"]]
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path} is damaged: {first_line(error)}.") from None
    # Copies, so that nothing keeps the file mapped while it is saved over.
    examples = {key: value.clone() for key, value in under(state, "examples.").items()}
    classifier.examples = Examples(**examples) if examples else None
    classifier.text = state["text"].clone() if "text" in state else None
    return classifier

"""`fsp predict` and `fsp export`."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from episodes.dataset import open_dataset
from episodes.errors import UserError, require_suffix
from episodes.files import replacing, write_text
from episodes.image_set import ImageSet
from episodes.settings import DataSettings
from episodes.sources.folders import image_files, walk
from fewshot_sp.prediction.classifier import Answer, Classifier, load_learner
from fewshot_sp.prediction.decision import HeldOut
from fewshot_sp.runtime import Runtime
from fewshot_sp.tables import as_csv

Result = dict[str, Any]
Where = str | Path | None

_SUSPECT = 0.1  # A support image whose own label is less likely than this, and not the likeliest.


def predict(
    images: Sequence[str | Path] = (),
    *,
    top: int | None = None,
    reject: bool = False,
    out: Where = None,
    save: Where = None,
    device: str = "auto",
    **source: Where,
) -> Result:
    """One row for each image. `source` names the classifier, as `find_classifier` takes it."""
    if not images and not save:
        raise UserError("Name some images to label, or a file to --save the classifier in.")
    require_suffix(out, "--out", ".csv")
    if save and Path(save).exists():
        Classifier.load(save)  # Only another classifier may be replaced.
    paths, runtime = list(_files(images)), Runtime.choose(device)
    classifier, support = find_classifier(runtime, **source)
    threshold = classifier.rejection_threshold() if reject else -1
    if save:
        classifier.save(save)
    answers = zip(paths, classifier.answers(paths, runtime, len(paths)), strict=True)
    rows = [{"path": path} | _row(answer, classifier.labels, top, threshold) for path, answer in answers]
    if out:
        write_text(Path(out), "\ufeff" + as_csv(_csv_rows(rows)) + "\n")  # Excel needs the mark to see UTF-8.
    return {"predictions": rows, "unreadable": sum("error" in row for row in rows), "support": support}


def export(*, out: str | Path, device: str = "auto", **source: Where) -> Result:
    """One ONNX file: uint8 squares in, probabilities and familiarity out, the rest as metadata."""
    require_suffix(out, "--out", ".onnx")
    if not find_spec("onnxscript"):
        raise UserError("Exporting needs the `onnx` extra: pip install onnx onnxscript")
    classifier, support = find_classifier(Runtime.choose(device), **source)
    preprocessing, threshold = classifier.network.preprocessing, classifier.decision.threshold
    program = torch.onnx.export(
        classifier.cpu(),
        (torch.zeros(2, preprocessing.size, preprocessing.size, 3, dtype=torch.uint8),),
        input_names=["pixels"],
        output_names=["probabilities", "familiarity"],
        dynamic_shapes=({0: "images"},),
        verbose=False,
    )
    assert program is not None
    metadata = {
        "labels": classifier.labels,
        "preprocessing": preprocessing.model_dump(include={"size", "resize", "crop", "interpolation"}),
        "reject_below": None if threshold.isnan() else threshold.item(),
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported it.
    with replacing(Path(out)) as temporary:
        program.save(temporary, external_data=False)
    return {"out": os.fspath(out), "support": support}


def find_classifier(
    runtime: Runtime,
    support: Where = None,
    class_names: Where = None,
    run: Where = None,
    backbone: Where = None,
    classifier: Where = None,
) -> tuple[Classifier, Result | None]:
    """A saved classifier, or one fitted to `support` with a report on those images."""
    if classifier and not (support or class_names or run or backbone):
        return Classifier.load(classifier), None
    if classifier or not support:
        raise UserError(
            "Give either --support DIR, with any --run or --backbone, or --classifier FILE alone."
        )
    settings = DataSettings(path=str(support), class_names=str(class_names) if class_names else None)
    dataset = open_dataset(settings, all_test=True)
    dataset.check({"test": 1})
    images = dataset.pooled()
    names = [each.label for each in images.classes]
    labels = [
        name if names.count(name) == 1 else each.id for name, each in zip(names, images.classes, strict=True)
    ]
    fitted, held_out = Classifier.fit(
        load_learner(run, str(backbone) if backbone else None),
        (images.store.content(row) for row in images.rows),
        torch.from_numpy(images.labels),
        images.classes,
        labels,
        runtime,
    )
    return fitted, _support_report(images, held_out, labels)


def _support_report(images: ImageSet, held_out: HeldOut, labels: list[str]) -> Result:
    given, guessed = torch.from_numpy(images.labels)[held_out.indices], held_out.probabilities.argmax(dim=1)
    suspects = [
        {
            "path": images.origin(index),
            "label": labels[own],
            "looks_like": labels[guess],
            "probability": row[guess].item(),
        }
        for index, own, guess, row in zip(
            held_out.indices, given, guessed, held_out.probabilities, strict=True
        )
        if own != guess and row[own] < _SUSPECT
    ]
    return {
        "classes": len(labels),
        "images": len(images),
        "leave_one_out_accuracy": 100 * (given == guessed).double().mean().item() if len(given) else None,
        "suspects": sorted(suspects, key=lambda each: -each["probability"]),
    }


def _row(answer: Answer, labels: list[Any], top: int | None, threshold: float) -> Result:
    if isinstance(answer, UserError):
        return {"label": None, "probability": None, "error": str(answer)}
    probabilities, familiarity = answer
    ranked = probabilities.argsort(descending=True)[: top or 1].tolist()
    best = [{"label": labels[label], "probability": probabilities[label].item()} for label in ranked]
    row = best[0] | {"familiarity": familiarity} | ({"top": best} if top else {})
    return row | {"label": None} if familiarity < threshold else row


def _csv_rows(rows: list[Result]) -> Iterator[list[object]]:
    yield ["path", "rank", "label", "probability", "familiarity", "error"]
    for row in rows:
        for rank, answer in enumerate([row] if row["label"] is None else row.get("top", [row]), 1):
            yield [
                row["path"],
                rank,
                answer["label"],
                answer["probability"],
                row.get("familiarity"),
                row.get("error"),
            ]


def _files(images: Sequence[str | Path]) -> Iterator[str]:
    for given in images:
        if not Path(given).is_dir():
            yield os.fspath(given)
        elif found := image_files(list(walk(Path(given)))):
            yield from found
        else:
            raise UserError(f"{given} holds no images.")

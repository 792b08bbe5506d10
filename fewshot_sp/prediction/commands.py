"""`fsp predict`, `fsp score` and `fsp export`."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from episodes.errors import UserError, require_suffix
from episodes.files import write_text
from episodes.outputs import claim_output
from episodes.photos import Photos
from fewshot_sp.prediction.answers import Answerer, Result
from fewshot_sp.prediction.onnx import claim_onnx, write_onnx
from fewshot_sp.prediction.report import claim_report, write_report
from fewshot_sp.prediction.scoring import scored
from fewshot_sp.prediction.sorting import claim_folder
from fewshot_sp.prediction.sorting import sort_into as sort_photos
from fewshot_sp.prediction.sources import Source, Where, image_paths
from fewshot_sp.prediction.storage import claim_classifier, save_classifier
from fewshot_sp.prediction.suggestions import suggestions
from fewshot_sp.runs.tables import as_csv

log = logging.getLogger(__name__)

_CSV_HEADER = ["path", "rank", "label", "probability", "familiarity", "error"]


def predict(
    images: Sequence[str | Path] = (),
    *,
    support: Where = None,
    class_names: Where = None,
    run: Where = None,
    backbone: Where = None,
    classifier: Where = None,
    head: str | None = None,
    names: str | None = None,
    top: int | None = None,
    reject: bool = False,
    keep_known: float | None = None,
    suggest: int | None = None,
    out: Where = None,
    save: Where = None,
    sort_into: Where = None,
    link: bool = False,
    report: Where = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Result:
    """Labels images, and returns a row for each under `predictions`.

    Args:
        images: Files, and folders to search.
        support: Labelled examples, in any layout.
        class_names: A list or table of classes. One that `support` lacks is known by its name alone.
        run, backbone: The run, or else the pretrained backbone, that embeds the images.
        classifier: A saved one, in their place. `support` and `class_names` then add to it.
        head: How features are classified. The default is `names`, or the run's own.
        names: `none` leaves the classes' names unused.
        top: Lists that many of the likeliest classes.
        reject, keep_known: Allows "none of these", while keeping that share of known photos.
        suggest: Lists that many images under `suggestions`, as those most worth labelling next.
        out, save, report: Files for the rows as CSV, for the classifier, and for an HTML page.
        sort_into, link: A folder that gets a copy of each image, or a link to it, under its label.
        settings: Dotted keys and their values, as --set takes them.
        device: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`.
    """
    if not images and (not save or out or suggest or sort_into or report):
        raise UserError("Name some images to label, or only a file to --save the classifier in.")
    if link and not sort_into:
        raise UserError("--link says how to sort. Add --sort-into DIR.")
    require_suffix(out, "--out", ".csv")
    source = Source(support, class_names, run, backbone, classifier, head, names, settings, device)
    folder = sort_into and claim_folder(sort_into, [support, run])
    paths = list(image_paths(images, folder or None))
    inputs = [*paths, *source.files()]
    files = [
        out and claim_output(out, _is_predictions, "table of predictions", inputs),
        save and claim_classifier(save, inputs),
        report and claim_report(report, inputs),
    ]
    if any(first and first == second for first, second in itertools.combinations(files, 2)):
        raise UserError("--out, --save and --report each need a file of their own.")

    model, summary = source.find()
    threshold = _threshold(model, reject, keep_known)
    if save:
        save_classifier(model, save)
    answers = model.answers(paths, device, threshold)
    rows = [answers.row(index, top) for index in range(len(paths))]
    result = {"predictions": rows, "unreadable": len(answers.faults), "support": summary}
    if suggest:
        result["suggestions"] = [rows[index] for index in suggestions(model, answers, suggest)]
    if files[0]:
        # Excel needs the mark to see UTF-8.
        write_text(Path(files[0]), "\ufeff" + as_csv(_csv_rows(rows)) + "\n")
    for index, place in (sort_photos(answers, folder, link) if folder else {}).items():
        rows[index]["sorted_to"] = os.fspath(place)
    if files[2]:
        write_report(Path(files[2]), answers, summary, _example_photos(source))
    return result


def score(
    data: str | Path,
    *,
    support: Where = None,
    class_names: Where = None,
    run: Where = None,
    backbone: Where = None,
    classifier: Where = None,
    head: str | None = None,
    names: str | None = None,
    reject: bool = False,
    keep_known: float | None = None,
    report: Where = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Result:
    """`accuracy`, `per_class`, `confusion` and `mean_probability` on labelled `data`, in any layout.

    The other arguments are `predict`'s. Photos that are among the classifier's examples are left out.
    """
    source = Source(support, class_names, run, backbone, classifier, head, names, settings, device)
    dataset = source.dataset(data)
    page = report and claim_report(report, [*dataset.files(), *source.files()])
    model, summary = source.find()
    given = dataset.pooled()
    images = given.without_images(model.seen_digests)
    if not len(images):
        raise UserError(f"The classifier has learnt from every photo in {data}. Score it on others.")
    if left_out := len(given) - len(images):
        log.warning("Left out %d photos that the classifier has learnt from.", left_out)
    labels = [images.classes[way].id for way in images.labels]
    answers = model.answers(Photos.of(images), device, _threshold(model, reject, keep_known)).whole()
    result = scored(model, answers, labels) | {"left_out": left_out, "support": summary}
    if page:
        write_report(page, answers, summary, _example_photos(source), result, labels)
    return result


def export(
    *,
    out: str | Path,
    support: Where = None,
    class_names: Where = None,
    run: Where = None,
    backbone: Where = None,
    classifier: Where = None,
    head: str | None = None,
    names: str | None = None,
    keep_known: float | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
) -> Result:
    """Writes the classifier to the ONNX file `out`. The other arguments are `predict`'s."""
    source = Source(support, class_names, run, backbone, classifier, head, names, settings, device)
    path = claim_onnx(out, source.files())
    model, summary = source.find()
    threshold = None if keep_known is None else model.threshold(keep_known)
    with suppress(UserError):  # A classifier of format 1 may have none.
        threshold = model.threshold(keep_known)
    write_onnx(model, path, threshold)
    return {"out": os.fspath(out), "support": summary}


def _threshold(model: Answerer, reject: bool, keep_known: float | None) -> float | None:
    if keep_known is not None and not reject:
        raise UserError('--keep-known sets how readily "none of these" is answered. Add --reject.')
    return model.threshold(keep_known) if reject else None


def _example_photos(source: Source) -> Photos | None:
    return Photos.of(examples.pooled()) if (examples := source.examples) else None


def _is_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8-sig") as file:
        return file.readline().strip() == ",".join(_CSV_HEADER)


def _csv_rows(rows: list[Result]) -> Iterator[Sequence[object]]:
    yield _CSV_HEADER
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

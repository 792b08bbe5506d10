"""`fsp predict`: labels for new images, from a run and a few examples of each class."""

import csv
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from episodes.cache import replacing
from episodes.dataset import open_dataset
from episodes.decoding import decode
from episodes.errors import UserError
from episodes.image_set import ImageSet
from episodes.loader import centre_crops
from episodes.progress import progress
from episodes.settings import DataSettings
from episodes.sources.folders import image_files, walk
from fewshot_sp.evaluation.features import Embedder
from fewshot_sp.heads import prototype
from fewshot_sp.learner import Learner
from fewshot_sp.runs import find_stage
from fewshot_sp.runtime import Runtime

Row = dict[str, Any]


def predict(
    images: Sequence[str | Path],
    *,
    support: str | Path,
    run: str | Path,
    class_names: str | Path | None = None,
    top: int | None = None,
    out: str | Path | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """One row for each image. An unreadable image has an `error` in place of a label."""
    if out and Path(out).suffix.lower() != ".csv":
        raise UserError(f"--out takes a .csv file, not {out}.")
    paths = list(_files(images))
    learner = Learner.load(find_stage(run, latest=True))
    runtime = Runtime.choose(device, learner.config.precision)
    data = DataSettings(path=str(support), class_names=class_names and str(class_names))
    dataset = open_dataset(data, all_test=True)
    dataset.check({"test": 1})
    classifier = _Classifier(learner.to(runtime.device), dataset.splits["test"], runtime)

    size = classifier.embedder.batch_size
    batches = (paths[start : start + size] for start in progress(range(0, len(paths), size), "Predicting"))
    rows = [row for batch in batches for row in classifier.rows(batch, top)]
    if out:
        _write_csv(rows, Path(out))
    return {"predictions": rows, "unreadable": sum("error" in row for row in rows)}


class _Classifier:
    def __init__(self, learner: Learner, support: ImageSet, runtime: Runtime) -> None:
        self.learner, self.runtime = learner, runtime
        self.labels = [each.name or each.id for each in support.classes]
        self.embedder = Embedder(learner.network, support, runtime)
        [features] = self.embedder(torch.arange(len(support)), [learner.class_vectors(support.classes)])
        self.centres = torch.stack([each.mean(dim=0) for each in features.split(support.counts.tolist())])

    def rows(self, paths: list[str], top: int | None) -> list[Row]:
        rows: list[Row] = [{"path": path, "label": None, "probability": None} for path in paths]
        crops, readable = [], []
        for row in rows:
            try:
                crops.append(centre_crops([decode(row["path"])], self.learner.network.preprocessing))
                readable.append(row)
            except UserError as error:
                row["error"] = str(error)
        for row, probabilities in zip(
            readable, self._probabilities(torch.cat(crops)) if crops else [], strict=True
        ):
            ranked = probabilities.argsort(descending=True)[: top or 1].tolist()
            best = [
                {"label": self.labels[label], "probability": probabilities[label].item()} for label in ranked
            ]
            row |= best[0] | ({"top": best} if top else {})
        return rows

    @torch.no_grad()
    def _probabilities(self, images: Tensor) -> Tensor:
        with self.runtime.autocast():
            features = self.learner.network(images.to(self.runtime.device))
        cosines = prototype(self.centres[None, :, None], features[None])[0]
        return (cosines / self.learner.config.metatrain.temperature).softmax(dim=1).cpu()


def _files(images: Sequence[str | Path]) -> Iterator[str]:
    for given in images:
        if not Path(given).is_dir():
            yield os.fspath(given)
        elif found := image_files(list(walk(Path(given)))):
            yield from found
        else:
            raise UserError(f"{given} holds no images.")


def _write_csv(rows: list[Row], path: Path) -> None:
    def as_text(cell: object) -> object:
        """A spreadsheet would run a cell that starts like a formula."""
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(["path", "rank", "label", "probability", "error"])
        for row in rows:
            for rank, answer in enumerate(row.get("top", [row]), 1):
                cells = [row["path"], rank, answer["label"], answer["probability"], row.get("error")]
                writer.writerow(map(as_text, cells))

"""Which classes and images some weights may be scored on, and under which names."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

from episodes.benchmarks import benchmarks
from episodes.dataset import Dataset
from episodes.errors import UserError, some
from episodes.image_set import ImageSet
from episodes.names import ImageClass, canonical, name_classes, readable
from fewshot_sp.config.schema import TestSettings
from fewshot_sp.runs import Stage
from fewshot_sp.runs.seen import ROLES, KnownClass, Seen, class_digests
from fewshot_sp.text.source import VECTOR_FILE
from fewshot_sp.text.vector_file import read_vectors

log = logging.getLogger(__name__)


class Unseen(NamedTuple):
    images: ImageSet
    title: str  # What results on them may be reported under.
    left_out_classes: list[str]
    left_out_images: int


def unseen(dataset: Dataset, test: TestSettings, seen: Seen, trained_on: str | None) -> Unseen:
    """The split less what the model has `seen`, which was trained on the dataset titled `trained_on`."""
    images = dataset.splits[test.split]
    # Validation classes are there to be selected on, and results on them say so.
    roles = ROLES if test.split == "test" else ROLES[:1]
    known, title = seen.classes_in(images, roles), dataset.title
    kept = images.without(known)
    why = f" The model was trained or selected on {len(known)} more: {some(known)}." if known else ""
    if len(kept.classes) < (ways := test.max_ways or test.ways):
        raise UserError(
            f"--ways {ways} needs that many unseen classes, and the {test.split} split of "
            f"{title} has {len(kept.classes)}.{why}"
        )
    if known:
        log.warning("Scoring %d unseen classes.%s", len(kept.classes), why)
        title += f" (the {len(kept.classes)} unseen of {len(images.classes)} classes)"
    # A benchmark's own few repeats are part of it, and figures without them would not be comparable.
    is_published = dataset.title == trained_on and trained_on in benchmarks()
    digests = seen.digests(() if is_published else roles)
    if repeats := int(np.isin(kept.digests, digests).sum()):
        kept, title = kept.without_images(digests), f"{title} (less {repeats:,} seen images)"
        log.warning("Left out %d images that the model was trained or selected on.", repeats)
    return Unseen(kept, title, [image_class.id for image_class in known], repeats)


def with_recorded_names(images: ImageSet, stage: Stage) -> ImageSet:
    """A class that the run knows keeps the name that it had there, unless it was given another."""
    known = [entry for entry in stage.record().classes or _format_1_classes(stage, images) if entry.name]
    digests = class_digests(images)

    def named(image_class: ImageClass) -> ImageClass:
        id = image_class.id
        if image_class != ImageClass(id, readable(id)):
            return image_class
        # A bare number may mean anything in other data, so only its images identify such a class.
        matches = (
            entry
            for entry in known
            if (entry.id == id and (image_class.name or not entry.samples))
            or (entry.has_images(digests[image_class]) and (entry.id == id or not image_class.name))
        )
        return next((ImageClass(id, entry.name, entry.description) for entry in matches), image_class)

    return ImageSet(images.store, {named(image_class): rows for image_class, rows in images.by_class()})


def _format_1_classes(stage: Stage, images: ImageSet) -> list[KnownClass]:
    """That format kept the names only in their table, and as the keys of the text vectors."""
    data, vectors = stage.config().data, stage.path / VECTOR_FILE
    ids = [id for split in (data.classes or {}).values() for id in split] or [
        entry.id for entry in images.classes
    ]
    if not vectors.is_file() or not {entry.id for entry in images.classes} & set(ids):
        return []
    if not data.class_names:  # It did not divide AnnualCrop into words.
        keys = {canonical(key).replace(" ", ""): key for key in read_vectors(vectors)}
        return [KnownClass(id=id, name=keys.get(canonical(readable(id)).replace(" ", ""), "")) for id in ids]
    if not Path(data.class_names).is_file():
        raise UserError(
            f"The run's class names were in {data.class_names}, which is gone. Pass --class-names."
        )
    return [
        KnownClass(**vars(entry)) for entry in name_classes(ids, Path(data.class_names), extra_names=True)
    ]

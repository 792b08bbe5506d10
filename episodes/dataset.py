"""A dataset: checked images, named classes, and their split."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from episodes.benchmarks import CIFAR_BENCHMARKS, Benchmark, benchmarks
from episodes.errors import UserError, some
from episodes.image_set import ImageSet
from episodes.names import ImageClass, canonical, name_classes
from episodes.settings import SPLITS, DataSettings, Split
from episodes.sources import find_source
from episodes.sources.base import Source
from episodes.sources.downloads import download
from episodes.sources.shapes import shapes
from episodes.splits import ClassSplit, checked_split, split_classes
from episodes.store import ImageStore, pack

log = logging.getLogger(__name__)

_REPEATS_LISTED = 50


@dataclass(frozen=True)
class Dataset:
    title: str  # What results are reported under.
    layout: str
    splits: dict[Split, ImageSet]
    unreadable: dict[Split, list[str]]
    notes: list[str]

    @property
    def classes(self) -> list[ImageClass]:
        return [image_class for images in self.splits.values() for image_class in images.classes]

    def pooled(self) -> ImageSet:
        """Every class, whatever its split."""
        rows = {each: rows for images in self.splits.values() for each, rows in images.by_class()}
        return ImageSet(self.splits["test"].store, rows)

    def problems(self, split: Split, images_per_class: int) -> list[str]:
        images = self.splits[split]
        return self.unreadable[split] + [
            f'class "{image_class}" has {count} images; an episode needs {images_per_class}'
            for image_class, count in zip(images.classes, images.counts, strict=True)
            if count < images_per_class
        ]

    def check(self, needed: Mapping[Split, int], later: Mapping[Split, int] | None = None) -> None:
        """Reports all that is wrong at once. Both map a split to the images that each class must have.

        A fault in a split that is only needed `later` is a warning.
        """
        for note in self.notes:
            log.info(note)
        now, eventually = (
            [problem for split, count in splits.items() for problem in self.problems(split, count)]
            for splits in (needed, later or {})
        )
        listing = "".join(f"\n  {problem}" for problem in dict.fromkeys(now + eventually))
        if now:
            raise UserError(
                f"The data in {self.title} needs attention:{listing}\nMend or remove these. "
                "--set data.skip_unreadable=true skips unreadable files, and small classes need fewer shots "
                "or queries, as in --set metatrain.queries=5 test.queries=5."
            )
        if eventually:
            log.warning("Training can go on, but later stages will need these mended:%s", listing)


def open_dataset(settings: DataSettings, source: Source | None = None, all_test: bool = False) -> Dataset:
    """Finds, checks and packs the data. With `all_test`, a user's own classes all go to the test split."""
    benchmark = benchmarks().get(settings.dataset or "")
    source = source or _source(settings, benchmark)
    if benchmark and benchmark.name not in CIFAR_BENCHMARKS:  # Most of ImageNet is in neither benchmark.
        store = pack(source, lambda label: benchmark.identify(label) is not None, benchmark.name)
    else:
        store = pack(source)

    ids, notes = _class_ids(store, benchmark)
    rows: dict[str, list[int]] = {id: [] for id in ids.values()}
    for row, label in enumerate(store.labels):
        if label in ids:
            rows[ids[label]].append(row)
    if not rows:
        raise UserError(f"{settings.path or source.layout} holds no class of {settings.dataset or 'images'}.")

    if settings.classes is not None:
        split = checked_split(settings.classes, rows)
        if left_out := sorted(set(rows).difference(*split.values())):
            notes.append(f"Left out, as data.classes puts them in no split: {some(left_out)}.")
    elif benchmark:
        split = {name: [id for id in official if id in rows] for name, official in benchmark.classes.items()}
    elif all_test and not settings.dataset:
        split = {"train": [], "val": [], "test": list(rows)}
    else:
        split, how = split_classes(
            {id: {store.splits[row] for row in rows[id]} for id in rows if rows[id]}, settings.split_seed
        )
        split["train"] += [id for id in rows if not rows[id]]  # So that their unreadable files are listed.
        notes += [how] if how else []

    table = Path(settings.class_names) if settings.class_names else None
    classes = {each.id: each for each in name_classes(list(rows), table)}
    splits = {name: ImageSet(store, {classes[id]: rows[id] for id in split[name]}) for name in SPLITS}
    unreadable = {
        name: [message for label, message in store.unreadable if ids.get(label) in split[name]]
        for name in SPLITS
    }
    if settings.skip_unreadable:
        notes += [f"Skipped {message}." for messages in unreadable.values() for message in messages]
        unreadable = {name: [] for name in SPLITS}
    notes = [*source.notes, *notes, *_repeated_images(store, splits)]
    return Dataset(_title(settings, benchmark, split, splits), source.layout, splits, unreadable, notes)


def _source(settings: DataSettings, benchmark: Benchmark | None) -> Source:
    if settings.dataset == "shapes":
        if settings.path:
            raise UserError(
                "`shapes` is drawn from a seed and reads no files. Leave out --dataset or --data."
            )
        return shapes(settings.split_seed)
    if settings.path:
        return find_source(Path(settings.path), benchmark, settings)
    if benchmark:
        return find_source(download(benchmark), benchmark)
    raise UserError("No data is named. Pass --dataset NAME or --data PATH.")


def _class_ids(store: ImageStore, benchmark: Benchmark | None) -> tuple[dict[str, str], list[str]]:
    """The class of each label, and notes on labels that were dropped or merged."""
    labels = sorted({*store.labels, *(label for label, _ in store.unreadable)})
    if benchmark:
        ids = {label: id for label in labels if (id := benchmark.identify(label))}
        strays = [label for label in labels if label not in ids]
        if len(strays) > len(ids) and 2 * len(ids) < len(benchmark.ids):
            raise UserError(
                f"This data is not {benchmark.name}: it has the classes {some(strays, 4)}. For classes of "
                "your own, give --data alone, or keep the config and add --set data.dataset=null."
            )
        return ids, [f"Ignored, as no class of {benchmark.name}: {some(strays)}."] if strays else []
    spellings: dict[str, str] = {}
    ids = {label: spellings.setdefault(canonical(label), label) for label in labels}
    return ids, [f'"{label}" and "{id}" are taken as one class.' for label, id in ids.items() if label != id]


def _title(
    settings: DataSettings, benchmark: Benchmark | None, split: ClassSplit, splits: dict[Split, ImageSet]
) -> str:
    if settings.dataset == "shapes":
        return "shapes (synthetic)"
    if not benchmark:
        return f"{Path(settings.path).name} (own classes)" if settings.path else "own classes"

    def is_official(name: Split) -> bool:
        images = splits[name]
        balanced = benchmark.name == "tiered-imagenet" or len(set(images.counts)) == 1
        same_classes = set(split[name]) == set(benchmark.classes[name])
        return same_classes and len(images) == benchmark.images[name] and balanced

    if all(map(is_official, SPLITS)):
        return benchmark.name
    classes = "/".join(str(len(split[name])) for name in SPLITS)
    return f"{benchmark.name} (modified: {classes} classes, {sum(map(len, splits.values())):,} images)"


def _repeated_images(store: ImageStore, splits: dict[Split, ImageSet]) -> list[str]:
    """Notes on identical images that lie in two splits, ours or the files' own."""
    digests, counts = np.unique(store.digests, return_counts=True)
    copies = defaultdict(list)
    for split, images in splits.items():
        for row in images.rows[np.isin(images.digests, digests[counts > 1])]:
            origin = "/".join(Path(store.origins[row]).parts[-3:])
            copies[store.digests[row]].append((origin, (split, store.splits[row])))
    groups = [
        " = ".join(origin for origin, _ in group)
        for group in copies.values()
        if len({place for _, place in group}) > 1
    ]
    listing = "".join(f"\n  {group}" for group in groups[:_REPEATS_LISTED])
    more = "\n  …" * (len(groups) > _REPEATS_LISTED)
    return [f"Identical images lie in two splits, {len(groups)} in all:{listing}{more}"] if groups else []

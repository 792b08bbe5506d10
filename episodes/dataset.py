"""A dataset: checked images, named classes, and their split."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from episodes.benchmarks import CIFAR_BENCHMARKS, Benchmark, benchmarks
from episodes.cache import digest, stamped_files
from episodes.copies import published_copies, without_copies
from episodes.errors import UserError, listing, some
from episodes.image_set import ImageSet
from episodes.names import ImageClass, look_alikes, name_classes
from episodes.settings import SPLITS, DataSettings, Split
from episodes.sources import find_source
from episodes.sources.base import Source
from episodes.sources.downloads import download
from episodes.sources.shapes import shapes
from episodes.splits import ClassSplit, checked_split, split_classes
from episodes.store import ImageStore, pack

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    title: str  # What results are reported under.
    layout: str
    splits: dict[Split, ImageSet]
    unreadable: dict[Split, list[str]]
    notes: list[str]
    remarks: Sequence[str] = ()  # Notes on a whole benchmark, which are only worth saying when asked.
    extra_classes: Sequence[ImageClass] = ()  # With `extra_names`, those that have a name but no images.
    read_from: Sequence[str | Path] = field(default=(), repr=False)
    _said: set[str] = field(default_factory=set, repr=False, compare=False)

    @property
    def classes(self) -> list[ImageClass]:
        return [image_class for images in self.splits.values() for image_class in images.classes]

    def pooled(self) -> ImageSet:
        """Every class, whatever its split."""
        rows = dict(pair for images in self.splits.values() for pair in images.by_class())
        return ImageSet(self.splits["test"].store, rows)

    def files(self) -> Iterator[str | Path]:
        """The images, tables and archives that it was read from, which no output may replace."""
        yield from self.read_from
        store = self.splits["test"].store
        yield from (store.folder / file for file in store.files)

    def check(
        self, needed: Mapping[Split, int], later: Mapping[Split, int] | None = None, advise: bool = True
    ) -> None:
        """Reports all that is wrong at once, and says each note the first time.

        Args:
            needed: The images that each class of a split must have.
            later: The same for later stages of training. A fault there is only a warning.
            advise: Whether to suggest smaller episodes. A caller that draws none passes False.
        """
        for note in self.notes:
            self._say_once(logging.INFO, note)
        both = {
            split: max(needed.get(split, 0), (later or {}).get(split, 0))
            for split in (*needed, *(later or ()))
        }
        unreadable, small = self._problems(both)
        problems = listing(unreadable) + listing(small)
        if any(self._problems(needed)):
            remedies = ["Mend or remove these."]
            if advise and unreadable:
                remedies.append("--set data.skip_unreadable=true skips unreadable files.")
            fewest = min(count for split in both for count in self.splits[split].counts) if small else 0
            if advise and fewest > 1:
                sections = ["metatrain", "test"] if later else ["test"]
                values = " ".join(f"{section}.shots=1 {section}.queries={fewest - 1}" for section in sections)
                remedies.append(f"Or keep shots plus queries within {fewest}, as in --set {values}")
            raise UserError(f"The data in {self.title} needs attention:{problems}\n{' '.join(remedies)}")
        if problems:
            self._say_once(
                logging.WARNING, f"Training can go on, but later stages will need these mended:{problems}"
            )

    def _problems(self, needed: Mapping[Split, int]) -> tuple[list[str], list[str]]:
        """Unreadable files, and classes that are too small."""
        small = [
            f'class "{image_class}" has {count} images and needs {fewest}'
            for split, fewest in needed.items()
            for image_class, count in zip(self.splits[split].classes, self.splits[split].counts, strict=True)
            if count < fewest
        ]
        return [message for split in needed for message in self.unreadable[split]], small

    def _say_once(self, level: int, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.log(level, message)


def open_dataset(
    settings: DataSettings,
    source: Source | None = None,
    all_test: bool = False,
    extra_names: bool = False,
    fewest_classes: int = 2,
) -> Dataset:
    """Finds, checks and packs the data.

    Args:
        settings: Where the data is, and how to name and split its classes.
        source: The images, in place of those that `settings` names.
        all_test: Puts all of a user's own classes in the test split, unless the files set some aside for it.
        extra_names: Allows rows of the names table that match no class. They become `extra_classes`.
        fewest_classes: Data with fewer is refused.
    """
    benchmark = benchmarks().get(settings.dataset or "")
    owner = "" if source else _owner(settings)
    with stamped_files() as read_from:
        source = source or _source(settings, benchmark, fewest_classes)
    if benchmark and benchmark.name not in CIFAR_BENCHMARKS:  # Most of ImageNet is in neither benchmark.
        store = pack(source, lambda label: benchmark.identify(label) is not None, benchmark.name, owner)
    else:
        store = pack(source, owner=owner)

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
    elif all_test and not settings.dataset and not _has_test_classes(store):
        split = {"train": [], "val": [], "test": list(rows)}
    else:
        split, how = split_classes(
            {id: {store.splits[row] for row in rows[id]} for id in rows if rows[id]}, settings.split_seed
        )
        split["train"] += [id for id in rows if not rows[id]]  # So that their unreadable files are listed.
        notes += [how] if how else []

    is_official = benchmark is not None and _is_official(benchmark, split, rows)
    remarks = [*source.notes, *published_copies(store, rows, split)] if is_official else []
    if not is_official:
        rows, copies = without_copies(store, rows, split)
        notes = [*source.notes, *notes, *copies]

    table = Path(settings.class_names).expanduser() if settings.class_names else None
    read_from += [path for path in (table, settings.path) if path and Path(path).is_file()]
    classes = {named.id: named for named in name_classes(list(rows), table, extra_names)}
    splits = {name: ImageSet(store, {classes[id]: rows[id] for id in split[name]}) for name in SPLITS}
    unreadable = {
        name: [message for label, message in store.unreadable if ids.get(label) in split[name]]
        for name in SPLITS
    }
    if settings.skip_unreadable and (skipped := [message for name in SPLITS for message in unreadable[name]]):
        notes.append(f"Skipped as unreadable, {len(skipped):,} in all:{listing(skipped)}")
        unreadable = {name: [] for name in SPLITS}
    title = _title(settings, is_official, splits)
    extra = [named for id, named in classes.items() if id not in rows]
    return Dataset(title, source.layout, splits, unreadable, notes, remarks, extra, read_from)


def _has_test_classes(store: ImageStore) -> bool:
    """Whether the files divide the classes, and not only each class's images, and keep some for testing."""
    placed = set(zip(store.labels, store.splits, strict=True))
    splits = {split for _, split in placed}
    return len(placed) == len(set(store.labels)) and "test" in splits and None not in splits


def _owner(settings: DataSettings) -> str:
    """The same for each state of one path, read in one way."""
    if not settings.path:
        return ""
    return digest(
        str(Path(settings.path).expanduser().resolve()), settings.label_column, settings.class_level
    )


def _source(settings: DataSettings, benchmark: Benchmark | None, fewest_classes: int) -> Source:
    if settings.dataset == "shapes":
        if settings.path:
            raise UserError(
                "`shapes` is drawn from a seed and reads no files. Leave out --dataset or --data."
            )
        return shapes(settings.split_seed)
    if settings.path:
        return find_source(Path(settings.path), benchmark, settings, fewest_classes=fewest_classes)
    if benchmark:
        return find_source(download(benchmark), benchmark)
    raise UserError("No data is named. Pass --dataset NAME or --data PATH.")


def _class_ids(store: ImageStore, benchmark: Benchmark | None) -> tuple[dict[str, str], list[str]]:
    """The class of each label, and notes on labels that were dropped or look alike."""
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
    alike = [" and ".join(f'"{label}"' for label in group) for group in look_alikes(labels)]
    note = f"These labels look alike, and are kept as separate classes:{listing(alike, 5)}"
    return {label: label for label in labels}, [note] if alike else []


def _is_official(benchmark: Benchmark, split: ClassSplit, rows: Mapping[str, list[int]]) -> bool:
    def is_whole(name: Split) -> bool:
        counts = [len(rows[id]) for id in split[name]]
        balanced = benchmark.name in ("tiered-imagenet", "cub") or len(set(counts)) == 1
        same_classes = set(split[name]) == set(benchmark.classes[name])
        return same_classes and sum(counts) == benchmark.images[name] and balanced

    return all(map(is_whole, SPLITS))


def _title(settings: DataSettings, is_official: bool, splits: dict[Split, ImageSet]) -> str:
    if settings.dataset == "shapes":
        return "shapes (synthetic)"
    if not settings.dataset:
        return f"{Path(settings.path).name} (own classes)" if settings.path else "own classes"
    if is_official:
        return settings.dataset
    classes = "/".join(str(len(splits[name].classes)) for name in SPLITS)
    return f"{settings.dataset} (modified: {classes} classes, {sum(map(len, splits.values())):,} images)"

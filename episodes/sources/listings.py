"""Tables of labels and lists of splits, wherever they lie in a tree."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from episodes.errors import UserError, some
from episodes.names import canonical
from episodes.settings import SPLITS, Split
from episodes.sources.base import Record, Source, files_with, split_named, words
from episodes.sources.folders import folder_records, ignored
from episodes.sources.grids import GRID_SUFFIXES
from episodes.sources.labels import Table, distinct, folder_split, located
from episodes.sources.signs import is_structure
from episodes.sources.tree import Tree, first_bytes, is_image

_MOST_IN_A_FOLDER = 50  # More are each about one image.
_SUBMISSION = re.compile(r"(?i)submi(ssion|t)")
_MEASUREMENTS = re.compile(rb"[-\d.]+( +[-\d.]+)+\s*\n")  # As in CUB's 70 MB of attributes.
_OVERRULE = "To read the class folders without the lists, pass --layout folders."


def label_table(tree: Tree) -> Source | None:
    """Images labelled by the table that is named, or by those that lie among them."""
    files = _candidates(tree)
    if not files:
        return None
    automatic = tree.path.is_dir() and not tree.settings.layout and not tree.settings.label_column
    folders = _class_folders(tree) if automatic else []
    labelled = dict(_labelled(tree, files, folders))
    if not labelled:
        return None
    tables = list(labelled)
    records, notes = distinct([record for found in labelled.values() for record in found], tables)
    if folders and not _prefer_table(tree, tables, records, folders):
        return None
    if len(labels := {record.label for record in records}) < tree.fewest_classes:
        raise UserError(
            f"{some(tables)} has only the class {some(labels)}. Check it, or pass --label-column."
        )
    if tree.path.is_dir():
        records, lists = _split(tree, records, [file for file in files if file not in labelled])
        tables += lists
        notes += ignored(tree, records, tables)
    return Source.of_files("table of files and labels", records, tables, notes)


def split_lists(tree: Tree) -> Source | None:
    """Class folders, with lists that put their classes or files in splits."""
    files = _candidates(tree)
    if not files or (tree.path.is_file() and tree.path.suffix.lower() == ".parquet"):
        return None
    records, lists = _split(tree, _class_folders(tree), files, refuse_unread=True)
    if not lists:
        return None
    layout = f"class folders, split by {some(file.name for file in lists)}"
    return Source.of_files(layout, records, lists, ignored(tree, records, lists))


def _candidates(tree: Tree) -> list[Path]:
    """The files that may be tables or lists. Those of a split come first, and train before test."""
    if tree.path.is_file():
        return files_with(tree.path, *GRID_SUFFIXES)
    if not tree.files[0]:
        return []
    prefix = os.path.join(tree.path, "")
    names = [*(file for file in tree.files[1] if file.startswith(prefix)), *map(str, tree.beside)]
    files = [Path(name) for name in names if name.lower().endswith(GRID_SUFFIXES)]
    crowds = Counter((file.parent, file.suffix) for file in files)
    files = [file for file in files if crowds[file.parent, file.suffix] <= _MOST_IN_A_FOLDER]
    files = [file for file in files if file.is_file() and not _MEASUREMENTS.match(first_bytes(str(file), 99))]
    if any(file.stem.endswith("val") and "train" not in file.stem for file in files):
        files = [file for file in files if not file.stem.endswith("trainval")]  # It repeats two others.
    order = [*SPLITS, None]
    return sorted(
        files, key=lambda file: (not _named_split(file), _family(file), order.index(_named_split(file)))
    )


def _class_folders(tree: Tree) -> list[Record]:
    """Nothing if the folders are no classes. The last layout says why."""
    try:
        return folder_records(tree)
    except UserError:
        return []


def _named_split(file: Path) -> Split | None:
    splits = {split_named(word) for word in words(file.stem.replace("trainval", "train"))} - {None}
    return splits.pop() if len(splits) == 1 else None


def _family(file: Path) -> tuple[list[str], bool, str]:
    """Equal for `train1.txt` and `test1.txt`, which make one split between them."""
    rest = [word.zfill(9) for word in words(file.stem) if not split_named(word) and word != "trainval"]
    return rest, file.suffix != ".txt", file.suffix


def _labelled(tree: Tree, files: list[Path], folders: list[Record]) -> Iterator[tuple[Path, list[Record]]]:
    """The records of each file that labels images. Beside class `folders`, notes are passed over."""
    classes = {record.label for record in folders}
    # A competition's test images are unlabelled, though they may have the training images' names.
    submissions = [file for file in files if _SUBMISSION.search(file.stem) and tree.path.is_dir()]
    for file in (file for file in files if file not in submissions):
        table = _read(tree, file, functools.partial(_is_image, tree, file, classes), lenient=bool(folders))
        if not table or _is_aside(tree, table, len(classes), len(folders)):
            continue
        if entries := table.entries(
            tree.settings.label_column, _named_split(file) if tree.path.is_dir() else None
        ):
            records = located(tree, file, entries, "train" if submissions else None)
            if file.suffix == ".txt":
                records = _with_folder_names(records, folders)
            yield file, _with_folder_splits(tree, file, records)


def _is_aside(tree: Tree, table: Table, classes: int, filed: int) -> bool:
    """Whether it only remarks on the images, of which `filed` lie in class folders."""
    if tree.path.is_file() or _named_split(table.path) or table.split_place() is not None:
        return False
    if table.path.suffix == ".txt" and not table.header:  # Prose may start a line with a file's name.
        labels = table.column(1)
        if len(set(labels)) == len(labels) or (filed and any(" " in label for label in labels)):
            return True
    return (
        filed > 0 and not folder_split(tree, str(table.path)) and not classes < len(table.rows) >= filed / 2
    )


def _with_folder_names(records: list[Record], folders: list[Record]) -> list[Record]:
    """The numbers in a list of `<class>/<image> <number>` only count the folders."""
    names = {record.origin: record.label for record in folders}
    pairs = {(record.label, names.get(record.origin)) for record in records}
    if len(pairs) > len(dict(pairs)) or not all(number.isdigit() and name for number, name in pairs):
        return records
    return [record._replace(label=names[record.origin]) for record in records]


def _with_folder_splits(tree: Tree, table: Path, records: list[Record]) -> list[Record]:
    """A folder whose images all bear its name is a class, even if that is "train"."""
    labels = defaultdict(set)
    for record in records:
        labels[os.path.dirname(record.origin)].add(record.label)
    splits = {
        folder: folder_split(tree, str(table))
        or folder_split(tree, folder if held == {os.path.basename(folder)} else folder + os.sep)
        for folder, held in labels.items()
        if Path(folder).is_relative_to(tree.root)
    }
    return [
        record._replace(split=record.split or splits.get(os.path.dirname(record.origin)))
        for record in records
    ]


def _is_image(tree: Tree, table: Path, classes: set[str], name: str) -> bool:
    if not name or name in classes:
        return False
    direct = os.path.join(table.parent, name)
    return (os.path.isfile(direct) and is_image(direct)) or bool(tree.matches(name))


def _read(tree: Tree, file: Path, is_known: Callable[[str], bool], lenient: bool) -> Table | None:
    """A file that cannot be parsed is a fault only if it is meant as a table of the images."""
    try:
        return Table.read(file, is_known)
    except UserError:
        meant = _named_split(file) and is_structure(file.stem)
        if (
            meant
            or tree.path.is_file()
            or (not lenient and file.suffix.lower() in (".csv", ".tsv", ".jsonl"))
        ):
            raise
        return None


def _prefer_table(tree: Tree, tables: list[Path], records: list[Record], folders: list[Record]) -> bool:
    """Whether the tables add to what the class folders say. They must not contradict them."""
    filed = {record.origin: record for record in folders}
    pairs = {(filed[record.origin].label, record.label) for record in records if record.origin in filed}
    if not pairs or any(split_named(table.stem) for table in tables):
        return True
    renamed = {(folder, label) for folder, label in pairs if canonical(folder) != canonical(label)}
    one_to_one = all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
    if not one_to_one or any(not (folder.isdigit() or label.isdigit()) for folder, label in renamed):
        raise UserError(
            f"{some(tables, 3)} labels the images otherwise than their folders do "
            f"({some(sorted({folder for folder, _ in pairs}), 3)}). Pass --layout table or --layout folders."
        )
    adds_names = any(not label.isdigit() for _, label in renamed)
    return adds_names or any(record.split != filed.get(record.origin, record).split for record in records)


def _split(
    tree: Tree, records: list[Record], files: Sequence[Path], refuse_unread: bool = False
) -> tuple[list[Record], list[Path]]:
    """The records that the split lists among `files` name, and those lists. Without any, all the records."""
    if (tree.benchmark and not tree.settings.layout) or not records:  # The official split wins.
        return records, []
    by_origin = {record.origin: record for record in records}
    by_label = defaultdict(list)
    for record in records:
        by_label[record.label].append(record)

    def named(name: str) -> list[Record]:
        return by_label.get(name) or [by_origin[file] for file in tree.matches(name) if file in by_origin]

    families: dict[tuple[Path, str], dict[Path, list[Record]]] = defaultdict(dict)
    for file in files:
        table = (
            None if _SUBMISSION.search(file.stem) else _read(tree, file, lambda name: bool(named(name)), True)
        )
        if table and all(splits := table.splits(_named_split(file))):
            names = table.column(table.key)
            if absent := [name for name in names if not named(name)]:
                raise UserError(f"{file} lists {some(absent, 4)}, which the data lacks. {_OVERRULE}")
            if vague := [name for name in names if name not in by_label and len(named(name)) > 1]:
                if not refuse_unread:  # Kaggle's test.csv, whose numbers the training images have too.
                    continue
                raise UserError(f"{vague[0]} in {file} fits several files. Spell its path out. {_OVERRULE}")
            families[file.parent, str(_family(file))][file] = [
                Record(record.origin, record.label, split, record.content)
                for name, split in zip(names, splits, strict=True)
                for record in named(name)
            ]
    if len(places := {folder for folder, _ in families}) > 1:
        raise UserError(
            f"There are split lists in several folders: {some(sorted(places))}. Give --data one of them."
        )
    chosen = next(iter(families.values()), {})
    listed = [record for found in chosen.values() for record in found]
    if len({record.split for record in listed}) > 1:
        listed = list(dict.fromkeys(listed))
        if twice := [
            origin for origin, count in Counter(record.origin for record in listed).items() if count > 1
        ]:
            raise UserError(
                f"{some(chosen)} put {some(map(tree.relative, twice), 3)} in two splits. {_OVERRULE}"
            )
        return listed, list(chosen)
    unread = [file for file in files if split_named(file.stem)]
    if (
        refuse_unread
        and len({record.origin for record in listed}) < len(records)
        and (listed or len(unread) > 1)
    ):
        raise UserError(
            f"{some(chosen or unread)}: these look like split lists, but do not put the classes or files of "
            f"{tree.root} in two or more splits. {_OVERRULE}"
        )
    return records, []

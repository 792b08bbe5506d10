"""Readable class names, from labels or from a table."""

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from episodes.errors import UserError, some
from episodes.tables import read_table

_COLUMNS = {
    "class": ["class", "folder", "classid", "id", "label", "wnid", "synset", "directory"],
    "name": ["name", "classname", "label", "text"],
    "description": ["description", "definition"],
}
# Where there is no column of classes, the names are the classes.
_LIST_COLUMNS = _COLUMNS | {"class": _COLUMNS["class"] + _COLUMNS["name"] + ["classes", "labels", "names"]}
# Between the words of AnnualCrop and BMWCoupe, but not within McDonald, MacBook, iPhone or SUVs.
_WORD_BREAK = re.compile(r"(?<=[A-Za-z][a-z]{2})(?<!Mac)(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")


@dataclass(frozen=True)
class ImageClass:
    id: str  # The folder or label, letter for letter.
    name: str  # For encoders. Empty where the label says nothing, as a bare number does.
    description: str = ""

    def __str__(self) -> str:
        return self.id


def canonical(label: str) -> str:
    """Equal for spellings of one label: `Sea_Horse` and `sea horse`, `007` and `7.0`."""
    label = " ".join(re.split(r"[\s_]+|(?<=\w)-", unicodedata.normalize("NFKC", label).casefold())).strip()
    number = re.fullmatch(r"([0-9]+)(?:[.,]0+)?", label)
    return str(int(number[1])) if number else label


def is_imagenet_id(label: str) -> bool:
    return re.fullmatch(r"n[0-9]{8}", label) is not None


@functools.cache
def imagenet_lemmas() -> dict[str, str]:
    """Each ImageNet id's comma-separated names."""
    from timm.data import ImageNetInfo

    subsets = (ImageNetInfo(subset) for subset in ("imagenet-22k", "imagenet-1k"))
    return {id: info.label_name_to_description(id) for info in subsets for id in info.label_names()}


def readable(label: str) -> str:
    """The name that a label stands for, or nothing if it has none."""
    if is_imagenet_id(label):
        return imagenet_lemmas().get(label, "").split(",")[0]
    name = unicodedata.normalize("NFC", label)
    # A serial number ends in a full stop or is zero-padded; the digits of "747_jet" belong to the name.
    name = re.sub(r"^(?:n[0-9]{8}[-_. ]+|[0-9]+\.[ _]*(?![0-9])|0[0-9]+[-_ ]+(?![0-9]))", "", name)
    if " " not in name:  # Whoever wrote spaces meant "TrailBlazer" as one word.
        name = _WORD_BREAK.sub(" ", name)
    name = _tidy(re.sub(r"(?<=[\w)]{3})/(?=\w{3})", " ", name))  # Nested folders, but not F/A-18.
    return "" if re.fullmatch(r"(?i)(class|label)?\W*\d+([.,]\d+)?\W*", name) else name


def look_alikes(labels: Iterable[str]) -> list[list[str]]:
    """Groups of labels that differ only in spelling."""
    return [group for group in _by_spelling(labels).values() if len(group) > 1]


def name_classes(
    labels: Sequence[str], table: Path | None = None, extra_names: bool = False
) -> list[ImageClass]:
    """One class for each label, in order.

    Args:
        labels: Those that the table leaves out get the name that `readable` gives.
        table: Class, name and optional description. A row matches its label exactly, or else by another
            spelling that only this row and this label have.
        extra_names: Rows that match no label are classes too, and follow the others.
    """
    rows = {row.id: row for row in _read(table, required=1 if extra_names else 2)} if table else {}
    matches = {label: [label] for label in labels if label in rows}
    spare = _by_spelling(id for id in rows if id not in matches)
    for spelling, group in _by_spelling(labels).items():
        ids = spare.get(spelling, [])
        if len(group) == 1 and len({(rows[id].name, rows[id].description) for id in ids}) == 1:
            matches.setdefault(group[0], ids)
    used = {id for ids in matches.values() for id in ids}
    unlisted = [label for label in labels if label not in matches]
    strays = [row for id, row in rows.items() if id not in used]
    if unlisted and strays and not extra_names:
        raise UserError(
            f"{table} has no row for the classes {some(unlisted)}, while its rows for "
            f"{some(strays)} match no class. Correct or remove those rows."
        )

    def named(label: str) -> ImageClass:
        return (
            replace(rows[matches[label][0]], id=label)
            if label in matches
            else ImageClass(label, readable(label))
        )

    return [*map(named, labels), *(strays if extra_names else ())]


def read_classes(path: str | Path) -> list[ImageClass]:
    """Classes that have only a name, from the table at `path`: class, and optionally name and description."""
    return _read(Path(path).expanduser(), required=1)


def _read(path: Path, required: int) -> list[ImageClass]:
    classes: dict[str, ImageClass] = {}
    for row in read_table(path, _COLUMNS if required > 1 else _LIST_COLUMNS, required):
        found = ImageClass(
            row["class"], _tidy(row["name"]) or readable(row["class"]), _tidy(row["description"])
        )
        if classes.setdefault(found.id, found) != found:
            raise UserError(f'{path} has two different rows for the class "{found.id}". Keep one.')
    return list(classes.values())


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("_", " ").split())


def _by_spelling(labels: Iterable[str]) -> dict[tuple[str, bool], list[str]]:
    groups = defaultdict(list)
    for label in labels:
        groups[canonical(label), label.endswith("-")].append(label)  # The grade A- is no spelling of A.
    return groups

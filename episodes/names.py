"""Readable class names, from labels or from a table."""

import functools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from episodes.errors import UserError, some
from episodes.tables import read_table

_COLUMNS = {
    "class": ["class", "folder", "classid", "id", "label", "wnid", "synset", "directory"],
    "name": ["name", "classname", "label", "text"],
    "description": ["description", "definition"],
}


@dataclass(frozen=True)
class ImageClass:
    id: str  # The folder or label.
    name: str  # Empty where the label says nothing, as a bare number does.
    description: str = ""

    @property
    def label(self) -> str:
        """What to call it."""
        return self.name or self.id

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
    name = re.sub(r"^(?:n[0-9]{8}[-_. ]+|[0-9]+\.[ _]*(?![0-9])|0[0-9]+[-_ ]+)", "", name)
    name = " ".join(name.replace("_", " ").split())
    return "" if re.fullmatch(r"(?i)((class|label) ?)?[\d\W]*\d[\d\W]*", name) else name


def name_classes(labels: Sequence[str], table: Path | None = None) -> list[ImageClass]:
    """One class for each label. Those that the table leaves out keep the name of their label."""
    rows = read_name_table(table) if table else {}
    unlisted = [label for label in labels if canonical(label) not in rows]
    strays = rows.keys() - set(map(canonical, labels))
    if table and unlisted and strays:
        raise UserError(
            f"{table} has no row for the classes {some(unlisted)}, while its rows for "
            f"{some(rows[key].id for key in sorted(strays))} match no class. Correct or remove those rows."
        )

    def named(label: str) -> ImageClass:
        row = rows.get(canonical(label))
        return ImageClass(label, row.name, row.description) if row else ImageClass(label, readable(label))

    return [named(label) for label in labels]


def read_name_table(path: Path) -> dict[str, ImageClass]:
    """A table of class, name and optional description, keyed by canonical label."""
    classes: dict[str, ImageClass] = {}
    for row in read_table(path, _COLUMNS, required=2):
        name, description = (
            " ".join(unicodedata.normalize("NFC", text).split())
            for text in (row["name"].replace("_", " "), row["description"])
        )
        first = classes.setdefault(canonical(row["class"]), ImageClass(row["class"], name, description))
        if (first.name, first.description) != (name, description):
            raise UserError(f'{path} has two different rows for the class "{row["class"]}". Keep one.')
    return classes

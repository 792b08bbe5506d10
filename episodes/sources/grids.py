"""Any file that may list images, as rows of cells: delimited text, plain lists, JSON and Parquet."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from episodes.errors import UserError
from episodes.files import read_text
from episodes.sources.base import split_mentioned
from episodes.sources.parquet import opened_parquet
from episodes.sources.signs import is_structure
from episodes.tables import Row, read_rows

GRID_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet")

_LINE = re.compile(r"(.+?\.[A-Za-z][A-Za-z0-9]{1,3})\s+(\S.*)|(\S+/\S+)\s+(\d+)")


def read_grid(path: Path, headings: Collection[str]) -> list[Row]:
    """The rows of `path`, under its header if it has one. `headings` are those to expect."""
    kind = path.suffix.lower()
    if kind == ".parquet":
        with opened_parquet(path) as file:
            return _from_objects(file.read().to_pylist())
    if kind in (".json", ".jsonl", ".ndjson"):
        return _from_objects(_objects(_json(path)))
    rows = read_rows(path, headings, required=1)
    if kind == ".txt" and all(len(cells) == 1 for _, cells in rows):  # Perhaps `<path> <label>`.
        matches = ((line, cell, _LINE.fullmatch(cell)) for line, [cell] in rows)
        return [
            (line, list(filter(None, match.groups())) if match else [cell]) for line, cell, match in matches
        ]
    return rows


def _json(path: Path) -> Any:
    def parse(text: str, lines_above: int = 0) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            raise UserError(f"{path}, line {lines_above + error.lineno} is not JSON: {error.msg}.") from None

    text = read_text(path)
    one_a_line = path.suffix.lower() != ".json" or re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text)
    if not one_a_line or text.lstrip().startswith("[\n"):
        return parse(text)
    return [parse(line, index) for index, line in enumerate(text.split("\n")) if line.strip()]


def _objects(content: Any) -> list[dict[str, Any]]:
    """One dictionary for each image or class that the JSON lists."""
    if isinstance(content, list):
        return [item if isinstance(item, dict) else _positional(item) for item in content]
    if not isinstance(content, dict) or {"images", "annotations"} <= content.keys():
        return []
    if {"image_names", "image_labels", "label_names"} <= content.keys():
        return _closer_look(content)
    objects = []
    for key, value in content.items():
        if isinstance(value, dict) and not _is_split(key):
            objects.append({"file": key} | value)
        elif not isinstance(value, list | dict) or re.search(r"\.[A-Za-z]{3,4}$", key):
            objects.append({"file": key, "label": value})
        elif _is_split(key) and all(map(_is_split, content)):
            objects += [item | {"split": key} for item in _objects(value)]
        else:
            objects += [item if isinstance(item, dict) else {"file": item, "label": key} for item in value]
    return objects


def _is_split(key: str) -> bool:
    return split_mentioned(key) is not None and is_structure(key)


def _positional(item: Any) -> dict[str, Any]:
    return dict(zip(["file", "label"], item, strict=False)) if isinstance(item, list) else {"file": item}


def _closer_look(content: dict[str, Any]) -> list[dict[str, Any]]:
    """CloserLookFewShot's lists. Forks number their labels in several ways, so a class's folder decides."""
    names = content["label_names"]
    objects = []
    try:
        for file, number in zip(content["image_names"], content["image_labels"], strict=True):
            folder = ["", *re.split(r"[\\/]", file)][-2]
            objects.append({"file": file, "label": folder if folder in names else names[number]})
    except (LookupError, TypeError, ValueError):
        raise UserError("A JSON list's image_names, image_labels and label_names do not agree.") from None
    return objects


def _from_objects(objects: list[dict[str, Any]]) -> list[Row]:
    header = list(dict.fromkeys(key for item in objects for key in item))
    return list(enumerate([header, *([_cell(item.get(key)) for key in header] for item in objects)]))


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) == 1:
        return _cell(value[0])
    return "" if value is None else str(value).strip("\0")

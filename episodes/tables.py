"""Delimited text as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from episodes.errors import UserError
from episodes.files import read_text

_DELIMITERS = "\t;,|"
_HEADER_SEARCH_CHARACTERS = 100_000

Row = tuple[int, list[str]]  # A line number and the cells on it.


def read_table(path: Path, columns: Mapping[str, Sequence[str]], required: int) -> list[dict[str, str]]:
    """Rows keyed by `columns`, which maps each key to the headings that it may stand under.

    The first `required` columns must be filled. A table with no header holds the columns in order.
    """
    text = read_text(path)
    try:
        rows, places, width = _under_header(text, columns, required) or _headless(text, columns, required)
    except csv.Error as error:
        raise UserError(f"{path} is not a well-formed table: {error}. Check its quotation marks.") from None
    needed = list(columns)[:required]
    if not rows:
        raise UserError(f"{path} holds no table with the columns {', '.join(needed)}.")
    table = []
    for line, cells in rows:
        if any(cells[width:]):
            raise UserError(
                f"{path}, line {line}: more than {width} cells. Name the columns ({', '.join(columns)}) "
                "in a header row, and quote any cell that holds the separator."
            )
        row = {key: cells[place] if place < len(cells) else "" for key, place in places.items()}
        if empty := [key for key in needed if not row[key]]:
            raise UserError(f"{path}, line {line}: the {empty[0]} is empty. Fill it in or remove the row.")
        table.append(dict.fromkeys(columns, "") | row)
    return table


def _rows(text: str, delimiter: str, strict: bool = False) -> list[Row]:
    text = re.sub(r"(?m)(?<=\") +(?=[\t;,|]|$)", "", text)  # Padding after a closing quote is harmless.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = ((reader.line_num, [cell.strip("\0").strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _under_header(
    text: str, columns: Mapping[str, Sequence[str]], required: int
) -> tuple[list[Row], dict[str, int], int] | None:
    for delimiter in _DELIMITERS:
        for line, header in _rows(text[:_HEADER_SEARCH_CHARACTERS], delimiter)[:20]:
            places = _places(header, columns)
            if all(key in places for key in list(columns)[:required]):
                rows = _rows(text, delimiter, strict=True)
                return [row for row in rows if row[0] > line and row[1] != header], places, len(header)
    return None


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> dict[str, int]:
    headings = [re.sub(r"[\W_]", "", cell.casefold()) for cell in header]
    places: dict[str, int] = {}
    for key, accepted in columns.items():
        found = (headings.index(heading) for heading in accepted if heading in headings)
        place = next((place for place in found if place not in places.values()), None)
        if place is not None:
            places[key] = place
    return places


def _headless(
    text: str, columns: Mapping[str, Sequence[str]], required: int
) -> tuple[list[Row], dict[str, int], int]:
    def filled(row: Row) -> bool:
        return sum(map(bool, row[1])) >= required

    def fit(delimiter: str) -> tuple[int, int]:
        """Where several would serve, the right one is the first on each line."""
        rows = list(filter(filled, _rows(text[:_HEADER_SEARCH_CHARACTERS], delimiter)))
        return len(rows), -sum(len(cells[0]) for _, cells in rows)

    delimiter = max(_DELIMITERS, key=fit)
    rows = _rows(text, delimiter, strict=True)
    below_title = next((index for index, row in enumerate(rows) if filled(row)), len(rows))
    rows = rows[below_title:]
    if rows and len(_places(rows[0][1], columns)) > 1:  # A header after all, which lacks a required column.
        rows = []
    return rows, {key: place for place, key in enumerate(columns)}, len(columns)

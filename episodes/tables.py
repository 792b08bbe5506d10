"""Delimited text as spreadsheets save it."""

import csv
import io
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from episodes.errors import UserError, some
from episodes.files import read_text

log = logging.getLogger(__name__)

_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"
_SEARCH_CHARACTERS = 100_000
_SEARCH_ROWS = 20
# Excel's `sep=` line, comments at the top, and the fence of a table that was pasted from Markdown.
_NOT_ROWS = re.compile(r'\A(?:"?sep=.*\n|# [^\t;,|\n]*\n|```\w*\n)+|^```\s*\Z', re.MULTILINE)
# What people head columns with, whatever the table is about.
_ANY_HEADING = re.compile(
    r"((class|common|display|english|entity|node|relation|edge|head|tail|source|target)?"
    r"(id|code|key|name|title|type|label|description)?|col|column|field|value|category|species|from|to|"
    r"src|dst|rel|[ehrtspo])[0-9]?"
)

Row = tuple[int, list[str]]  # A line number and the cells on it.
Columns = Mapping[str, Sequence[str]]


def read_table(path: Path, columns: Columns, required: int) -> list[dict[str, str]]:
    """A table's rows, keyed by `columns`. A table with no header holds the columns in order.

    Args:
        path: A UTF-8 file of delimited text.
        columns: The headings that each key may stand under, as `heading` spells them.
        required: How many of the first columns must be filled.
    """
    needed = list(columns)[:required]
    rows = read_rows(path, {name for names in columns.values() for name in names}, required)
    header, rows = _header_and_body(rows, columns, required)
    places = _header_places(path, header, rows, columns, required) if header else _in_order(columns)
    if not rows or any(key not in places for key in needed):
        found = f" Its header is {some(header)}." if header else ""
        raise UserError(f"{path} holds no table with the columns {', '.join(needed)}.{found}")
    table = []
    for line, cells in rows:
        check_width(path, (line, cells), len(header or columns), columns)
        row = {key: cells[place] if place < len(cells) else "" for key, place in places.items()}
        if empty := [key for key in needed if not row[key]]:
            raise UserError(f"{path}, line {line}: the {empty[0]} is empty. Fill it in or remove the row.")
        table.append(dict.fromkeys(columns, "") | row)
    return table


def read_rows(path: Path, headings: Collection[str], required: int = 2) -> list[Row]:
    """The rows that hold anything. The expected `headings` and `required` cells show the delimiter."""
    text = _NOT_ROWS.sub(lambda found: "\n" * found[0].count("\n"), read_text(path))

    def fit(delimiter: str) -> tuple[int, int, int]:
        """Where several would serve, the right one is the first on each line."""
        rows = [cells for _, cells in _rows(text[:_SEARCH_CHARACTERS], delimiter)]
        known = max(
            (sum(heading(cell) in headings for cell in row) for row in rows[:_SEARCH_ROWS]), default=0
        )
        wide = [cells for cells in rows if len(cells) > 1 and filled(cells) >= required]
        return known * (known > 1), len(wide), -sum(len(cells[0]) for cells in wide)

    try:
        delimiter = max(_DELIMITERS, key=fit)
        rows = _rows(text, delimiter, strict=True)
        # In a plain list, a comma on some lines is part of a name.
        plain = (
            required == 1 and path.suffix.lower() == ".txt" and delimiter != "\t" and not fit(delimiter)[0]
        )
        return _rows(text, _NO_DELIMITER) if plain and any(len(cells) == 1 for _, cells in rows) else rows
    except csv.Error as error:
        raise UserError(f"{path} is not a well-formed table: {error}. Check its quotation marks.") from None


def heading(cell: str) -> str:
    """Equal for `File Name` and `file_name`."""
    return re.sub(r"[\W_]", "", cell.casefold())


def filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def check_width(path: Path, row: Row, width: int, columns: Collection[str]) -> None:
    line, cells = row
    if any(cells[width:]):
        raise UserError(
            f"{path}, line {line}: more than {width} cells. Name the columns ({', '.join(columns)}) "
            "in a header row, and quote any cell that holds the separator."
        )


def _rows(text: str, delimiter: str, strict: bool = False) -> list[Row]:
    text = re.sub(r"(?m)(?<=\") +(?=[\t;,|]|$)", "", text)  # Padding after a closing quote is harmless.
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict)
    rows = ((reader.line_num, [cell.strip("\0").strip() for cell in cells]) for cells in reader)
    return [(line, cells) for line, cells in rows if any(cells)]


def _header_and_body(rows: list[Row], columns: Columns, required: int) -> tuple[list[str], list[Row]]:
    """Any title is dropped, and the header is empty if there is none."""
    for index, (line, cells) in enumerate(rows[:_SEARCH_ROWS]):
        places = _places(cells, columns)
        complete = all(key in places for key in list(columns)[:required])
        # One word such as "label" may be data, unless an empty line parts it from a title.
        if complete and (len(places) > 1 or (index > 0 and line > rows[index - 1][0] + 1 and index < 4)):
            return cells, [row for row in rows[index + 1 :] if row[1] != cells]
    rows = rows[next((index for index, row in enumerate(rows) if filled(row[1]) >= required), len(rows)) :]
    if rows and _is_header(rows[0][1], [cells for _, cells in rows[1:]], columns):
        return rows[0][1], [row for row in rows[1:] if row[1] != rows[0][1]]
    return [], rows


def _is_header(first: list[str], below: list[list[str]], columns: Columns) -> bool:
    """Whether a first row that lacks some of the known headings is a header all the same."""
    known = _places(first, columns)
    if len(known) > 1:
        return True
    below = [cells for cells in below if cells != first]
    under = [[cells[place] for cells in below if place < len(cells)] for place in range(len(first))]
    if any(cell.isdigit() or (cell and cell in column) for cell, column in zip(first, under, strict=True)):
        return False
    if filled(first) == 1:
        return bool(known)
    numbered = len(below) > 1 and all(re.search(r"\d", cell) for cell in under[0])
    usual = [bool(_ANY_HEADING.fullmatch(heading(cell))) for cell in first]
    return (
        all(usual)
        or (numbered and not re.search(r"\d", first[0]))
        or bool(below and _in_place(known, columns))
    )


def _header_places(
    path: Path, header: list[str], rows: list[Row], columns: Columns, required: int
) -> dict[str, int]:
    """Unknown headings go by their position where the known ones do. Any doubt is said."""
    places = _places(header, columns)

    def take(key: str, place: int) -> None:
        log.warning('%s: the column "%s" is taken as the %s.', path, header[place], key)
        places[key] = place

    if filled(header) == 1 and not any(filled(cells) > 1 for _, cells in rows):
        return {next(iter(columns)): next(place for place, cell in enumerate(header) if cell)}
    unknown = not places
    if unknown or _in_place(places, columns):
        between = max(places.values(), default=0)
        for place, (key, cell) in enumerate(zip(columns, header, strict=False)):
            # After the known headings, a column is as likely to hold the user's own notes.
            usual = place < max(required, 2) and _ANY_HEADING.fullmatch(heading(cell))
            if key not in places and cell and (unknown or usual or place < between or required > 2):
                take(key, place)
    if len(header) == len(columns) == len(places) + 1:  # One key and one column are left for each other.
        [key], [place] = columns.keys() - places.keys(), set(range(len(header))) - set(places.values())
        if header[place] and _ANY_HEADING.fullmatch(heading(header[place])):
            take(key, place)
    unread = [cell for place, cell in enumerate(header) if cell and place not in places.values()]
    if unread and (absent := [key for key in columns if key not in places]):
        log.warning(
            "%s: %s is not read. To use a column, head it %s.", path, some(unread), " or ".join(absent)
        )
    return places


def _places(header: list[str], columns: Columns) -> dict[str, int]:
    headings = list(map(heading, header))
    places: dict[str, int] = {}
    for key, accepted in columns.items():
        found = (headings.index(name) for name in accepted if name in headings)
        place = next((place for place in found if place not in places.values()), None)
        if place is not None:
            places[key] = place
    return places


def _in_order(columns: Columns) -> dict[str, int]:
    return {key: place for place, key in enumerate(columns)}


def _in_place(places: Mapping[str, int], columns: Columns) -> bool:
    return bool(places) and places.items() <= _in_order(columns).items()

"""Tables as plain text, Markdown, LaTeX and CSV. Text stays text in each."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Sequence

Table = Sequence[Sequence[object]]  # The first row is the header.

_LATEX = {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\~{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}


def as_plain(table: Table) -> str:
    rows = [list(map(_text, row)) for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_markdown(table: Table) -> str:
    header, *rows = ([re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _text(cell)) for cell in row] for row in table)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def as_latex(table: Table) -> str:
    def escaped(cell: object) -> str:
        return re.sub(r"[\\^~±<>|&%$#_{}]", lambda found: _LATEX.get(found[0], f"\\{found[0]}"), _text(cell))

    # The braces keep a row that starts with [ or * from being read as part of the \\ before it.
    header, *rows = ("{}" + " & ".join(map(escaped, row)) + r" \\" for row in table)
    return "\n".join(
        [rf"\begin{{tabular}}{{{'l' * len(table[0])}}}", header, r"\hline", *rows, r"\end{tabular}"]
    )


def as_csv(table: Iterable[Sequence[object]]) -> str:
    def defused(cell: object) -> object:
        """A spreadsheet would run a cell that starts like a formula."""
        return (
            f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell
        )

    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(map(defused, row) for row in table)
    return text.getvalue().rstrip("\n")


FORMATS: dict[str, Callable[[Table], str]] = {
    "table": as_plain,
    "markdown": as_markdown,
    "latex": as_latex,
    "csv": as_csv,
}


def _text(cell: object) -> str:
    return "" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else " ".join(str(cell).split())

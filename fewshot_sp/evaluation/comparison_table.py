"""The rows of `fsp compare`, laid out as a table."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fewshot_sp.config.schema import span_text
from fewshot_sp.runs.tables import FORMATS

Result = dict[str, Any]

CAVEATS = {
    "stale": "stale",
    "stopped_early": "stopped early",
    "may_be_selected_on_test": "may be selected on test",
}
_OUTSIDE_DATA = {False: "", True: "outside data", None: "outside data unknown"}


def comparison_table(rows: list[Result], format: str) -> str:
    """A column that is empty in every row is left out, except in CSV."""
    shots = {cell["training_shots"] for row in rows for cell in row["columns"]} - {None}
    labels = [_labels(row, shows_shots=len(shots) > 1) for row in rows]
    # A paper has no use for folders, unless nothing else tells its rows apart.
    shows_runs = format != "latex" or len({str(label) for label in labels}) < len(rows)
    body = [
        {"run": row["run"] if shows_runs else None}
        | label
        | {name: value for cell in row["columns"] for name, value in _figures(cell, format == "csv").items()}
        | {"notes": _notes(row)}
        for row, label in zip(rows, labels, strict=True)
    ]
    header = [name for name in body[0] if format == "csv" or any(line[name] for line in body)]
    return FORMATS[format]([header, *([line[name] for name in header] for line in body)])


def _labels(row: Result, shows_shots: bool) -> Result:
    def by_column(values: Iterable[object]) -> str:
        listed = [str(value or "-") for value in values]
        return listed[0] if len(set(listed)) == 1 else " / ".join(listed)

    names, cells = row["names"], row["columns"]
    text = _short(row["text_encoder"]) if names != "none" else names
    return {
        "method": row["method"] or ("pre-trained" if row["backbone"] else None),
        "backbone": _short(row["backbone"]),
        "head": by_column(cell["head"] for cell in cells)
        + f", transductive {row['transductive']}" * bool(row["transductive"]),
        "text": f"{text} (names {names})" if names in ("shuffled", "only") else text,
        "seeds": by_column(len(cell["seed_accuracies"]) for cell in cells),
    } | ({"training shots": by_column(cell["training_shots"] for cell in cells)} if shows_shots else {})


def _short(name: str | None) -> str | None:
    return Path(name).name if name and Path(name).is_absolute() else name


def _figures(cell: Result, as_numbers: bool) -> Result:
    title = f"{span_text(cell, 'shots')}-shot" if cell["shots"] else "accuracy"
    if as_numbers:
        keys = ("accuracy", "ci95", "seed_std", "difference", "difference_ci95")
        return {f"{title} {key}": cell[key] and round(cell[key], 2) for key in keys}
    forms = {
        title: ("accuracy", "{accuracy:.2f} ± {ci95:.2f}"),
        f"{title} seed SD": ("seed_std", "{seed_std:.2f}"),
        f"{title} difference": ("difference", "{difference:+.2f} ± {difference_ci95:.2f}"),
    }
    return {name: None if cell[key] is None else form.format(**cell) for name, (key, form) in forms.items()}


def _notes(row: Result) -> str:
    notes = [_OUTSIDE_DATA[row["outside_data"]], *(text for key, text in CAVEATS.items() if row[key])]
    return ", ".join(filter(None, notes))

"""One self-contained HTML page of a classifier's answers. Labels and paths stay text."""

import base64
import html
import io
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from episodes.errors import require_suffix
from episodes.files import write_text
from episodes.outputs import claim_output
from episodes.photos import Photos
from episodes.store import decoding_threads
from fewshot_sp.prediction.answers import Answers, Result
from fewshot_sp.prediction.sorting import NONE_OF_THESE

_SIDE = 128
_MOST_IN_A_SECTION = 48
_MOST_BY_CLASS = 1200  # In all classes together, which keeps the page within a few MB.
_MOST_COLUMNS = 40

_SIGNATURE = '<meta name="generator" content="fewshot-sp report">'
_HEAD = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
{_SIGNATURE}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Classifier report</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.4 system-ui, sans-serif }}
body {{ max-width: 75rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }}
h2 {{ margin-top: 2.5rem; border-bottom: 1px solid #8886 }}
small, figcaption span {{ opacity: .7; font-weight: normal }}
.tiles {{ display: grid; grid-template-columns: repeat(auto-fill, {_SIDE}px); gap: .8rem }}
figure {{ margin: 0; font-size: .8rem }}
figcaption span {{ display: block }}
img {{ width: {_SIDE}px; height: {_SIDE}px; object-fit: contain; background: #8882; display: block }}
.table {{ overflow-x: auto; overflow-wrap: normal }}
table {{ border-collapse: collapse; font-size: .85rem }}
td, th {{ border: 1px solid #8884; padding: .2rem .5rem; text-align: right; font-weight: normal }}
thead th {{ writing-mode: vertical-rl; rotate: 180deg; text-align: left; max-height: 12rem }}
</style>
<h1>Classifier report</h1>
"""

Tile = tuple[Photos, int, str]  # Some photos, the index of one, and its caption.


def claim_report(path: str | Path, inputs: Iterable[str | Path] = ()) -> Path:
    require_suffix(path, "--report", ".html", ".htm")
    return claim_output(path, lambda file: _SIGNATURE.encode() in file.read_bytes()[:200], "report", inputs)


def write_report(
    path: Path,
    answers: Answers,
    support: Result | None = None,
    examples: Photos | None = None,
    score: Result | None = None,
    truths: Sequence[Any] = (),
) -> None:
    """`support` is the report on `examples`. `score` is that of the answers against the labels `truths`."""
    rows = {index: answers.row(index) for index in answers.readable}
    surest = sorted(rows, key=lambda index: -rows[index]["probability"])

    def tile(index: int) -> Tile:
        label, probability = rows[index]["label"], rows[index]["probability"]
        answer = NONE_OF_THESE if label is None else f"{label} {probability:.0%}"
        return answers.photos, index, answer + (f", labelled {truths[index]}" if is_wrong(index) else "")

    def is_wrong(index: int) -> bool:
        return bool(score) and str(truths[index]) != str(rows[index]["label"])

    parts = [_HEAD, _paragraph(f"{len(rows):,} photos were labelled with {len(answers.labels):,} classes.")]
    if score:
        summary = (
            "{accuracy:.1f}% are right, and the mean probability of the answers is {mean_probability:.1%}."
        )
        parts += [_paragraph(summary.format(**score)), "<h2>Confusion</h2>"]
        parts += [_confusion(score["confusion"], score["rejected"]), "<h2>Mistakes</h2>"]
        parts += [_tiles([tile(index) for index in surest if is_wrong(index)])]
    parts += ["<h2>Least sure answers</h2>", _tiles([tile(index) for index in surest[::-1][:24]])]
    if support and support["confusion"]:
        places = {examples.origin(index): index for index in range(len(examples))} if examples else {}
        caption = "labelled {label}, but looks like {looks_like} {probability:.0%}"
        suspects = [
            (examples, places[row["path"]], caption.format(**row)) for row in support["suspects"] if examples
        ]
        parts += ["<h2>Suspect examples</h2>", _tiles(suspects), "<h2>Confusion among the examples</h2>"]
        parts += [
            _paragraph("Each example was classified by the others."),
            _confusion(support["confusion"], {}),
        ]

    by_class = defaultdict(list)
    for index in surest:
        by_class[answers.choices[index]].append(index)
    most = max(1, min(_MOST_IN_A_SECTION, _MOST_BY_CLASS // max(1, len(by_class))))
    parts.append("<h2>Photos by class</h2>")
    for way in sorted(by_class, key=lambda way: (way < 0, way)):
        title = html.escape(str([*answers.labels, NONE_OF_THESE][way]))
        parts += [
            f"<h3>{title} <small>{len(by_class[way]):,}</small></h3>",
            _tiles(list(map(tile, by_class[way])), most),
        ]
    if answers.faults:
        faults = list(answers.faults.values())[:_MOST_IN_A_SECTION]
        parts += [
            f"<h2>Unreadable <small>{len(answers.faults):,}</small></h2>",
            *(_paragraph(str(fault)) for fault in faults),
        ]
    write_text(path, "\n".join(parts) + "\n")


def _paragraph(text: str) -> str:
    return f"<p>{html.escape(text)}</p>"


def _tiles(tiles: Sequence[Tile], most: int = _MOST_IN_A_SECTION) -> str:
    if not tiles:
        return _paragraph("There are none.")
    rest = _paragraph(f"The other {len(tiles) - most:,} are not shown.") if len(tiles) > most else ""
    return f'<div class="tiles">{"".join(decoding_threads().map(_tile, tiles[:most]))}</div>{rest}'


def _tile(tile: Tile) -> str:
    photos, index, caption = tile
    thumbnail = photos.image(index, _SIDE).copy()
    thumbnail.thumbnail((_SIDE, _SIDE))
    thumbnail.info.clear()  # A photo's own comments are not ours to pass on.
    thumbnail.save(buffer := io.BytesIO(), "JPEG", quality=80)
    name, pixels = html.escape(Path(photos.origin(index)).name), base64.b64encode(buffer.getvalue()).decode()
    return (
        f'<figure><img alt="{name}" src="data:image/jpeg;base64,{pixels}">'
        f"<figcaption>{html.escape(caption)}<span>{name}</span></figcaption></figure>"
    )


def _confusion(table: Mapping[Any, Mapping[Any, int]], rejected: Mapping[Any, int]) -> str:
    """A row for each true label and a column for each answer. Of many classes, those with most mistakes."""
    mistakes = {label: sum(row.values()) - row.get(label, 0) for label, row in table.items()}
    worst = sorted(table, key=lambda label: -mistakes[label])[:_MOST_COLUMNS]
    shown = [label for label in table if label in worst]
    columns = list(dict.fromkeys([*shown, *(answer for label in shown for answer in table[label])]))
    titles = [*columns, *[NONE_OF_THESE] * any(rejected.values())]
    lines = [
        "<thead><tr><td>label ↓ answer →" + "".join(f"<th>{html.escape(str(title))}" for title in titles),
        "<tbody>",
    ]
    for label in shown:
        counts = [*(table[label].get(answer, 0) for answer in columns), rejected.get(label, 0)][: len(titles)]
        cells = (
            _cell(count, sum(counts), title == label) for title, count in zip(titles, counts, strict=True)
        )
        lines.append(f"<tr><th>{html.escape(str(label))}{''.join(cells)}")
    note = _paragraph(f"These are the {len(shown)} classes with most mistakes.") * (len(shown) < len(table))
    return f'<div class="table"><table>{"".join(lines)}</table></div>{note}'


def _cell(count: int, total: int, is_right: bool) -> str:
    colour, strength = "0 114 178" if is_right else "213 94 0", 0.6 * (count / total) ** 0.5
    return f'<td style="background: rgb({colour} / {strength:.2f})">{count or ""}'

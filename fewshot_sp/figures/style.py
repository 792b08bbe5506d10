"""The look that every figure shares, and saving one."""

import functools
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ParamSpec

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from episodes.errors import require_suffix
from episodes.files import replacing
from episodes.names import ImageClass, readable
from episodes.outputs import claim_output
from fewshot_sp.figures.fonts import add_fallback_fonts

P = ParamSpec("P")

PAGE_WIDTH = 6.9  # Inches, across both columns of a paper.
DOTS_PER_INCH = 220
LETTER, LINE = 0.07, 0.135  # The usual width and height of text, in inches.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]  # Okabe and Ito's
MARKERS = "os^DvPX<>p"

_STYLE: Any = {
    "text.parse_math": False,  # Class names are the user's text.
    "font.size": 8,
    "axes.titlesize": 8.5,
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_BREAKS = re.compile(r"(\s+|(?<=[_/-])(?![_/-]))")  # Labels join their words with these too.
_MAKER = "fewshot-sp figure"


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    """Gives a function's figure the shared look, and fonts for all its text."""

    @functools.wraps(draw)
    def drawn(*arguments: P.args, **options: P.kwargs) -> Figure:
        with rc_context(_STYLE):
            add_fallback_fonts(figure := draw(*arguments, **options))
        return figure

    return drawn


def page_figure(height: float, width: float = PAGE_WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def claim_figure(out: str | Path, inputs: Iterable[str | Path] = ()) -> Path:
    """Images are also this toolkit's input, so a figure only ever replaces another figure of ours."""
    require_suffix(out, "A figure", ".png", ".jpg", ".pdf", ".svg")
    return claim_output(out, _is_our_figure, "figure", inputs)


def _is_our_figure(path: Path) -> bool:
    if path.suffix.lower() in (".pdf", ".svg"):
        return _MAKER.encode() in path.read_bytes()
    with Image.open(path) as image:
        return _MAKER in str([image.info.get(key) for key in ("Software", "comment")])


@rc_context(_STYLE)
def save_figure(figure: Figure, path: str | Path) -> None:
    """As a `.png`, `.jpg`, `.pdf` or `.svg` file, by the suffix of `path`."""
    kind, target = Path(path).suffix.lower()[1:], claim_figure(path)
    signatures: Any = {"jpg": {"pil_kwargs": {"comment": _MAKER}}, "png": {"metadata": {"Software": _MAKER}}}
    with replacing(target) as temporary:
        signature = signatures.get(kind, {"metadata": {"Creator": _MAKER}})
        figure.savefig(temporary, format=kind, dpi=DOTS_PER_INCH, **signature)


def caption(image_class: ImageClass) -> str:
    """Its label, letter for letter, with its name where the label does not spell that."""
    label, name = image_class.id, image_class.name
    return label if name in ("", label, readable(label)) else f"{label} ({name})"


def wrapped(text: str, width: int, lines: int | None = None) -> str:
    """In lines of `width` Latin letters. Nothing is cut unless `lines` says so, or two labels could merge."""
    width = max(1, width * len(text) // max(1, letters(text)))
    wrapper = textwrap.TextWrapper(width, max_lines=lines, placeholder="…")
    wrapper.wordsep_re = _BREAKS
    return wrapper.fill(text)


def letters(text: str) -> int:
    """How many Latin letters its longest line is wide."""
    lines = text.split("\n")
    return max(sum(1 + (unicodedata.east_asian_width(glyph) in "WF") for glyph in line) for line in lines)

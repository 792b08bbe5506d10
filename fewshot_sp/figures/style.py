"""The look that every figure shares, and saving one."""

import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from episodes.errors import require_suffix
from episodes.files import replacing
from episodes.outputs import claim_output

PAGE_WIDTH = 6.9  # Inches, across both columns of a paper.
DOTS_PER_INCH = 220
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
_MAKER = "fewshot-sp figure"

styled = rc_context(_STYLE)  # A decorator.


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


@styled
def save_figure(figure: Figure, path: str | Path) -> None:
    """As a `.png`, `.jpg`, `.pdf` or `.svg` file, by the suffix of `path`."""
    kind, target = Path(path).suffix.lower()[1:], claim_figure(path)
    signatures: Any = {"jpg": {"pil_kwargs": {"comment": _MAKER}}, "png": {"metadata": {"Software": _MAKER}}}
    with replacing(target) as temporary:
        signature = signatures.get(kind, {"metadata": {"Creator": _MAKER}})
        figure.savefig(temporary, format=kind, dpi=DOTS_PER_INCH, **signature)


def wrapped(text: str, width: int, lines: int = 3) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")

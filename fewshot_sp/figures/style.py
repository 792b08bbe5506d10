"""The look that every figure shares, and saving one."""

import textwrap
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from PIL import Image

from episodes.errors import UserError, require_suffix
from episodes.files import replacing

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
_MAKER = "Matplotlib"

styled = rc_context(_STYLE)  # A decorator.


def page_figure(height: float, width: float = PAGE_WIDTH) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def require_figure_path(out: str | Path) -> Path:
    """Images are also this toolkit's input, so a figure only ever replaces another figure."""
    require_suffix(out, "A figure", ".png", ".jpg", ".pdf", ".svg")
    path = Path(out).expanduser()
    if path.suffix.lower() in (".png", ".jpg") and path.is_file() and path.stat().st_size:
        with Image.open(path) as image:
            if _MAKER not in str([image.info.get(key) for key in ("Software", "comment")]):
                raise UserError(f"{path} is an image, and no earlier figure. Remove it, or use another name.")
    return path


@styled
def save_figure(figure: Figure, path: str | Path) -> None:
    path = require_figure_path(path)
    signed: Any = {"pil_kwargs": {"comment": _MAKER}} if path.suffix.lower() == ".jpg" else {}
    with replacing(path) as temporary:
        figure.savefig(temporary, dpi=DOTS_PER_INCH, **signed)


def wrapped(text: str, width: int, lines: int = 3) -> str:
    return textwrap.fill(text, width, max_lines=lines, placeholder="…")

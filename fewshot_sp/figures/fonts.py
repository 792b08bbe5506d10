"""Fonts for labels in any script."""

import logging
import warnings
from contextlib import suppress

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from episodes.errors import some

log = logging.getLogger(__name__)


def add_fallback_fonts(figure: Figure) -> None:
    """Installed fonts draw the characters that the usual font lacks. Any that none has are reported once."""
    texts = figure.findobj(Text)
    usual = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    characters = {character for text in texts for character in text.get_text() if character != "\n"}
    families, missing = _fallbacks(characters - _drawn_by(usual, characters))
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    if missing:
        log.warning(
            "No installed font has %s, so the figure shows boxes. Install one that does, such as Noto Sans.",
            some(sorted(missing)),
        )
        # For good, since a notebook draws the figure later.
        warnings.filterwarnings("ignore", f"Glyph ({'|'.join(str(ord(glyph)) for glyph in missing)}) ")


def _fallbacks(missing: set[str]) -> tuple[list[str], set[str]]:
    """The families that have some of those characters, and the characters that are left."""
    families = []
    # matplotlib's own list of fonts never learns of one that is installed later.
    paths = font_manager.findSystemFonts() if missing else []
    for path in sorted(paths, key=lambda path: ("Sans" not in path, "Regular" not in path, path)):
        with suppress(OSError, RuntimeError):  # Such as a font of bitmaps.
            if missing and (drawn := _drawn_by(font := FT2Font(path), missing)):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing = missing - drawn
    return families, missing


def _drawn_by(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}

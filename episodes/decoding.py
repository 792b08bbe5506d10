"""Image files as people have them, to upright 8-bit RGB."""

import contextlib
import io
import math
import warnings
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from episodes.errors import UserError, first_line

MAX_PIXELS = 170_000_000

HAS_HEIC = find_spec("pillow_heif") is not None
HEIC_SUFFIXES = {".heic", ".heif"}
_READABLE = ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .pnm .ppm .tif .tiff .webp"
_UNSUPPORTED = ".arw .cr2 .cr3 .dcm .dng .eps .exr .ico .jxl .nef .orf .psd .raf .raw .rw2 .svg .tga .xcf"
UNSUPPORTED_SUFFIXES = set(_UNSUPPORTED.split())
IMAGE_SUFFIXES = set(_READABLE.split()) | HEIC_SUFFIXES | UNSUPPORTED_SUFFIXES

# An allow-list, because some of Pillow's plugins hand the file to another program.
_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF"]
if HAS_HEIC:
    from pillow_heif import register_heif_opener

    register_heif_opener()
    _FORMATS.append("HEIF")

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides.

# A file's path, its bytes, or (height, width, 3) uint8 pixels.
Content = str | bytes | np.ndarray


def decode(content: Content, scale: float = 1) -> Image.Image:
    """The image in RGB. With `scale` below 1, a JPEG may come back smaller, though never below that scale."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content)
    if isinstance(content, str):
        _check_suffix(content)
    try:
        data = Path(content).read_bytes() if isinstance(content, str) else content
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if scale < 1:
            image.draft(None, (math.ceil(image.width * scale), math.ceil(image.height * scale)))
        image.load()
        with contextlib.suppress(SyntaxError):  # Damaged EXIF data leaves the pixels usable.
            ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)
    except Image.DecompressionBombError:
        raise UserError(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UserError("corrupt, or not an image in a supported format") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UserError(getattr(error, "strerror", None) or f"corrupt: {first_line(error)}") from None


def to_rgb(image: Image.Image) -> Image.Image:
    """Deep samples are scaled to 8 bits, and transparency is laid on white."""
    if image.mode.startswith(("I", "F")):
        full_scale = 1 if image.mode == "F" else 65535
        samples = np.asarray(image)
        if not (samples.min() >= 0 and samples.max() <= full_scale):
            raise UserError(f"unsupported: its samples lie outside 0 to {full_scale}")
        image = Image.fromarray(np.rint(samples * (255 / full_scale)).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def _check_suffix(path: str) -> None:
    if suffix(path) in UNSUPPORTED_SUFFIXES:
        raise UserError("unsupported format: convert it to JPEG or PNG")
    if suffix(path) in HEIC_SUFFIXES and not HAS_HEIC:
        raise UserError("HEIC needs the `heic` extra: pip install pillow-heif")

"""Image files as people have them, to upright 8-bit RGB."""

import contextlib
import io
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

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
# What Python callers may hand over: also a PIL image, or an array or tensor from 0 to 1 or 0 to 255.
ImageLike = Any


def decode(content: Content, needed_side: int | None = None) -> Image.Image:
    """The image in RGB. A JPEG may come back smaller, though never with a side below `needed_side`."""
    if isinstance(content, np.ndarray):
        return Image.fromarray(content)
    if isinstance(content, str):
        _check_suffix(content)
    try:
        data = Path(content).read_bytes() if isinstance(content, str) else content
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if needed_side:
            image.draft(None, (needed_side, needed_side))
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


def as_image(image: ImageLike, needed_side: int | None = None) -> Image.Image:
    if isinstance(image, str | Path | bytes):
        return decode(str(image) if isinstance(image, Path) else image, needed_side)
    pixels = as_pixels(image)
    return from_pixels(pixels, full_scale=1 if pixels.dtype.kind in "bf" and pixels.max() <= 1 else 255)


def as_pixels(image: ImageLike) -> np.ndarray:
    """(height, width, channels), from a PIL image, an array or a tensor."""
    if isinstance(image, Image.Image):
        return np.asarray(to_rgb(ImageOps.exif_transpose(image)))
    pixels = np.asarray(image)
    if pixels.ndim == 3 and pixels.shape[0] <= 4 < pixels.shape[2]:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim not in (2, 3) or pixels.dtype.kind not in "biuf" or np.atleast_3d(pixels).shape[2] > 4:
        raise UserError(f"An array of {pixels.dtype} and shape {pixels.shape} is not an image.")
    if pixels.dtype == np.uint16:
        pixels = np.rint(pixels / 257).astype(np.uint8)
    if not (pixels.min() >= 0 and pixels.max() <= 255):
        raise UserError("An image has values outside 0 to 255. Pass it without normalisation.")
    return np.atleast_3d(pixels)


def from_pixels(pixels: np.ndarray, full_scale: float) -> Image.Image:
    levels = np.rint(pixels * (255 / full_scale)).astype(np.uint8)
    return to_rgb(Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels))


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

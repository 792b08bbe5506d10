"""Images as people have them, to upright 8-bit RGB."""

import contextlib
import hashlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps

from episodes.colour import to_rgb
from episodes.errors import UserError, first_line
from episodes.samples import SampleRange, as_samples, common_range, extent, is_deep, picture_levels, to_levels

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

# Pillow keeps one byte of each 16-bit colour sample. Told the other byte order, it keeps the other.
_OTHER_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if sys.byteorder == "little" else ";16L"}

# A file's path, its bytes, or an array of samples.
Content = str | bytes | np.ndarray
# What Python callers may hand over: also a Path, an open file, a PIL image or a tensor.
ImageLike = Any


class Deep(NamedTuple):
    """An image of more than 8 bits, before it has a scale."""

    samples: np.ndarray  # (height, width, channels)
    white: int  # By its type alone.

    def scaled(self, sample_range: SampleRange | None) -> Image.Image:
        """With no range, the scale is its type's where the samples fit that, or else its own."""
        if sample_range is None:
            own = extent(self.samples)
            fits = own.low >= 0 and own.high <= self.white
            sample_range = SampleRange(0, self.white) if fits else common_range([own])
        assert sample_range
        return _from_levels(to_levels(self.samples, sample_range))


def decode(
    image: ImageLike,
    needed_side: int | None = None,
    sample_range: SampleRange | None = None,
    reduce: bool = False,
) -> Image.Image:
    """The image in RGB.

    Args:
        image: An image in any form.
        needed_side: A JPEG file may come back smaller, though never with a side below this.
        sample_range: The scale for a deep image.
        reduce: Shrinks every other form as a JPEG file would be, so that they all agree.
    """
    image = as_content(image)
    with _reported():
        if isinstance(image, str | bytes):
            found, is_drafted = _read_file(image, needed_side, all_bits=sample_range is not None)
        else:
            found, is_drafted = read(image, sample_range), False
        photo = found.scaled(sample_range) if isinstance(found, Deep) else found
    if reduce and needed_side and not is_drafted:
        return photo.reduce(next((by for by in (8, 4, 2) if min(photo.size) >= by * needed_side), 1))
    return photo


def read(image: Content | Image.Image, sample_range: SampleRange | None = None) -> Image.Image | Deep:
    """As `decode` at full size, but a deep image is left without a scale."""
    with _reported():
        if isinstance(image, str | bytes):
            return _read_file(image, None, all_bits=True)[0]
        if isinstance(image, Image.Image):
            return _from_pillow(_upright(image.copy()))
        samples = as_samples(image)
        if is_deep(samples, sample_range):
            return Deep(samples, 65535 if samples.dtype == np.uint16 else 255)
        return _from_levels(samples if samples.dtype == np.uint8 else picture_levels(samples))


def as_content(image: ImageLike) -> Content | Image.Image:
    """The image in a form that can be read many times, by any thread. A file stays on disk."""
    if isinstance(image, str | os.PathLike):
        return os.path.expanduser(os.fspath(image))
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    with _reported():
        if isinstance(image, Image.Image):
            image.load()
            return image
        if isinstance(image, io.TextIOBase):
            raise UserError('a file must be opened with "rb"')
        if isinstance(image, io.BufferedReader) and _is_on_disk(image):
            return image.name
        if hasattr(image, "read"):
            with contextlib.suppress(AttributeError, io.UnsupportedOperation):  # A stream has no start.
                image.seek(0)
            return bytes(image.read())
    return as_samples(image)


def file_bytes(file: str | bytes) -> bytes:
    if isinstance(file, bytes):
        return file
    _check_suffix(file)
    with _reported():
        return Path(file).read_bytes()


def is_deep_file(data: bytes) -> bool:
    """By its header alone."""
    with _reported():
        image = _open(data)
    return image.mode.startswith(("I", "F")) or bool(_low_byte_tiles(image))


def short_hash(data: bytes) -> int:
    """64 bits. That of an image's RGB pixels is its digest."""
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise UserError(f"larger than the limit of {MAX_PIXELS:,} pixels") from None
    except Image.UnidentifiedImageError:
        raise UserError("corrupt, or not an image in a supported format") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise UserError(getattr(error, "strerror", None) or f"corrupt: {first_line(error)}") from None


def _is_on_disk(file: io.BufferedReader) -> bool:
    """A member of a tar file also has a name, but no descriptor."""
    try:
        return isinstance(file.name, str) and os.path.samestat(os.fstat(file.fileno()), os.stat(file.name))
    except (AttributeError, OSError):
        return False


def _open(data: bytes) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _read_file(file: str | bytes, needed_side: int | None, all_bits: bool) -> tuple[Image.Image | Deep, bool]:
    """Also says whether the decoder has made it as small as `needed_side` allows."""
    image = _open(data := file_bytes(file))
    if all_bits and (tiles := _low_byte_tiles(image)):
        low = _open(data)
        low.tile = tiles
        return Deep(np.asarray(_upright(image), np.uint16) << 8 | np.asarray(_upright(low)), 65535), False
    is_drafted = bool(needed_side and image.draft(None, (needed_side, needed_side)))
    return _from_pillow(_upright(image)), is_drafted


def _low_byte_tiles(image: ImageFile.ImageFile) -> list:
    """How to decode the low bytes of a 16-bit colour PNG or TIFF. Empty for any other image."""
    if image.format not in ("PNG", "TIFF"):
        return []
    tiles = []
    for tile in image.tile:
        raw, *rest = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        if raw[:-4] not in ("RGB", "RGBA") or raw[-4:] not in _OTHER_ORDER:
            return []
        tiles.append(tile._replace(args=(raw[:-4] + _OTHER_ORDER[raw[-4:]], *rest)))
    return tiles


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    with contextlib.suppress(SyntaxError):  # Damaged EXIF data leaves the pixels usable.
        ImageOps.exif_transpose(image, in_place=True)
    return image


def _from_pillow(image: Image.Image) -> Image.Image | Deep:
    if image.mode.startswith(("I", "F")):
        return Deep(np.atleast_3d(np.asarray(image)), 1 if image.mode == "F" else 65535)
    return to_rgb(image)


def _from_levels(levels: np.ndarray) -> Image.Image:
    return to_rgb(Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels))


def suffix(path: str) -> str:
    return path[path.rfind(".") :].lower()


def _check_suffix(path: str) -> None:
    if suffix(path) in UNSUPPORTED_SUFFIXES:
        raise UserError("unsupported format: convert it to JPEG or PNG")
    if suffix(path) in HEIC_SUFFIXES and not HAS_HEIC:
        raise UserError("HEIC needs the `heic` extra: pip install pillow-heif")

import struct
import zlib

import numpy as np
import pytest
from helpers import noise, png
from PIL import Image

from episodes.decoding import decode
from episodes.errors import UserError


def round_trip(image, path, **options):
    image.save(path, **options)
    return np.asarray(decode(str(path))).astype(int)


@pytest.mark.parametrize("name", ["a.PNG", "a.JPG", "a.webp", "a.tiff", "a.bmp", "a.gif", "a.heic", "a.avif"])
def test_formats(tmp_path, name):
    pixels = round_trip(Image.new("RGB", (24, 16), (200, 60, 20)), tmp_path / name)
    assert pixels.shape == (16, 24, 3)
    assert abs(pixels - (200, 60, 20)).max() <= 4


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 90, "a.png", (90, 90, 90)),
        ("1", 1, "a.png", (255, 255, 255)),
        ("RGBA", (10, 20, 30, 0), "a.png", (255, 255, 255)),
        ("RGBA", (0, 0, 0, 128), "a.png", (127, 127, 127)),
        ("LA", (0, 0), "a.png", (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), "a.jpg", (255, 0, 0)),
        ("I;16", 257 * 100, "a.png", (100, 100, 100)),
        ("I;16", 257 * 100, "a.tif", (100, 100, 100)),
        ("F", 0.2, "a.tif", (51, 51, 51)),
    ],
)
def test_modes(tmp_path, mode, colour, name, expected):
    assert abs(round_trip(Image.new(mode, (8, 8), colour), tmp_path / name) - expected).max() <= 1


def test_a_palette_with_a_transparent_colour(tmp_path):
    image = Image.new("P", (2, 1))
    image.putpalette([0, 0, 0, 9, 99, 199])
    image.putpixel((1, 0), 1)
    assert round_trip(image, tmp_path / "a.png", transparency=0).tolist() == [[[255, 255, 255], [9, 99, 199]]]


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = noise(0, 4, 6)
    assert np.array_equal(
        round_trip(Image.fromarray(pixels), tmp_path / "a.png", exif=exif), np.rot90(pixels, -1)
    )


@pytest.mark.parametrize("side", [13_100, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    small = png(noise(0))
    with pytest.raises(UserError, match="limit"):
        decode(small[:12] + header + struct.pack(">I", zlib.crc32(header)) + small[33:])


@pytest.mark.parametrize("content", [b"", b"<html>", png(noise(0))[:500], b"%!PS-Adobe-3.0 EPSF-3.0\n"])
def test_what_is_no_image_is_refused(content):
    with pytest.raises(UserError, match="corrupt"):
        decode(content)

"""Colour profiles and transparency, to plain sRGB."""

import functools
import io

import numpy as np
from PIL import Image, ImageCms, ImageStat

_SPACES = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}
_ROUNDING = 3  # Levels by which the many copies of the sRGB profile differ.
_LIGHT = 192


def to_rgb(image: Image.Image) -> Image.Image:
    """The image in sRGB. Transparency is laid on white, or on black under a light drawing."""
    transform = profile_transform(image)
    rgba = image.convert("RGBA") if image.has_transparency_data else None
    if transform:
        image = transform.apply((rgba or image).convert(transform.input_mode))
        if rgba:
            image.putalpha(rgba.getchannel("A"))
            rgba = image
    if rgba:
        background = "black" if _is_light_drawing(rgba) else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), rgba)
    return image if image.mode == "RGB" else image.convert("RGB")


def profile_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """From the image's ICC profile to sRGB. None if it has no usable profile, or is sRGB already."""
    profile = image.info.get("icc_profile")
    return _transform(profile, _SPACES.get(image.mode, "RGB")) if isinstance(profile, bytes) else None


@functools.lru_cache(64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:  # Viewers also ignore a profile that is damaged or for another mode.
        return None
    colours = 17 * np.indices((16, 16, 16), np.uint8).reshape(3, 64, 64).transpose(1, 2, 0)
    probe = Image.fromarray(colours).convert(mode)
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(change).max() > _ROUNDING else None


def _is_light_drawing(rgba: Image.Image) -> bool:
    """Whether a good part is transparent, and nearly all the rest would be lost against white."""
    alpha = rgba.getchannel("A")
    opacity = ImageStat.Stat(alpha).mean[0]
    if not 0 < opacity < 0.9 * 255:
        return False
    is_light = np.asarray(rgba.convert("L")) > _LIGHT
    return bool(np.asarray(alpha).sum(where=is_light) > 0.8 * opacity * is_light.size)

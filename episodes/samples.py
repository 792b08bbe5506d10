"""Arrays, tensors and deep samples, and the scale that brings them to 8 bits."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from episodes.errors import UserError

_OVERSHOOT = 0.45  # The most that bicubic resizing can add to either end, as a share of the range.
_SMALL = 16  # No normalised image reaches this, and few from 0 to 255 stay below it.
_MOSTLY = 0.8


class SampleRange(NamedTuple):
    """The deep samples that become black and white. JSON holds it as a list."""

    low: float
    high: float


def as_samples(image: Any) -> np.ndarray:
    """(height, width, channels), from an array or a tensor with its channels first, last or absent."""
    if hasattr(image, "detach"):  # NumPy has no bfloat16.
        image = image.detach().cpu()
        image = image.float() if image.is_floating_point() else image
    try:
        samples = np.asarray(image)
    except ValueError:
        raise UserError("a ragged list is not an image") from None
    if samples.dtype.kind not in "biuf" or not samples.ndim:
        raise UserError(f"this {type(image).__name__} is not an image")
    if samples.ndim == 3 and samples.shape[0] <= 4 < samples.shape[2]:
        samples = samples.transpose(1, 2, 0)
    if samples.ndim not in (2, 3) or not samples.size or np.atleast_3d(samples).shape[2] > 4:
        raise UserError(f"an array of shape {samples.shape} is not an image")
    return np.atleast_3d(samples * np.uint8(255) if samples.dtype == bool else samples)


def is_deep(samples: np.ndarray, sample_range: SampleRange | None) -> bool:
    """Whether an array takes its set's scale. Most floats are pictures from 0 to 1 or 0 to 255 instead."""
    if samples.dtype.kind != "f":
        return samples.dtype != np.uint8
    largest = max(map(abs, extent(samples)))
    if sample_range is None:
        return largest > 255 * (1 + _OVERSHOOT)
    return largest > _SMALL or (samples.shape[2] == 1 and sample_range.high - sample_range.low < 255)


def picture_levels(samples: np.ndarray) -> np.ndarray:
    """uint8, from floats that run from 0 to 1 or from 0 to 255, or a little past after resizing."""
    low, high = float(samples.min()), float(samples.max())
    if low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and -0.01 <= samples.mean(dtype=float) <= 1.01:
        return to_levels(samples, SampleRange(0, 1))
    is_dark = low >= 0 and (high > 3 or not (samples % 1).any())
    if is_dark or (high > _SMALL and low >= -_OVERSHOOT * high):
        return to_levels(samples, SampleRange(0, 255))
    raise UserError(
        f"an image's values run from {low:.3g} to {high:.3g}. "
        "Pass it without normalisation, from 0 to 1 or from 0 to 255"
    )


def to_levels(samples: np.ndarray, sample_range: SampleRange) -> np.ndarray:
    """uint8. Samples beyond the range are clipped, and NaN is black."""
    low, high = sample_range
    exact = samples if samples.dtype == np.float32 and low == 0 else samples.astype(float) - low
    levels = np.rint(np.nan_to_num(exact * (255 / (high - low))).clip(0, 255)).astype(np.uint8)
    if samples.shape[2] in (2, 4) and samples.dtype == np.uint16:  # Opacity has the type's own scale.
        levels[..., -1] = samples[..., -1] >> 8
    return levels


def extent(samples: np.ndarray) -> SampleRange:
    """The least and greatest finite sample, opacity aside."""
    colours = samples[..., : 1 if samples.shape[2] < 3 else 3]
    finite = colours[np.isfinite(colours)] if samples.dtype.kind == "f" else colours
    return SampleRange(finite.min().item(), finite.max().item()) if finite.size else SampleRange(0, 0)


def common_range(extents: Iterable[SampleRange | None]) -> SampleRange | None:
    """One scale for the deep images of a set, or None if it has none.

    Where they fill most of 0 to 1 or of a whole number of bits, that is the scale, so that one image more
    or fewer changes no other.
    """
    bounds = [bound for found in extents if found for bound in found]
    if not bounds:
        return None
    low, high = min(bounds), max(bounds)
    whole = all(isinstance(bound, int) for bound in bounds)
    full = 1 if high <= 1 and not whole else 2 ** max(8, int(np.ceil(high)).bit_length()) - 1
    if low >= 0 and (high - low >= _MOSTLY * full or high == low or (whole and full == 255)):
        return SampleRange(0, full)
    return SampleRange(low, high if high > low else 0)

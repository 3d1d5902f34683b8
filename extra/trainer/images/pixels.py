"""Tells the pixels of a picture in any type of number: as integers, as floats of 0..255, or as floats of 0..1."""

import numpy as np

from extra.data.dataset import Array, rows_per_chunk
from extra.data.normalization import Normalization
from extra.errors import UsageError

_ROUNDING = 0.13  # of a level, which covers float16
_OVERSHOOT = 40  # levels
_BEYOND_NORMALISED = 8  # standard deviations


def _are_levels(x: Array) -> bool:
    """Whether they are whole numbers of 0..255, but for rounding."""
    if not (x.min() >= -_ROUNDING and x.max() <= 255 + _ROUNDING):
        return False
    return x.dtype.kind != "f" or bool(np.abs(x - np.rint(x)).max() <= _ROUNDING)


def pixel_scale(x: Array) -> int | None:
    """The factor that makes all of them whole numbers of 0..255: 1, or 255 for floats of 0..1. None if neither does."""
    if x.dtype == np.uint8:
        return 1
    step = rows_per_chunk(x, 1 << 20)
    chunks = [x[start : start + step] for start in range(0, len(x), step)]
    if x.dtype.kind != "f":
        return 1 if all(map(_are_levels, chunks)) else None
    for scale, brightest in ((255, 0.5 / 255), (1, 1.5)):  # below these, any small values would pass for black
        if all(_are_levels(chunk * np.float32(scale)) for chunk in chunks):
            return scale if max(chunk.max() for chunk in chunks) > brightest else None
    return None


def _scale_of_blended(x: Array) -> int | None:
    """As `pixel_scale`, for pixels that were resized as floats, and so are no whole numbers and may overshoot."""
    scale = 1 if x.max() > _BEYOND_NORMALISED else 255
    return scale if x.min() * scale >= -_OVERSHOOT and x.max() * scale <= 255 + _OVERSHOOT else None


def _levels_under(normalization: Normalization, x: Array) -> Array | None:
    """The pixels that it would turn into these values, or None if they have other channels."""
    offset, divisor = normalization.arrays()
    return x * divisor + offset if x.ndim >= 3 and x.shape[-3] == len(offset) else None


def _are_spaced_otherwise(levels: Array) -> bool:
    """Whether they have the few values of 8-bit pixels, but not a whole number apart."""
    channel = levels[..., 0, :, :]
    values = np.unique(channel)
    if not 8 <= len(values) <= min(256, channel.size // 2):
        return False
    step = np.diff(values).min()
    return bool(abs(step - max(1, round(step))) > 0.05)


def from_floats(x: Array, normalization: Normalization | None) -> Array:
    """For a model that was trained on pixels. Floats that are pixels become uint8, and normalised ones stay float32.

    `x` has the channels, the height and the width as its last axes.
    """
    x = x.astype(np.float32, copy=False)
    if not x.size or not np.isfinite(x).all():
        return x  # the outputs will show a NaN
    scale = pixel_scale(x.reshape(-1, 1))
    levels = None if scale or not normalization else _levels_under(normalization, x)
    if levels is not None and _are_levels(levels):
        return x
    scale = scale or _scale_of_blended(x)
    if scale:
        pixels: Array = np.rint(x * scale).clip(0, 255).astype(np.uint8)
        return pixels
    if levels is not None and _are_spaced_otherwise(levels):
        raise UsageError(
            f"The images are floats from {x.min():.3g} to {x.max():.3g}, which were normalised otherwise than the run "
            "does it. Give the pixels themselves: as uint8, or as floats of 0..255 or of 0..1."
        )
    return x

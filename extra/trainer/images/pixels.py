"""Tells the pixels of a picture in any type of number: as integers, as floats of 0..255, or as floats of 0..1."""

import numpy as np

from extra.data.dataset import Array, rows_per_chunk
from extra.data.normalization import Normalization
from extra.errors import UsageError

_ROUNDING = 0.13  # of a level, which covers float16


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


def _on_another_scale(x: Array, steps: Array) -> bool:
    """Whether they have the few values of 8-bit pixels, at other distances than the run's `steps` for each channel."""
    channel = x[..., 0, :, :]
    levels = np.unique(channel)
    if not 8 <= len(levels) <= min(256, channel.size // 2):
        return False
    in_steps = np.diff(levels).min() / steps[0]
    return bool(abs(in_steps - max(1, round(in_steps))) > 0.05)


def from_floats(x: Array, normalization: Normalization) -> Array:
    """For a model that was trained on pixels. Floats that are pixels become uint8, and normalised ones stay float32.

    `x` has the channels, the height and the width as its last axes.
    """
    x = x.astype(np.float32, copy=False)
    if not x.size or not np.isfinite(x).all():
        return x  # the outputs will show a NaN
    black, white = (normalization.on_host(np.full((1, 1, 1, 1), level, np.uint8))[0] for level in (0, 255))
    steps = (white - black) / 255
    fits = x.ndim >= 3 and x.shape[-3] == len(steps)
    scale = pixel_scale(x.reshape(-1, 1))
    if scale is None and fits and _are_levels((x - black) / steps):
        return x
    if scale is None and x.min() >= 0 and x.max() <= 255:  # pixels that were resized or blended
        scale = 255 if x.max() <= 1 else 1 if x.max() > white.max() else None
    if scale:
        pixels: Array = np.rint(x * scale).astype(np.uint8)
        return pixels
    if fits and _on_another_scale(x, steps.ravel()):
        raise UsageError(
            f"The images are floats from {x.min():.3g} to {x.max():.3g}, which were normalised otherwise than the run "
            "does it. Give the pixels themselves: as uint8, or as floats of 0..255 or of 0..1."
        )
    return x

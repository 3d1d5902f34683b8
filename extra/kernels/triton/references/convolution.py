"""The references of convolutions and pools."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.kernels.triton.references.common import ACTIVATIONS, Array, Arrays, Comparison, shaped, some
from extra.kernels.triton.references.norm import moments_of_tiles


def _images(given: Arrays, pointer: str, shape: tuple[int, ...], images: Any, channels: Any) -> Array:
    """Some channels of some images. A pool's gradient is spread out by its routes."""
    count, height, width, depth = shape
    if "routes" not in given or pointer != ("dy" if "dy" in given else "x"):
        return shaped(given[pointer], *shape)[images][..., channels].astype(np.float64)
    small, routes = (
        shaped(given[name], count, height // 2, width // 2, depth)[images][..., channels]
        for name in (pointer, "routes")
    )
    whole = np.zeros((len(small), height, width, small.shape[-1]))
    for corner in range(4):
        whole[:, corner // 2 :: 2, corner % 2 :: 2] = np.where(routes == corner, small, 0)
    return whole


def _met(x: Array, axis: int, side: Any, tap: int, fill: float = 0) -> Array:
    """What a tap meets along one axis, for each output."""
    at = np.arange(side.outputs) * side.stride + tap * getattr(side, "dilation", 1) - side.pad
    at, rest = np.divmod(at, getattr(side, "spread", 1))
    inside = (rest == 0) & (at >= 0) & (at < side.inputs)
    return np.where(inside.reshape(-1, *[1] * (3 - axis)), x.take(at.clip(0, side.inputs - 1), axis), fill)


def _taps(x: Array, s: Any, fill: float = 0) -> Iterator[Array]:
    for row, column in itertools.product(range(s.y.taps), range(s.x.taps)):
        yield _met(_met(x, 1, s.y, row, fill), 2, s.x, column, fill)


def convolve(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images = some(s.images, 4)
    x = _images(given, "x", (s.images, s.y.inputs, s.x.inputs, s.groups * s.channels), images, slice(None))
    weight = shaped(given["weight"], s.groups, s.filters, s.taps, s.channels).astype(np.float64)
    y: Any = 0
    for tap, met in enumerate(_taps(x, s)):
        y = y + met.reshape(-1, s.groups, s.channels).transpose(1, 0, 2) @ weight[:, :, tap].transpose(0, 2, 1)
    return _finished(s, given, found, images, y.transpose(1, 0, 2).reshape(len(images), s.y.outputs, s.x.outputs, -1))


def depthwise(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images = some(s.images, 4)
    x = _images(given, "x", (s.images, s.y.inputs, s.x.inputs, s.channels), images, slice(None))
    weight = shaped(given["weight"], s.taps, s.channels)
    return _finished(s, given, found, images, sum(met * weight[tap] for tap, met in enumerate(_taps(x, s))))


def _finished(s: Any, given: Arrays, found: Arrays, images: Array, y: Any) -> Iterator[Comparison]:
    y = y + given["bias"][: y.shape[-1]] if "bias" in given else y
    if s.pool:
        corners = np.stack([y[:, corner // 2 :: 2, corner % 2 :: 2] for corner in range(4)])
        y = corners.max(0)
    shape = s.images, *y.shape[1:]
    if "y" in found:
        yield Comparison("y", found["y"].reshape(shape)[images], y)
    if "after" in found:
        yield Comparison(
            "after", found["after"].reshape(shape)[images], ACTIVATIONS[s.activation](y), slack=0.01 * abs(y)
        )
    if "chosen" in found:
        chosen = found["chosen"].reshape(shape)[images]
        yield Comparison("y", np.select([chosen == corner for corner in range(4)], list(corners), np.nan), y)
    if "sums" in found:
        yield from moments_of_tiles(
            found["y"].reshape(1, -1, y.shape[-1]), found["sums"], s.block_m // (4 if s.pool else 1)
        )


def _ranges(s: Any, given: Arrays, count: int, filters: Array, channels: Array) -> Iterator[tuple[int, Array, Array]]:
    """For the first range of pixels and the last: its number, some filters' dy, and what each tap meets of x."""
    pixels = s.y.outputs * s.x.outputs
    for part in some(count, 2):
        first, skipped = divmod(part * s.span, pixels)
        images, rows = slice(first, first + s.span // pixels + 2), slice(skipped, skipped + s.span)
        x = _images(given, "x", (s.images, s.y.inputs, s.x.inputs, s.groups * s.channels), images, channels)
        dy = _images(given, "dy", (s.images, s.y.outputs, s.x.outputs, s.groups * s.filters), images, filters)
        met = np.stack([each.reshape(-1, len(channels))[rows] for each in _taps(x, s)])
        yield part, dy.reshape(-1, len(filters))[rows], met


def weight_gradient(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    parts = found["parts"].reshape(-1, s.groups, s.filters, s.taps, s.channels)
    filters, channels = some(s.filters, 24), some(s.channels, 24)
    for group in some(s.groups, 2):
        for part, dy, met in _ranges(s, given, len(parts), group * s.filters + filters, group * s.channels + channels):
            yield Comparison("parts", parts[part, group, filters][..., channels], (dy.T @ met).transpose(1, 0, 2))


def depthwise_weight_gradient(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    parts, channels = found["parts"].reshape(-1, s.taps, s.channels), some(s.channels, 24)
    for part, dy, met in _ranges(s, given, len(parts), channels, channels):
        yield Comparison("parts", parts[part][:, channels], (dy * met).sum(1))


def _pooled(s: Any, given: Arrays) -> tuple[Array, Array, Array]:
    """Some images' numbers, those images, and their windows' pixels along a first axis."""
    images = some(s.images, 3)
    x = shaped(given["x"], s.images, s.y.inputs, s.x.inputs, s.channels)[images].astype(np.float64)
    return images, x, np.stack(list(_taps(x, s, -np.inf)))


def max_pool(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images, _, windows = _pooled(s, given)
    yield Comparison("y", found["y"].reshape(-1, *windows.shape[2:])[images], windows.max(0))


def max_pool_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images, x, windows = _pooled(s, given)
    is_best = windows == windows.max(0)
    shares = is_best / is_best.sum(0) * shaped(given["dy"], s.images, *windows.shape[2:])[images]
    places = np.stack(list(_taps(np.arange(x.size).reshape(x.shape), s)))
    dx = np.bincount(places.ravel(), shares.ravel(), x.size).reshape(x.shape)
    yield Comparison("dx", found["dx"].reshape(-1, *x.shape[1:])[images], dx)

"""Windows that slide over images, which lie as (height, width, images, channels) from layer to layer.

tinygrad gives tensor cores and neighbouring threads the last axes. With the images and the channels there, a window's
edge is the same for all threads, and every load is a run of channels.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.shapes import ceil_div
from extra.kernels.window import Window


class Slide(NamedTuple):
    """A `window.Axis` with its dilation."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    pad: int
    gap: int

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.gap + 1

    @property
    def reach(self) -> int:
        """From the first window's start to the last one's end."""
        return (self.outputs - 1) * self.stride + self.span


def slides(w: Window, dilation: Sequence[int]) -> tuple[Slide, Slide]:
    return Slide(*w.y, dilation[0]), Slide(*w.x, dilation[1])


def pixels_first(x: Tensor) -> Tensor:
    """From channels-last images."""
    return x.permute(1, 2, 0, 3)


def images_first(x: Tensor) -> Tensor:
    return x.permute(2, 0, 1, 3)


def _cut(x: Tensor, axis: int, start: int, length: int, value: float = 0) -> Tensor:
    """So many places of an axis from `start` on. Those beyond its ends have this value."""
    before = max(0, -start)
    after = max(0, start + length - int(x.shape[axis]))
    x = x.pad([(before, after) if other == axis else None for other in range(x.ndim)], value=value)
    kept = start + before, start + before + length
    return x.shrink(tuple(kept if other == axis else None for other in range(x.ndim)))


def padded(x: Tensor, axis: int, slide: Slide, value: float = 0) -> Tensor:
    """Just the places that the windows cover."""
    return _cut(x, axis, -slide.pad, slide.reach, value)


def unfolded(x: Tensor, axis: int, slide: Slide) -> Tensor:
    """The windows along a `padded` axis, with their taps as a new first axis."""
    return x.unfold(axis, slide.span, slide.stride)[..., :: slide.gap].permute(x.ndim, *range(x.ndim))


def windows(x: Tensor, rows: Slide, columns: Slide, value: float = 0) -> Tensor:
    """A view with the axes (row tap, column tap, row, column, image, channel)."""
    x = padded(padded(x, 0, rows, value), 1, columns, value)
    return unfolded(unfolded(x, 1, columns), 1, rows)


def folded(x: Tensor, axis: int, slide: Slide) -> Tensor:
    """The gradient of `unfolded` and `padded`: each place sums the taps that lie on it, and no others.

    Taps a stride apart fall on the same places, one window later. So the sum has a term for each stride in a window.
    """
    x = x.permute(axis + 1, 0, *(other for other in range(1, x.ndim) if other != axis + 1))
    terms = ceil_div(slide.span, slide.stride)
    spread = _cut(x.unsqueeze(2), 2, 0, slide.gap).flatten(1, 2)
    phases = _cut(spread, 1, 0, terms * slide.stride).unflatten(1, (terms, slide.stride))
    shifted = (_cut(phases[:, term], 0, -term, slide.outputs + terms - 1) for term in range(terms))
    y = _cut(functools.reduce(operator.add, shifted).flatten(0, 1), 0, slide.pad, slide.inputs)
    return y.permute(*range(1, axis + 1), 0, *range(axis + 1, y.ndim))

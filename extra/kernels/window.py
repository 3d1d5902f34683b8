"""The geometry of a convolution or a pooling. Mirrors window.h."""

from collections.abc import Sequence
from typing import NamedTuple

Sizes = int | Sequence[int]


class Axis(NamedTuple):
    inputs: int
    outputs: int
    taps: int
    stride: int
    pad: int


class Window(NamedTuple):
    images: int
    channels: int
    y: Axis
    x: Axis

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.images, self.y.inputs, self.x.inputs, self.channels

    def output_shape(self, channels: int) -> tuple[int, ...]:
        return self.images, self.y.outputs, self.x.outputs, channels


def pair(value: Sizes) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else tuple(value)


def window(shape: Sequence[int], taps: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes) -> Window | None:
    """The window over an NCHW `shape`, from arguments as tinygrad takes them; None where we have no kernel for it."""
    taps, stride, padding = pair(taps), pair(stride), pair(padding)
    if len(padding) == 2:
        padding = (padding[1], padding[1], padding[0], padding[0])  # left, right, top, bottom
    if (len(shape), len(taps), len(stride), len(padding)) != (4, 2, 2, 4) or pair(dilation) != (1, 1):
        return None
    if min(*taps, *stride) < 1 or min(padding) < 0:
        return None
    y, x = (
        Axis(size, (before + size + after - count) // step + 1, count, step, before)
        for size, count, step, (before, after) in zip(shape[2:], taps, stride, (padding[2:], padding[:2]), strict=True)
    )
    return Window(shape[0], shape[1], y, x) if y.outputs > 0 and x.outputs > 0 else None

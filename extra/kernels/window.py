"""The geometry of a convolution or a pooling. Must match window.h."""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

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
    taps, stride, dilation, padding = map(pair, (taps, stride, dilation, padding))
    if len(padding) == 2:
        padding = (padding[1], padding[1], padding[0], padding[0])  # left, right, top, bottom
    if (len(shape), len(taps), len(stride), len(dilation), len(padding)) != (4, 2, 2, 2, 4):
        return None
    if not all(type(number) is int for number in (*taps, *stride, *dilation, *padding)):
        return None
    if min(*taps, *stride, *dilation) < 1 or min(padding) < 0:
        return None
    y, x = (
        Axis(size, (before + size + after - (count - 1) * gap - 1) // step + 1, count, step, before)
        for size, count, step, gap, (before, after) in zip(
            shape[2:], taps, stride, dilation, (padding[2:], padding[:2]), strict=True
        )
    )
    return Window(shape[0], shape[1], y, x) if y.outputs > 0 and x.outputs > 0 else None


def stock_padding(w: Window, dilation: Sequence[int] = (1, 1)) -> tuple[int, ...]:
    """The left, right, top and bottom padding with which tinygrad gives just this window's outputs."""
    y, x = (
        (a.pad, (a.outputs - 1) * a.stride + (a.taps - 1) * gap + 1 - a.pad - a.inputs)
        for a, gap in zip((w.y, w.x), dilation, strict=True)
    )
    return *x, *y


def stock_conv(w: Window, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """tinygrad's own convolution of channels-last images, as NCHW."""
    return x.permute(0, 3, 1, 2).conv2d(weight, bias, stride=(w.y.stride, w.x.stride), padding=stock_padding(w))

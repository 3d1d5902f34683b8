"""The geometry of a convolution or a pooling. Must match cpu/window.h."""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.graph.reroute import Declined
from extra.kernels.shapes import channels_first, channels_last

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


def as_images(x: Tensor, axes: int) -> Tensor:
    """A batch with one or two `axes` after its channels, as channels-last images. A sequence is one row of pixels."""
    x = channels_last(x)
    return x if axes == 2 else x.unsqueeze(1)


def from_images(y: Tensor, axes: int) -> Tensor:
    return channels_first(y if axes == 2 else y.squeeze(1))


def per_axis(value: Sizes, axes: int, neutral: int = 1) -> tuple[int, ...]:
    """A stride or the like, as tinygrad takes it, for the rows and the columns."""
    values = (value,) * axes if isinstance(value, int) else tuple(value)
    if len(values) != axes or not all(type(number) is int and number >= neutral for number in values):
        raise Declined("its window is not one that we know")
    return (neutral, *values)[-2:]


def paddings(padding: Sizes, axes: int) -> tuple[tuple[int, ...], ...]:
    """What comes before and after the rows, and the columns. tinygrad lists the last axis first if it has both."""
    if isinstance(padding, int) or len(padding) != 2 * axes:
        return tuple((size, size) for size in per_axis(padding, axes, 0))
    return tuple(zip(*(per_axis(padding[side::2][::-1], axes, 0) for side in (0, 1)), strict=True))


def window(shape: Sequence[int], taps: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes) -> Window:
    """The window over a batch of this shape, channels first, from arguments as tinygrad takes them."""
    if (axes := len(shape) - 2) not in (1, 2):
        raise Declined("it is not over one or two axes")
    geometry = (per_axis(values, axes) for values in (shape[2:], taps, stride, dilation))
    y, x = (
        Axis(size, (before + size + after - (count - 1) * gap - 1) // step + 1, count, step, before)
        for size, count, step, gap, (before, after) in zip(*geometry, paddings(padding, axes), strict=True)
    )
    if min(y.outputs, x.outputs) < 1:
        raise Declined("its window is larger than its input")
    return Window(shape[0], shape[1], y, x)


def stock_padding(w: Window, dilation: Sequence[int] = (1, 1)) -> tuple[int, ...]:
    """The left, right, top and bottom padding with which tinygrad gives just this window's outputs."""
    y, x = (
        (a.pad, (a.outputs - 1) * a.stride + (a.taps - 1) * gap + 1 - a.pad - a.inputs)
        for a, gap in zip((w.y, w.x), dilation, strict=True)
    )
    return *x, *y


def stock_conv(
    w: Window, x: Tensor, weight: Tensor, bias: Tensor | None, dilation: Sequence[int] = (1, 1), groups: int = 1
) -> Tensor:
    """tinygrad's own convolution of channels-last images, as NCHW."""
    strides = w.y.stride, w.x.stride
    return channels_first(x).conv2d(weight, bias, groups, strides, dilation, stock_padding(w, dilation))

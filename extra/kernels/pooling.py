"""Max-pooling and its gradient."""

from typing import NamedTuple, cast

from tinygrad import Tensor

from extra.graph.launch import launch
from extra.graph.reroute import Declined
from extra.kernels.shapes import channels_first, channels_last, sizes
from extra.kernels.window import Axis, Sizes, Window, as_images, from_images, per_axis, stock_padding, window


class Settings(NamedTuple):
    """Its inputs are x, and then dy going backward. Pixels that tie for a maximum share its gradient."""

    window: Window
    backward: bool = False


def _gradient(s: Settings, dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    return [launch("max_pool", [s.window.input_shape], [x, dy], s._replace(backward=True))[0], None]


def _stock(s: Settings, x: Tensor, _: Tensor) -> Tensor:
    w = s.window
    y = channels_first(x).max_pool2d((w.y.taps, w.x.taps), (w.y.stride, w.x.stride), padding=stock_padding(w))
    return channels_last(cast(Tensor, y))


def _always_sees_a_pixel(axis: Axis) -> bool:
    return axis.pad < axis.taps and (axis.outputs - 1) * axis.stride - axis.pad < axis.inputs


def max_pool(x: Tensor, taps: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes) -> Tensor:
    """What `Tensor.max_pool2d` gives."""
    w, axes = window(sizes(x), taps, stride, dilation, padding), x.ndim - 2
    if per_axis(dilation, axes) != (1, 1) or not (_always_sees_a_pixel(w.y) and _always_sees_a_pixel(w.x)):
        raise Declined("it is dilated, or a window holds only padding")
    inputs = [as_images(x, axes)] * 2
    [y] = launch("max_pool", [w.output_shape(w.channels)], inputs, Settings(w), gradient=_gradient, stock=_stock)
    return from_images(y, axes)

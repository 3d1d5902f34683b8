"""Max-pooling and its gradient."""

from typing import cast

from tinygrad import Tensor

from extra.kernels.launch import Declined, channels_first, channels_last, launch, sizes
from extra.kernels.window import Axis, Sizes, Window, as_images, from_images, per_axis, stock_padding, window


def _gradient(settings: tuple[Window, bool], dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    w = settings[0]
    return [launch("max_pool", [w.input_shape], [x, dy], (w, True))[0], None]


def _stock(settings: tuple[Window, bool], x: Tensor, _: Tensor) -> Tensor:
    w = settings[0]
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
    [y] = launch("max_pool", [w.output_shape(w.channels)], inputs, (w, False), gradient=_gradient, stock=_stock)
    return from_images(y, axes)

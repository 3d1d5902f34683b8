"""Max-pooling and its gradient."""

from typing import cast

from tinygrad import Tensor

from extra.kernels.launch import channels_first, channels_last, launch, sizes, supported
from extra.kernels.window import Axis, Sizes, Window, pair, stock_padding, window


def _gradient(settings: tuple[Window, bool], dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    w = settings[0]
    return [launch("max_pool", [w.input_shape], [x, dy], (w, True))[0], None]


def _stock(settings: tuple[Window, bool], x: Tensor, _: Tensor) -> Tensor:
    w = settings[0]
    y = channels_first(x).max_pool2d((w.y.taps, w.x.taps), (w.y.stride, w.x.stride), padding=stock_padding(w))
    return channels_last(cast(Tensor, y))


def _always_sees_a_pixel(axis: Axis) -> bool:
    return axis.pad < axis.taps and (axis.outputs - 1) * axis.stride - axis.pad < axis.inputs


def max_pool2d(x: Tensor, kernel_size: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes) -> Tensor | None:
    """What `Tensor.max_pool2d` gives, or None where we have no kernel."""
    w = window(sizes(x), kernel_size, stride, dilation, padding) if supported(x) and pair(dilation) == (1, 1) else None
    if w is None or not (_always_sees_a_pixel(w.y) and _always_sees_a_pixel(w.x)):
        return None
    x = channels_last(x)
    return channels_first(
        launch("max_pool", [w.output_shape(w.channels)], [x, x], (w, False), gradient=_gradient, stock=_stock)[0]
    )

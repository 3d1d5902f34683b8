"""A convolution's checked arguments, and the launch that takes it with its bias and its pool, and their gradients."""

from typing import Any, NamedTuple, cast

from tinygrad import Tensor

from extra.graph.launch import OPAQUE, launch
from extra.graph.reroute import Declined
from extra.kernels.kinds import NONE
from extra.kernels.pooling import max_pool
from extra.kernels.shapes import channels_first, channels_last, sizes
from extra.kernels.window import Axis, Sizes, Window, paddings, per_axis, stock_conv, stock_padding, window

FEWEST_CHANNELS_IN_BFLOAT16 = 8


class Convolution(NamedTuple):
    """Of channels-last images, by OIHW filters. A sequence is one row of pixels."""

    window: Window
    filters: int
    dilation: tuple[int, ...] = (1, 1)
    groups: int = 1
    pool: bool = False  # whether a 2x2 max-pool follows. The window then leaves out an odd last row or column
    is_coarse: bool = False  # whether it may give up a digit for speed
    has_bias: bool = False
    activation: int = NONE  # of its last result, which only a fusion sets
    plan: Any = None  # the backend's own

    @property
    def result_shape(self) -> tuple[int, ...]:
        images, height, width, filters = self.window.output_shape(self.filters)
        return images, height >> self.pool, width >> self.pool, filters

    @property
    def weight_shape(self) -> tuple[int, ...]:
        w = self.window
        return self.filters, w.channels // self.groups, w.y.taps, w.x.taps

    def suited(self, precision: str) -> str:
        """A first layer often takes small differences of pixels, which bfloat16 would drown, and multiplies little."""
        is_too_coarse = precision == "bfloat16" and self.window.channels < FEWEST_CHANNELS_IN_BFLOAT16
        return "float32" if is_too_coarse else precision


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool) -> None:
    if weight.ndim != x.ndim or x.ndim not in (3, 4):
        raise Declined("it is not over one or two axes")
    if type(groups) is not int or groups < 1 or sizes(weight)[0] % groups:
        raise Declined("the shapes do not fit")
    filters, channels = (sizes(weight)[0], sizes(weight)[1] * groups)[:: -1 if transposed else 1]
    if channels != x.shape[1] or (bias is not None and bias.shape != (filters,)):
        raise Declined("the shapes do not fit")


def checked(
    x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, stride: Sizes, dilation: Sizes, padding: Sizes
) -> Convolution:
    """From the arguments of `Tensor.conv2d`."""
    _check(x, weight, bias, groups, transposed=False)
    w = window(sizes(x), sizes(weight)[2:], stride, dilation, padding)
    return Convolution(w, sizes(weight)[0], per_axis(dilation, x.ndim - 2), groups, has_bias=bias is not None)


def checked_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes,
    output_padding: Sizes,
) -> Convolution:
    """From the arguments of `Tensor.conv_transpose2d`: the convolution that leads from its result back to `x`."""
    _check(x, weight, bias, groups, transposed=True)
    axes = x.ndim - 2
    sides, taps, steps, gaps = (per_axis(each, axes) for each in (sizes(x)[2:], sizes(weight)[2:], stride, dilation))
    if steps == (1, 1):
        raise Declined  # tinygrad then flips the filters and calls `conv2d`
    geometry = sides, taps, steps, gaps, paddings(padding, axes), per_axis(output_padding, axes, 0)
    rows, columns = (
        Axis((size - 1) * step + (count - 1) * gap + 1 - before - after + extra, size, count, step, before)
        for size, count, step, gap, (before, after), extra in zip(*geometry, strict=True)
    )
    if min(rows.inputs, columns.inputs) < 1:
        raise Declined("its padding leaves no result")
    return Convolution(Window(sizes(x)[0], sizes(weight)[1] * groups, rows, columns), sizes(x)[1], gaps, groups)


def with_pool(c: Convolution) -> Convolution:
    y, x = (axis._replace(outputs=axis.outputs // 2 * 2) for axis in (c.window.y, c.window.x))
    if not y.outputs or not x.outputs:
        raise Declined("its result is too small to pool")
    return c._replace(window=c.window._replace(y=y, x=x), pool=True)


def pooled(y: Tensor) -> Tensor:
    """The pool, for a kernel that does not take it itself."""
    return channels_last(max_pool(channels_first(y), 2, 2, 1, 0))


def _stock(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = stock_conv(c.window, x, weight, bias if c.has_bias else None, c.dilation, c.groups)
    return channels_last(cast(Tensor, y.max_pool2d()) if c.pool else y)


def _gradients(c: Convolution, *inputs: Tensor) -> list[Tensor]:
    return launch("convolution_grad", [c.window.input_shape, c.weight_shape], inputs, c)


def _gradient(c: Convolution, dy: Tensor, x: Tensor, weight: Tensor, *others: Tensor) -> list[Tensor | None]:
    _, chosen, _, _ = others
    dx, dw = _gradients(c, x, weight, dy, chosen)
    return [dx, dw, dy.sum((0, 1, 2)) if c.has_bias else None]


def launched(c: Convolution, *inputs: Tensor) -> list[Tensor]:
    """Its result; which pixels the pool chose; and if the backend gives them, BatchNorm's sums and the activation."""
    shapes = [c.result_shape, OPAQUE, OPAQUE, c.result_shape]
    return launch("convolution", shapes, inputs, c, gradient=_gradient, stock=_stock)


def in_one_launch(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return launched(c, x, weight, weight if bias is None else bias)[0]


def _stock_transposed(c: Convolution, y: Tensor, weight: Tensor) -> Tensor:
    w = c.window
    geometry = c.groups, (w.y.stride, w.x.stride), c.dilation, stock_padding(w, c.dilation)
    return channels_last(channels_first(y).conv_transpose2d(weight, None, *geometry))


def _transposed_gradient(c: Convolution, dx: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
    return [in_one_launch(c, dx, weight, None), _gradients(c, dx, weight, y, y)[1]]


def transposed(c: Convolution, y: Tensor, weight: Tensor) -> Tensor:
    """From the window's outputs back to its inputs, as the input's gradient goes."""
    shapes = [c.window.input_shape]
    return launch("transposed", shapes, [y, weight], c, gradient=_transposed_gradient, stock=_stock_transposed)[0]

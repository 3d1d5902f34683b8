"""The choice among the kernels of a convolution, and the direct one with its gradients."""

import functools
import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.convolution import Convolution, in_one_launch, pooled
from extra.kernels.cpu.convolution import depthwise, phases, unfold, winograd
from extra.kernels.cpu.launch import TILE_ROWS, WIDEST_PANEL, launch
from extra.kernels.cpu.threading.threads import pool
from extra.kernels.shapes import channels_first, channels_last, round_up, sizes
from extra.kernels.window import Window, stock_conv, window

# Pixels that a tile of the weight gradient sums before it is added to memory. More would push a block out of L2.
BLOCK_PIXELS = 256


class Settings(NamedTuple):
    window: Window
    filters: int
    backward: bool
    has_bias: bool


def _convolve(settings: Settings, source: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    w, filters = settings.window, settings.filters
    depth, columns = (filters, w.channels) if settings.backward else (w.channels, filters)
    return launch(
        "conv",
        [w.input_shape if settings.backward else w.output_shape(filters)],
        [source, weight, bias],
        settings,
        scratch=w.y.taps * w.x.taps * depth * round_up(columns, WIDEST_PANEL),
        gradient=None if settings.backward else _gradient,
        stock=_stock,
    )[0]


def _stem_weight_gradient(w: Window, filters: int, x: Tensor, dy: Tensor) -> Tensor:
    shares, longest = min(w.images * w.y.outputs, 4 * pool().threads), min(w.x.outputs, BLOCK_PIXELS)
    columns = (longest - 1) * w.x.stride + w.x.taps
    share_size = round_up(longest * round_up(filters, WIDEST_PANEL) + columns * w.y.taps * w.channels, WIDEST_PANEL)
    shape, settings = (shares, w.x.taps, w.y.taps, w.channels, filters), (w, filters, shares, longest, share_size)
    [sums] = launch("stem_weight_grad", [shape], [x, dy], settings, scratch=shares * share_size)
    return sums.sum(0).permute(3, 2, 1, 0)


def _weight_gradient(w: Window, filters: int, x: Tensor, dy: Tensor) -> Tensor:
    if w.channels < TILE_ROWS:  # the direct kernel's tiles would be part empty
        return _stem_weight_gradient(w, filters, x, dy)
    if w.y.stride > 1:  # or its sums short
        return unfold.weight_gradient(w, x, dy)
    shape, pixels = (filters, w.channels, w.y.taps, w.x.taps), w.y.outputs * w.x.outputs
    shares, block = min(w.images, 2 * pool().threads), math.ceil(BLOCK_PIXELS / pixels)
    total = round_up(filters, WIDEST_PANEL) * math.prod(shape[1:])
    packed = block * (pixels * WIDEST_PANEL + w.y.inputs * w.x.inputs * round_up(w.channels, TILE_ROWS))
    share_size = round_up(total + packed, WIDEST_PANEL)
    settings = (w, filters, shares, block, share_size)
    return launch("conv_weight_grad", [shape], [x, dy], settings, scratch=shares * share_size)[0]


def _gradient(settings: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor) -> list[Tensor | None]:
    dx = _convolve(settings._replace(backward=True, has_bias=False), dy, weight, weight)
    dbias = dy.sum((0, 1, 2)) if settings.has_bias else None
    return [dx, _weight_gradient(settings.window, settings.filters, x, dy), dbias]


def _stock(settings: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return channels_last(stock_conv(settings.window, x, weight, bias if settings.has_bias else None))


def _prefers_product(w: Window) -> bool:
    """The direct kernel's tile is one pixel of several images, and that of its gradient several channels."""
    patches = all(axis.taps <= axis.stride for axis in (w.y, w.x))
    return patches or w.images < 0.8 * round_up(w.images, TILE_ROWS) or w.channels == 1


def _dense(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None, precision: str) -> tuple[Tensor, bool]:
    """For one group and no dilation. Also says whether it has taken the pool."""
    w, bfloat16 = c.window, precision == "bfloat16"
    if fast := winograd.plan(
        w, c.filters, has_bias=c.has_bias, pool=c.pool, bfloat16=bfloat16, large_tiles=c.is_coarse
    ):
        return in_one_launch(c._replace(pool=fast.pool, plan=fast), x, weight, bias), fast.pool
    if phases.suits(w, c.filters):
        return phases.convolve(w, x, weight, bias, functools.partial(_unpadded, precision)), False
    if bfloat16 or _prefers_product(w):  # the direct kernel has no build for bfloat16
        return unfold.convolve(w, (1, 1), 1, x, weight, bias, precision), False
    settings = Settings(w, c.filters, backward=False, has_bias=c.has_bias)
    return _convolve(settings, x, weight, weight if bias is None else bias), False


def _unpadded(precision: str, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    w = window(sizes(channels_first(x)), sizes(weight)[2:], 1, 1, 0)
    return _dense(Convolution(w, sizes(weight)[0], has_bias=bias is not None), x, weight, bias, precision)[0]


def convolve(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    w, is_pooled = c.window, False
    if c.groups == w.channels == c.filters and max(w.y.taps, w.x.taps) <= depthwise.MOST_TAPS:
        y = depthwise.convolve(w, c.dilation, x, weight, bias)
    elif c.groups > 1 or c.dilation != (1, 1):
        y = unfold.convolve(w, c.dilation, c.groups, x, weight, bias, precision)
    else:
        y, is_pooled = _dense(c, x, weight, bias, c.suited(precision))
    return pooled(y) if c.pool and not is_pooled else y


def convolve_transposed(c: Convolution, y: Tensor, weight: Tensor, *, precision: str) -> Tensor:
    """Unlike tinygrad's, this multiplies no zeros between the pixels."""
    return unfold.convolve_back(c.window, c.dilation, c.groups, y, weight, precision)

"""The convolution and its gradients."""

import functools
import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.convolution import depthwise, phases, unfold, winograd
from extra.kernels.launch import (
    TILE_ROWS,
    WIDEST_PANEL,
    Declined,
    channels_first,
    channels_last,
    launch,
    round_up,
    sizes,
)
from extra.kernels.pooling.max_pool import max_pool
from extra.kernels.threading.threads import pool
from extra.kernels.window import Axis, Sizes, Window, as_images, from_images, paddings, per_axis, stock_conv, window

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


def _dense(
    w: Window, x: Tensor, weight: Tensor, bias: Tensor | None, then_pool: bool, bfloat16: bool, large: bool = False
) -> tuple[Tensor, bool]:
    """For one group and no dilation. Also says whether the pool is still to be taken."""
    filters, inputs = sizes(weight)[0], (x, weight, weight if bias is None else bias)
    if fast := winograd.plan(
        w, filters, has_bias=bias is not None, pool=then_pool, bfloat16=bfloat16, large_tiles=large
    ):
        return winograd.convolve(fast, *inputs), then_pool and not fast.pool
    if phases.suits(w, filters):
        return phases.convolve(w, x, weight, bias, functools.partial(_unpadded, bfloat16)), then_pool
    if bfloat16 or _prefers_product(w):  # the direct kernel has no build for bfloat16
        return unfold.convolve(w, (1, 1), 1, x, weight, bias, bfloat16), then_pool
    return _convolve(Settings(w, filters, backward=False, has_bias=bias is not None), *inputs), then_pool


def _unpadded(bfloat16: bool, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return _dense(window(sizes(channels_first(x)), sizes(weight)[2:], 1, 1, 0), x, weight, bias, False, bfloat16)[0]


def _check(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool) -> None:
    if weight.ndim != x.ndim or x.ndim not in (3, 4):
        raise Declined("it is not over one or two axes")
    if type(groups) is not int or groups < 1 or sizes(weight)[0] % groups:
        raise Declined("the shapes do not fit")
    filters, channels = (sizes(weight)[0], sizes(weight)[1] * groups)[:: -1 if transposed else 1]
    if channels != x.shape[1] or (bias is not None and bias.shape != (filters,)):
        raise Declined("the shapes do not fit")


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes,
    *,
    bfloat16: bool,
    then_pool: bool = False,
    large_tiles: bool = False,
) -> Tensor:
    """What `Tensor.conv2d` gives, with `then_pool` after a 2x2 max-pool. `large_tiles` gives up a digit for speed."""
    _check(x, weight, bias, groups, transposed=False)
    w, filters, axes = window(sizes(x), sizes(weight)[2:], stride, dilation, padding), sizes(weight)[0], x.ndim - 2
    if then_pool:  # which never looks at an odd last row or column
        w = w._replace(y=w.y._replace(outputs=w.y.outputs // 2 * 2), x=w.x._replace(outputs=w.x.outputs // 2 * 2))
        if not w.y.outputs or not w.x.outputs:
            raise Declined("its result is too small to pool")
    x, gaps, weight = as_images(x, axes), per_axis(dilation, axes), weight.reshape(filters, -1, w.y.taps, w.x.taps)
    if groups == w.channels == filters and max(w.y.taps, w.x.taps) <= depthwise.MOST_TAPS:
        y = depthwise.convolve(w, gaps, x, weight, bias)
    elif groups > 1 or gaps != (1, 1):
        y = unfold.convolve(w, gaps, groups, x, weight, bias, bfloat16)
    else:
        # A first layer often takes small differences of pixels, which rounding would drown, and has little to multiply.
        rounds = bfloat16 and w.channels >= winograd.FEWEST_CHANNELS
        y, then_pool = _dense(w, x, weight, bias, then_pool, rounds, large_tiles)
    return max_pool(channels_first(y), 2, 2, 1, 0) if then_pool else from_images(y, axes)


def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    stride: Sizes,
    dilation: Sizes,
    padding: Sizes,
    output_padding: Sizes,
    *,
    bfloat16: bool,
) -> Tensor:
    """What `Tensor.conv_transpose2d` gives. Unlike it, this multiplies no zeros between the pixels."""
    _check(x, weight, bias, groups, transposed=True)
    axes = x.ndim - 2
    taps, steps, gaps = (per_axis(values, axes) for values in (sizes(weight)[2:], stride, dilation))
    if steps == (1, 1):
        raise Declined  # tinygrad then flips the filters and calls `conv2d`
    geometry = (
        per_axis(sizes(x)[2:], axes),
        taps,
        steps,
        gaps,
        paddings(padding, axes),
        per_axis(output_padding, axes, 0),
    )
    rows, columns = (
        Axis((size - 1) * step + (count - 1) * gap + 1 - before - after + extra, size, count, step, before)
        for size, count, step, gap, (before, after), extra in zip(*geometry, strict=True)
    )
    if min(rows.inputs, columns.inputs) < 1:
        raise Declined("its padding leaves no result")
    w = Window(sizes(x)[0], sizes(weight)[1] * groups, rows, columns)
    y = unfold.convolve_back(w, gaps, groups, as_images(x, axes), weight.reshape(*sizes(weight)[:2], *taps), bfloat16)
    return from_images(y if bias is None else y + bias, axes)

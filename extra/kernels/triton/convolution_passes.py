"""Binds the three passes of a convolution. Their operands are stored in the run's precision, with padded channels."""

import math
from typing import Any, NamedTuple

from tinygrad import UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.memory import shape_of
from extra.graph.views import Strided
from extra.kernels.convolution import Convolution
from extra.kernels.kinds import NONE
from extra.kernels.shapes import ceil_div, round_up
from extra.kernels.triton import launch, tiles
from extra.runtime.nodes import unshaped

BY_POSITION_BELOW = 0.85  # the share of the work that must be left, to repay reading pixels that lie far apart
DEPTHWISE_BLOCK = 2048  # results of a program
DEPTHWISE_TAPS = 16  # whose gradients a program takes at once, so that it reads dy once for them all


class Plan(NamedTuple):
    gpu: tiles.Gpu
    operands: Any  # their type in the forward pass. If that is wider than `results`, it takes one TF32 product
    results: Any  # and the operands of the gradients


class Side(NamedTuple):
    """Along one axis, output o and tap t meet the input (o stride + t dilation - pad) / spread, if that is whole."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    pad: int
    dilation: int
    spread: int = 1
    phases: int = 1  # the spread, if outputs that far apart meet every so many taps
    inverse: int = 0  # of the dilation, modulo `phases`

    @property
    def meetings(self) -> int:
        """Of an output and a tap with an input, where there is no stride."""
        starts = (tap * self.dilation - self.pad for tap in range(self.taps))
        return sum(max(0, min(self.inputs, start + self.outputs) - max(0, start)) for start in starts)

    def reversed(self) -> "Side":
        """That of the input's gradient, whose filters are flipped."""
        pad = (self.taps - 1) * self.dilation - self.pad
        phases = self.stride if math.gcd(self.stride, self.dilation) == 1 else 1
        inverse = pow(self.dilation, -1, phases)
        return Side(self.outputs, self.inputs, self.taps, 1, pad, self.dilation, self.stride, phases, inverse)


class Sizes(NamedTuple):
    images: int
    groups: int
    channels: int  # of a group, and likewise the filters
    filters: int
    y: Side
    x: Side
    vector: int
    pool: bool = False
    activation: int = NONE
    is_exact: bool = True
    by_position: bool = False
    block_m: int = 0
    block_n: int = 0
    block_k: int = 0
    span: int = 0  # of the weight's gradient

    @property
    def pixels(self) -> int:
        """Of the result, in each phase."""
        images = round_up(self.images, self.block_m) if self.by_position else self.images
        return images * ceil_div(self.y.outputs, self.y.phases) * ceil_div(self.x.outputs, self.x.phases)

    @property
    def phases(self) -> int:
        return self.y.phases * self.x.phases

    @property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    def tiled(self, tile: tiles.Tile) -> "Sizes":
        return self._replace(block_m=tile.m, block_n=tile.n, block_k=tile.k)


def is_depthwise(c: Convolution) -> bool:
    return 1 < c.groups == c.window.channels == c.filters


def _sizes(c: Convolution, dtype: Any, backward: bool = False) -> Sizes:
    """The depthwise kernels take their channels as one group, with no padding."""
    y, x = Side(*c.window.y, c.dilation[0]), Side(*c.window.x, c.dilation[1])
    groups = 1 if is_depthwise(c) else c.groups
    channels, filters = c.window.channels // groups, c.filters // groups
    if backward:
        y, x, channels, filters = y.reversed(), x.reversed(), filters, channels
    padded = channels if is_depthwise(c) else launch.whole_loads(channels, dtype)
    return Sizes(c.window.images, groups, padded, filters, y, x, launch.vector(dtype), is_exact=dtype == c.plan.results)


def _operations(c: Convolution, s: Sizes) -> int:
    """With the padding of the channels."""
    meetings = round_up(s.images, s.block_m) * s.y.meetings * s.x.meetings if s.by_position else s.pixels * s.taps
    return 2 * meetings * s.groups * s.filters * (1 if is_depthwise(c) else s.channels)


def _tile(c: Convolution, s: Sizes, is_wide: bool = False) -> tiles.Tile:
    if is_depthwise(c):
        return tiles.Tile(*tiles.rows_and_channels(s.channels, DEPTHWISE_BLOCK), k=1, warps=4, stages=1)
    depth, itemsize = ceil_div(s.taps, s.phases) * s.channels, tiles.VECTOR_BYTES // s.vector
    return tiles.tile(c.plan.gpu, s.pixels, s.filters, depth, itemsize, s.groups * s.phases, is_wide)


def summed_rows(c: Convolution) -> int:
    """How many pixels of the result each row of its sums is for."""
    return _tile(c, _sizes(c, c.plan.operands)).m // (4 if c.pool else 1)


def _images(b: Binding, node: UOp, dtype: Any) -> UOp:
    c = b.settings
    if is_depthwise(c):
        return launch.dense(b, node)
    grouped = node.reshape((*shape_of(node)[:-1], c.groups, -1)) if c.groups > 1 else node
    return launch.dense(b, launch.padded(grouped, dtype), dtype)


def _filters(b: Binding, weight: UOp, dtype: Any, backward: bool = False) -> UOp:
    c = b.settings
    weight = weight.flip((2, 3)) if backward else weight
    if is_depthwise(c):
        return launch.dense(b, weight.permute(1, 2, 3, 0))
    grouped = weight.reshape((c.groups, -1, *shape_of(weight)[1:]))
    ordered = grouped.permute(0, 2, 3, 4, 1) if backward else grouped.permute(0, 1, 3, 4, 2)
    return launch.dense(b, launch.padded(ordered, dtype), dtype)


def _convolve(
    b: Binding, name: str, s: Sizes, tile: tiles.Tile, results: dict[str, Any], inputs: dict[str, Any]
) -> dict[str, Any]:
    """Runs the forward kernel, or the depthwise one. Its other pointers are None."""
    c = b.settings
    kernel = "depthwise.depthwise" if is_depthwise(c) else "convolution.convolve"
    name = "depthwise" if is_depthwise(c) else name
    pooling = ({}, {}) if is_depthwise(c) else ({"chosen": None}, {"routes": None})
    results = {"y": None, "sums": None, "after": None} | pooling[0] | results
    inputs = {"bias": None} | pooling[1] | inputs
    count = ceil_div(s.pixels, tile.m) * s.phases * s.groups * ceil_div(s.filters, tile.n)
    written = launch.run(
        kernel, s.tiled(tile), count, results, inputs, name=name, tile=tile, operations=_operations(c, s)
    )
    return dict(zip(results, written, strict=True))


def bind(b: Binding) -> list[UOp]:
    c, (x, weight, bias) = b.settings, b.inputs
    s = _sizes(c, c.plan.operands)._replace(pool=c.pool, activation=c.activation)
    tile = _tile(c, s)
    offered = {
        "y": (c.result_shape, c.plan.results),
        "chosen": (c.result_shape, dtypes.int8),
        "sums": ((ceil_div(s.pixels, tile.m), 2, c.filters), dtypes.float32),
        "after": (c.result_shape, c.plan.results),
    }
    wanted = {"y": b.wanted != {3}, "chosen": c.pool and 1 in b.wanted, "sums": 2 in b.wanted, "after": 3 in b.wanted}
    inputs = {
        "x": _images(b, x, c.plan.operands),
        "weight": _filters(b, weight, c.plan.operands),
        "bias": launch.dense(b, bias) if c.has_bias else None,
    }
    written = _convolve(b, "convolve", s, tile, {name: offered[name] for name in offered if wanted[name]}, inputs)
    y, chosen, sums, after = (written[name] if wanted[name] else x for name in offered)  # nothing reads the others
    return [y.cast(dtypes.float32), chosen, sums, after.cast(dtypes.float32)]


def _input_gradient(b: Binding, weight: UOp, dy: UOp, routes: UOp | None) -> UOp:
    c, dtype = b.settings, b.settings.plan.results
    s = _sizes(c, dtype, backward=True)
    inputs = {"x": _images(b, dy, dtype), "weight": _filters(b, weight, dtype, backward=True)}
    inputs |= {} if routes is None else {"routes": routes}
    results = {"y": (c.window.input_shape, dtype)}
    tile = _tile(c, s, is_wide=c.pool)
    other = s.tiled(tile)._replace(by_position=True)
    may_go_by_position = s.y.spread == s.x.spread == 1 and not is_depthwise(c)
    if may_go_by_position and _operations(c, other) < BY_POSITION_BELOW * _operations(c, s):
        s = other
    dx: UOp = _convolve(b, "input_gradient", s, tile, results, inputs)["y"]
    return dx.cast(dtypes.float32)


def _depthwise_weight_gradient(b: Binding, inputs: dict[str, Any]) -> Strided:
    c = b.settings
    s = _sizes(c, c.plan.results)
    taps = tiles.power_of_two(s.taps, 1, DEPTHWISE_TAPS)
    tile = tiles.Tile(*tiles.rows_and_channels(s.channels, 8192 // max(taps, 4)), taps, warps=4, stages=1)
    count = ceil_div(s.taps, tile.k) * ceil_div(s.channels, tile.n)
    span = round_up(ceil_div(s.pixels, ceil_div(4 * c.plan.gpu.processors, count)), 8 * tile.m)
    shape = ceil_div(s.pixels, span), 1, s.y.taps, s.x.taps, s.channels
    [parts] = launch.run(
        "depthwise.depthwise_weight_gradient",
        s.tiled(tile)._replace(span=span),
        shape[0] * count,
        {"parts": (shape, dtypes.float32)},
        inputs,
        operations=_operations(c, s),
    )
    return Strided.dense(unshaped(parts), shape).permute((0, 4, 1, 2, 3))


def _weight_gradient(b: Binding, inputs: dict[str, Any]) -> Strided:
    """Its parts, by ranges of pixels."""
    c, plan = b.settings, b.settings.plan
    s = _sizes(c, plan.results)
    filters, columns = launch.whole_loads(s.filters, plan.results), s.taps * s.channels
    most_ranges = ceil_div(s.pixels, tiles.SHORTEST_SPAN)
    tile = tiles.tile(plan.gpu, filters, columns, s.pixels, plan.results.itemsize, s.groups * most_ranges, c.pool)
    count = s.groups * ceil_div(filters, tile.m) * ceil_div(columns, tile.n)
    span = tiles.span(plan.gpu, count, s.pixels, tile)
    shape = ceil_div(s.pixels, span), s.groups, filters, s.y.taps, s.x.taps, s.channels
    [parts] = launch.run(
        "convolution.weight_gradient",
        s.tiled(tile)._replace(filters=filters, span=span),
        shape[0] * count,
        {"parts": (shape, dtypes.float32)},
        inputs,
        tile=tile,
        operations=_operations(c, s),
    )
    padded = Strided.dense(unshaped(parts), shape).permute((0, 1, 2, 5, 3, 4))
    return padded.part((0,) * 6, (shape[0], s.groups, s.filters, *c.weight_shape[1:]))


def bind_gradient(b: Binding) -> list[UOp]:
    c, (x, weight, dy, chosen) = b.settings, b.inputs
    routes = unshaped(chosen) if c.pool else None
    dx = _input_gradient(b, weight, dy, routes) if 0 in b.wanted else x
    if 1 not in b.wanted:
        return [dx, weight]
    inputs = {"x": _images(b, x, c.plan.results), "dy": _images(b, dy, c.plan.results)}
    parts = (
        _depthwise_weight_gradient(b, inputs) if is_depthwise(c) else _weight_gradient(b, inputs | {"routes": routes})
    )
    return [dx, launch.added(b, parts).reshape(c.weight_shape)]


def bind_transposed(b: Binding) -> list[UOp]:
    y, weight = b.inputs
    return [_input_gradient(b, weight, y, None)]

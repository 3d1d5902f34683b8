"""Binds the kernels of a convolution. Their operands are stored in the run's precision, with padded channels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph import deferred
from extra.graph.backends import Binding
from extra.graph.launch import Launch, made_by
from extra.graph.launch import launch as new_launch
from extra.graph.reroute import Declined
from extra.graph.views import Strided
from extra.kernels.activation import under_last_view
from extra.kernels.convolution import FEWEST_CHANNELS_IN_BFLOAT16, Convolution, in_one_launch, launched, pooled
from extra.kernels.kinds import NONE
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import images, launch, tiles
from extra.runtime.nodes import unshaped


class Plan(NamedTuple):
    gpu: tiles.Gpu
    operands: Any  # their type
    results: Any

    def padded(self, channels: int) -> int:
        return launch.whole_loads(channels, self.operands)


class Side(NamedTuple):
    """Along one axis, output o and tap t meet the input (o stride + t dilation - pad) / spread, if that is whole."""

    inputs: int
    outputs: int
    taps: int
    stride: int
    pad: int
    dilation: int
    spread: int = 1

    def reversed(self) -> "Side":
        """That of the input's gradient, whose filters are flipped."""
        pad = (self.taps - 1) * self.dilation - self.pad
        return Side(self.outputs, self.inputs, self.taps, 1, pad, self.dilation, self.stride)


class Sizes(NamedTuple):
    images: int
    channels: int
    filters: int
    y: Side
    x: Side
    vector: int
    pool: bool
    block_m: int
    block_n: int
    block_k: int
    activation: int = NONE
    span: int = 0  # of the weight's gradient


def convolve(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    if c.groups > 1:
        raise Declined("it has groups")
    is_too_coarse = precision == "bfloat16" and c.window.channels < FEWEST_CHANNELS_IN_BFLOAT16
    results = launch.FLOATS[precision]
    plan = Plan(launch.gpu_of(str(x.device or weight.device)), dtypes.float32 if is_too_coarse else results, results)
    w = c.window
    launch.check_size((*w.input_shape[:3], plan.padded(w.channels)), w.output_shape(plan.padded(c.filters)))
    if c.pool and plan.padded(c.filters) != c.filters:  # the routes would have to be padded too
        return pooled(in_one_launch(c._replace(pool=False, plan=plan), x, weight, bias))
    return in_one_launch(c._replace(plan=plan), x, weight, bias)


def _sides(c: Convolution) -> tuple[Side, Side]:
    return Side(*c.window.y, c.dilation[0]), Side(*c.window.x, c.dilation[1])


def _operations(c: Convolution) -> int:
    return 2 * math.prod(c.window.output_shape(1)) * math.prod(c.weight_shape)


def _tile(c: Convolution, pixels: int, channels: int, filters: int, is_wide: bool = False) -> tiles.Tile:
    depth = c.window.y.taps * c.window.x.taps * c.plan.padded(channels)
    return tiles.tile(c.plan.gpu, pixels, filters, depth, c.plan.operands.itemsize, is_wide=is_wide)


def _forward_tile(c: Convolution) -> tiles.Tile:
    return _tile(c, math.prod(c.window.output_shape(1)), c.window.channels, c.filters)


def summed_rows(c: Convolution) -> int:
    """How many pixels of the result each row of its sums is for."""
    return _forward_tile(c).m // (4 if c.pool else 1)


def _sizes(c: Convolution, channels: int, filters: int, sides: Sequence[Side], tile: tiles.Tile) -> Sizes:
    y, x = sides
    vector = launch.vector(c.plan.operands)
    return Sizes(c.window.images, c.plan.padded(channels), filters, y, x, vector, False, tile.m, tile.n, tile.k)


def _operand(b: Binding, node: UOp) -> UOp:
    dtype = b.settings.plan.operands
    return launch.dense(b, launch.padded(node, dtype), dtype)


def bind(b: Binding) -> list[UOp]:
    c, (x, weight, bias) = b.settings, b.inputs
    tile = _forward_tile(c)
    sizes = _sizes(c, c.window.channels, c.filters, _sides(c), tile)._replace(pool=c.pool, activation=c.activation)
    down = ceil_div(math.prod(c.window.output_shape(1)), tile.m)
    results = {
        "y": None if b.wanted == {3} else (c.result_shape, c.plan.results),
        "chosen": (c.result_shape, dtypes.int8) if c.pool and 1 in b.wanted else None,
        "sums": ((down, 2, c.filters), dtypes.float32) if 2 in b.wanted else None,
        "after": (c.result_shape, c.plan.results) if 3 in b.wanted else None,
    }
    inputs = {
        "x": _operand(b, x),
        "routes": None,
        "weight": _operand(b, weight.permute(0, 2, 3, 1)),
        "bias": launch.dense(b, bias) if c.has_bias else None,
    }
    count = down * ceil_div(c.filters, tile.n)
    written = launch.run("convolution.convolve", sizes, count, results, inputs, tile=tile, operations=_operations(c))
    y, chosen, sums, after = (x if result is None else result for result in written)  # nothing reads those
    return [y.cast(dtypes.float32), chosen, sums, after.cast(dtypes.float32)]


def _input_gradient(b: Binding, weight: UOp, dy: UOp, routes: UOp | None) -> UOp:
    c, w = b.settings, b.settings.window
    pixels = math.prod(w.input_shape[:3])
    tile = _tile(c, pixels, c.filters, w.channels, is_wide=c.pool)
    sizes = _sizes(c, c.filters, w.channels, [side.reversed() for side in _sides(c)], tile)
    flipped = _operand(b, weight.flip((2, 3)).permute(1, 2, 3, 0))
    dx, *_ = launch.run(
        "convolution.convolve",
        sizes,
        ceil_div(pixels, tile.m) * ceil_div(w.channels, tile.n),
        {"y": (w.input_shape, c.plan.results), "chosen": None, "sums": None, "after": None},
        {"x": dy, "routes": routes, "weight": flipped, "bias": None},
        name="input_gradient",
        tile=tile,
        operations=2 * pixels * math.prod(c.weight_shape),
    )
    return dx.cast(dtypes.float32)


def _weight_gradient(b: Binding, x: UOp, dy: UOp, routes: UOp | None) -> UOp:
    c, w, plan = b.settings, b.settings.window, b.settings.plan
    filters, pixels = plan.padded(c.filters), math.prod(w.output_shape(1))
    shape = filters, w.y.taps, w.x.taps, plan.padded(w.channels)
    columns = math.prod(shape[1:])
    most_ranges = ceil_div(pixels, tiles.SHORTEST_SPAN)
    tile = tiles.tile(plan.gpu, filters, columns, pixels, plan.operands.itemsize, most_ranges, is_wide=c.pool)
    count = ceil_div(filters, tile.m) * ceil_div(columns, tile.n)
    span = tiles.span(plan.gpu, count, pixels, tile)
    ranges = ceil_div(pixels, span)
    [parts] = launch.run(
        "convolution.weight_gradient",
        _sizes(c, w.channels, filters, _sides(c), tile)._replace(span=span),
        ranges * count,
        {"parts": ((ranges, *shape), dtypes.float32)},
        {"x": _operand(b, x), "dy": dy, "routes": routes},
        tile=tile,
        operations=_operations(c),
    )
    array = Strided.dense(unshaped(parts), (ranges, *shape)).permute((0, 1, 4, 2, 3))
    return launch.added(b, array.part((0,) * 5, (ranges, *c.weight_shape)))


def bind_gradient(b: Binding) -> list[UOp]:
    x, weight, dy, chosen = b.inputs
    dy, routes = _operand(b, dy), unshaped(chosen) if b.settings.pool else None
    dx = _input_gradient(b, weight, dy, routes) if 0 in b.wanted else x
    dw = _weight_gradient(b, x, dy, routes) if 1 in b.wanted else weight
    return [dx, dw]


def from_padded_images(this: Launch) -> Sequence[Tensor] | None:
    """The kernel that makes the batch writes it as the first convolution reads it."""
    c, (x, *others) = this.settings, this.inputs
    if (ready := images.padded(x, c.plan.operands)) is None:
        return None
    if this.name == "convolution":
        return launched(c, ready, *others)
    return new_launch(this.name, this.shapes, [ready, *others], c)


def with_activation(this: Launch) -> Sequence[Tensor] | None:
    """An activation is taken while the convolution's tile is in registers. Its gradient reads that same launch."""
    (x, *dy), (kind, is_backward) = this.inputs, this.settings
    layer = made_by(deferred.base(x), "convolution")
    if not layer or layer.settings.pool or layer.settings.activation or layer.readers > 1 + deferred.training():
        return None
    if not deferred.same([x], [deferred.base(x)]):
        return under_last_view(this)
    y, *_, after = launched(layer.settings._replace(activation=kind), *layer.inputs)
    return [deferred.step(("SLOPE", kind), [y, *dy]) if is_backward else after]

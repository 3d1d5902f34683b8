"""Binds the kernels of BatchNorm. A result is stored in the type that its input was stored in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.launch import Launch, made_by
from extra.graph.launch import launch as new_launch
from extra.graph.views import Strided
from extra.kernels import norm
from extra.kernels.convolution import launched
from extra.kernels.shapes import ceil_div, round_up
from extra.kernels.triton import launch, tiles
from extra.kernels.triton.convolution import summed_rows
from extra.runtime.nodes import unshaped

_INPUTS = "x", "mean", "variance", "weight", "bias", "dy"
_OPERATIONS = 20  # for each value, about


class Sizes(NamedTuple):
    rows: int
    channels: int
    block_rows: int
    block_channels: int
    tile_rows: int  # that each row of the sums is for
    activation: int
    eps: float

    def programs(self, rows: int) -> int:
        """If each takes so many rows."""
        return ceil_div(self.rows, rows) * ceil_div(self.channels, self.block_channels)


def _sizes(s: norm.Settings, elements: int = 4096) -> Sizes:
    rows, channels = tiles.rows_and_channels(s.channels, elements)
    return Sizes(s.rows, s.channels, rows, channels, rows, s.activation, s.eps)


def _pass(kernel: str, sizes: Sizes, results: dict[str, Any], inputs: dict[str, Any]) -> Any:
    operations = _OPERATIONS * sizes.rows * sizes.channels
    count = sizes.programs(sizes.tile_rows)
    return launch.run(f"norm.{kernel}", sizes, count, results, inputs, operations=operations)[0]


def _joined_moments(s: norm.Settings, tile_rows: int, sums: UOp) -> list[UOp]:
    """A program takes few channels, since it goes through all their tiles."""
    channels = tiles.power_of_two(s.channels, 1, 4)
    rows = tiles.power_of_two(ceil_div(s.rows, tile_rows), 1, 1024)
    sizes = Sizes(s.rows, s.channels, rows, channels, tile_rows, 0, 0.0)
    results = dict.fromkeys(("mean", "variance"), ((s.channels,), dtypes.float32))
    return launch.run("norm.moments", sizes, sizes.programs(s.rows), results, {"sums": unshaped(sums)})


def bind_moments(b: Binding) -> list[UOp]:
    sizes = _sizes(b.settings, 8192)
    shape = ceil_div(sizes.rows, sizes.tile_rows), 2, sizes.channels
    sums = _pass("tile_moments", sizes, {"sums": (shape, dtypes.float32)}, {"x": launch.dense(b, b.inputs[0])})
    return _joined_moments(b.settings, sizes.tile_rows, sums)


def from_convolution(this: Launch) -> Sequence[Tensor] | None:
    """A convolution takes the moments of its tiles while they are in registers."""
    layer = made_by(this.inputs[0], "convolution")
    if not layer or layer.settings.filters != this.settings.channels:
        return None
    sums = launched(layer.settings, *layer.inputs)[2]
    return new_launch("joined_moments", this.shapes, [sums], (this.settings, summed_rows(layer.settings)))


def bind_joined_moments(b: Binding) -> list[UOp]:
    s, tile_rows = b.settings
    return _joined_moments(s, tile_rows, b.inputs[0])


def _inputs(b: Binding) -> dict[str, Any]:
    return {name: launch.dense(b, node) for name, node in zip(_INPUTS, b.inputs, strict=False)}


def bind(b: Binding) -> list[UOp]:
    inputs = _inputs(b)
    y = _pass("normalize", _sizes(b.settings), {"y": (b.shapes[0], inputs["x"].dtype)}, inputs)
    return [y.cast(dtypes.float32)]


def bind_gradient(b: Binding) -> list[UOp]:
    inputs, sizes = _inputs(b), _sizes(b.settings, 2048)
    parts = ceil_div(4 * launch.gpu_of(b.device).processors, sizes.programs(sizes.rows))
    long = sizes._replace(tile_rows=round_up(ceil_div(sizes.rows, parts), sizes.block_rows))
    shape = ceil_div(sizes.rows, long.tile_rows), 2, sizes.channels
    sums = Strided.dense(unshaped(_pass("normalize_sums", long, {"sums": (shape, dtypes.float32)}, inputs)), shape)
    columns = (sums.part((0, at, 0), (shape[0], 1, sizes.channels)) for at in range(2))
    dweight, dbias = (launch.added(b, column).reshape(sizes.channels) for column in columns)

    is_of_batch = b.settings.statistics != norm.GIVEN
    inputs |= {"dweight": unshaped(dweight) if is_of_batch else None, "dbias": unshaped(dbias) if is_of_batch else None}
    dx = _pass("normalize_grad", sizes, {"dx": (b.shapes[0], inputs["x"].dtype)}, inputs)
    return [dx.cast(dtypes.float32), dweight, dbias]

"""Binds the kernels of BatchNorm and GroupNorm. A result is stored in the type that its input was stored in."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.launch import Launch, made_by
from extra.graph.launch import launch as new_launch
from extra.graph.views import Strided
from extra.kernels import norm
from extra.kernels.convolution import launched
from extra.kernels.shapes import ceil_div, round_up
from extra.kernels.triton import launch, tiles
from extra.kernels.triton.convolution_passes import summed_rows
from extra.runtime.nodes import unshaped

_INPUTS = "x", "mean", "variance", "weight", "bias", "dy"
_OPERATIONS = {"tile_moments": 4, "normalize": 4, "normalize_sums": 7, "normalize_grad": 9}  # for each value


class Sizes(NamedTuple):
    matrices: int
    rows: int
    channels: int
    group: int
    block_rows: int
    block_channels: int
    tile_rows: int  # that each row of the sums is for
    activation: int
    eps: float

    @property
    def tiles(self) -> int:
        return self.matrices * ceil_div(self.rows, self.tile_rows)

    @property
    def across(self) -> int:
        return ceil_div(self.channels, self.block_channels)


def _sizes(s: norm.Settings, elements: int = 4096) -> Sizes:
    rows, channels = tiles.rows_and_channels(s.channels, elements)
    rows = tiles.power_of_two(s.rows, 1, rows)
    return Sizes(s.matrices, s.rows, s.channels, s.group, rows, channels, rows, s.activation, s.eps)


def _pass(kernel: str, s: Sizes, results: dict[str, Any], inputs: dict[str, Any]) -> Any:
    operations = (_OPERATIONS[kernel] + launch.of_activation(s.activation)) * s.matrices * s.rows * s.channels
    return launch.run(f"norm.{kernel}", s, s.tiles * s.across, results, inputs, operations=operations)[0]


def _sums(kernel: str, s: Sizes, inputs: dict[str, Any]) -> Any:
    return _pass(kernel, s, {"sums": ((s.tiles, 2, s.channels), dtypes.float32)}, inputs)


def _joined_moments(s: norm.Settings, tile_rows: int, sums: UOp) -> list[UOp]:
    """A program takes few groups, since it goes through all their tiles."""
    groups = tiles.power_of_two(s.channels // s.group, 1, 4)
    rows = tiles.power_of_two(ceil_div(s.rows, tile_rows) * s.group, 1, 1024)
    sizes = Sizes(s.matrices, s.rows, s.channels, s.group, rows, groups, tile_rows, 0, 0.0)
    results = dict.fromkeys(("mean", "variance"), ((s.matrices * s.channels,), dtypes.float32))
    count = s.matrices * ceil_div(s.channels // s.group, groups)
    return launch.run("norm.moments", sizes, count, results, {"sums": unshaped(sums)})


def bind_moments(b: Binding) -> list[UOp]:
    sizes = _sizes(b.settings, 8192)
    sums = _sums("tile_moments", sizes, {"x": launch.dense(b, b.inputs[0])})
    return _joined_moments(b.settings, sizes.tile_rows, sums)


def from_convolution(this: Launch) -> Sequence[Tensor] | None:
    """A convolution takes the moments of its tiles while they are in registers."""
    layer = made_by(this.inputs[0], "convolution")
    if not layer or layer.settings.filters != this.settings.channels:
        return None
    if this.settings.matrices > 1 and this.settings.rows % summed_rows(layer.settings):  # a tile would span images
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


def _by_groups(b: Binding, parts: Strided, weight: UOp) -> UOp:
    """Each group's sum of these parts. Where it has several channels, each is multiplied by its weight."""
    s = b.settings
    shape = s.matrices, parts.shape[0] // s.matrices, s.channels // s.group, s.group
    factors = Strided.dense(weight, shape[2:]).expand(shape).permute((1, 3, 0, 2)) if s.group > 1 else None
    return launch.added(b, cast(Strided, parts.reshape(shape)).permute((1, 3, 0, 2)), factors, axes=2)


def bind_gradient(b: Binding) -> list[UOp]:
    s, inputs, sizes = b.settings, _inputs(b), _sizes(b.settings, 2048)
    parts = ceil_div(4 * launch.gpu_of(b.device).processors, s.matrices * sizes.across)
    long = sizes._replace(tile_rows=round_up(ceil_div(sizes.rows, parts), sizes.block_rows))
    halves = launch.halves(_sums("normalize_sums", long, inputs))
    of_channels = [launch.added(b, half) for half in halves]
    of_groups = [_by_groups(b, half, inputs["weight"]) for half in halves] if s.statistics == norm.OF_GROUPS else []
    for name, total in zip(("dweight", "dbias"), of_groups or of_channels, strict=True):
        inputs[name] = None if s.statistics == norm.GIVEN else unshaped(total)
    dx = _pass("normalize_grad", sizes, {"dx": (b.shapes[0], inputs["x"].dtype)}, inputs)
    return [dx.cast(dtypes.float32), *of_channels]

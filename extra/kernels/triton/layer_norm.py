"""Binds the kernels of LayerNorm and RMSNorm."""

import math
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.reroute import Declined
from extra.kernels import layer_norm
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import ceil_div, sizes
from extra.kernels.triton import launch, tiles

LONGEST_ROW = 8192  # that a program's registers hold
BLOCK = 2048  # values of a program, where the rows are short
_OPERATIONS = 8  # for each value, about


class Sizes(NamedTuple):
    rows: int
    columns: int
    centres: bool
    eps: float
    block_rows: int
    block_columns: int
    blocks: int = 1


def normalize(x: Tensor, axes: int, *others: Any) -> Tensor:
    if math.prod(sizes(x)[-axes:]) > LONGEST_ROW:
        raise Declined("its rows are too long")
    return layer_norm.layer_norm(x, axes, *others)


def _sizes(s: layer_norm.Settings) -> Sizes:
    across = tiles.power_of_two(s.columns, 1, LONGEST_ROW)
    return Sizes(s.rows, s.columns, s.centres, s.eps, max(1, BLOCK // across), across)


def _run(kernel: str, s: Sizes, results: dict[str, Any], inputs: dict[str, Any]) -> list[Any]:
    tile = tiles.Tile(s.block_rows, s.block_columns, 1, warps=s.block_rows * s.block_columns // 512, stages=1)
    count = ceil_div(s.rows, s.block_rows * s.blocks)
    operations = _OPERATIONS * len(results) * s.rows * s.columns
    return launch.run(f"layer_norm.{kernel}", s, count, results, inputs, tile=tile, operations=operations)


def bind(b: Binding) -> list[UOp]:
    s, (x, weight, bias) = b.settings, b.inputs
    inputs = {
        "x": launch.dense(b, x),
        "weight": launch.dense(b, weight) if s.has_weight else None,
        "bias": launch.dense(b, bias) if s.has_bias else None,
    }
    [y] = _run("layer_norm", _sizes(s), {"y": (b.shapes[0], FLOATS[s.stored])}, inputs)
    return [y.cast(dtypes.float32)]


def bind_gradient(b: Binding) -> list[UOp]:
    """The gradient is stored in the type that the input was stored in."""
    s, (x, weight, dy) = _sizes(b.settings), b.inputs
    inputs = {
        "x": launch.dense(b, x),
        "weight": launch.dense(b, weight) if b.settings.has_weight else None,
        "dy": launch.dense(b, dy),
    }
    s = s._replace(blocks=ceil_div(s.rows, s.block_rows * 4 * launch.gpu_of(b.device).processors))
    shape = ceil_div(s.rows, s.block_rows * s.blocks), 2, s.columns
    results = {
        "dx": (b.shapes[0], launch.dense(b, x).dtype),
        "sums": (shape, dtypes.float32) if b.wanted - {0} else None,
    }
    dx, sums = _run("layer_norm_grad", s, results, inputs)
    return [
        dx.cast(dtypes.float32),
        *([x, x] if sums is None else (launch.added(b, half) for half in launch.halves(sums))),
    ]

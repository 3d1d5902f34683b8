"""Binds the kernel of the matrix multiplication, and fuses it with its neighbours.

A result is stored in the operands' type, unless it is a weight's gradient or has had a residual added.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph import deferred
from extra.graph.backends import Binding
from extra.graph.launch import Launch, made_by
from extra.graph.launch import launch as new_launch
from extra.graph.memory import shape_of
from extra.graph.views import Shape, Strided
from extra.kernels import layer_norm, matmul, newton_schulz
from extra.kernels.batch import batch_sizes
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import ceil_div, round_up, sizes
from extra.kernels.triton import launch, tiles
from extra.kernels.triton.operands import Operand, in_vectors, operand
from extra.runtime.nodes import unshaped

SHORTEST_SPLIT = 4096  # terms. A shorter sum would not repay the launch that adds its ranges


class Sizes(NamedTuple):
    batch: Shape
    rows: int
    columns: int
    a: Operand
    b: Operand
    addend: Operand | None
    block_m: int
    block_n: int
    block_k: int
    span: int
    activation: int
    scale: float
    addend_scale: float
    diagonal: float


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, *, precision: str) -> Tensor:
    y = matmul.product(a, b, bias, precision=precision)
    launch.check_size(*((*shape[:-1], shape[-1] + 8) for shape in map(sizes, (a, b, y))))  # with their padding
    return y


def _multiply(
    b: Binding, s: matmul.Product, inputs: Sequence[UOp], factors: tuple[float, float, float] = (1, 1, 0)
) -> list[UOp]:
    left, right, *others = inputs
    shape, depth, dtype = b.shapes[0], shape_of(left)[-1], FLOATS[s.precision]
    batch, (rows, columns) = shape[:-2], shape[-2:]
    gpu = launch.gpu_of(b.device)
    if s.activation or (columns > 64 and columns % launch.vector(dtype)):  # unaligned rows are stored value by value
        gpu = gpu.with_spare_registers()
    tile = tiles.tile(gpu, rows, columns, depth, dtype.itemsize, math.prod(batch))
    count = math.prod(batch) * ceil_div(rows, tile.m) * ceil_div(columns, tile.n)
    may_split = depth >= SHORTEST_SPLIT and not s.activation
    span = tiles.span(gpu, count, depth, tile) if may_split else round_up(depth, tile.k)
    ranges = ceil_div(depth, span)
    stored = dtypes.float32 if ranges > 1 or s.has_addend or s.is_of_weight else dtype
    result = (ranges, *shape) if ranges > 1 else shape, stored

    a, other = in_vectors(b, left, dtype), in_vectors(b, right, dtype)
    addend = launch.strided(b, others[-1]) if s.has_addend else None
    operands = operand(a, batch), operand(other, batch), addend and operand(addend, batch)
    c, after = launch.run(
        "matmul.matmul",
        Sizes(batch_sizes(batch), rows, columns, *operands, tile.m, tile.n, tile.k, span, s.activation, *factors),
        ranges * count,
        {"c": result if 0 in b.wanted else None, "after": result if 1 in b.wanted else None},
        {
            "a": a.memory,
            "b": other.memory,
            "bias": launch.dense(b, others[0]) if s.has_bias else None,
            "addend": addend and addend.memory,
            "before": launch.dense(b, others[-1]) if s.goes_back else None,
        },
        tile=tile,
        operations=2 * math.prod(shape) * depth,
        may_join=ranges * count < 2 * gpu.processors,
    )
    if ranges > 1:
        return [launch.added(b, Strided.dense(unshaped(c), (ranges, *shape)))]
    return [(left if each is None else each).cast(dtypes.float32) for each in (c, after)]  # nothing reads those


def bind(b: Binding) -> list[UOp]:
    """A weight's gradient lies as the weight does, so that the optimizer reads both in the same order."""
    s, (left, right, *others) = b.settings, b.inputs
    weight = b.memory.loaded(others[0]) if s.is_of_weight and not s.activation and left.ndim == 2 else None
    if weight is None or weight.strides[0] != 1 or weight.strides[1] <= 1:
        return _multiply(b, s, b.inputs)
    turned = b._replace(shapes=(b.shapes[0][::-1],))
    return [_multiply(turned, s, [each.T for each in (right, left, *others)])[0].T]


def activated(layer: Launch, kind: int) -> tuple[Tensor, Tensor]:
    """For a fusion: the layer's result before an activation and after it, from one launch."""
    before, after = new_launch("matmul", layer.shapes * 2, layer.inputs, layer.settings._replace(activation=kind))
    return before, after


def back_through(dy: Tensor, before: Tensor, kind: int) -> Tensor | None:
    """For a fusion: the gradient of an activation of `before`, if a launch that gives `dy` can take it."""
    made = made_by(dy, "matmul")
    if not made or made.readers > 1 or made.settings.activation or made.settings.has_addend:
        return None
    settings = made.settings._replace(activation=kind, goes_back=True)
    return new_launch("matmul", made.shapes, [*made.inputs, before], settings)[0]


def from_rounded_norm(this: Launch) -> Sequence[Tensor] | None:
    """A LayerNorm writes its result as the matrix multiplication reads it."""
    for number, x in enumerate(this.inputs[:2]):
        inner, take = deferred.under_views(x)
        norm = made_by(inner, "layer_norm")
        if norm and norm.settings.stored != this.settings.precision:
            rounded = layer_norm.launched(norm.settings._replace(stored=this.settings.precision), *norm.inputs)
            inputs = [*this.inputs[:number], take(rounded), *this.inputs[number + 1 :]]
            return new_launch("matmul", this.shapes, inputs, this.settings)
    return None


def _stock_polynomial(_: Any, gram: Tensor) -> Tensor:
    return newton_schulz.polynomial(gram, gram @ gram)


def _polynomial(gram: Tensor) -> Tensor:
    return new_launch("polynomial", [sizes(gram)], [gram], (), stock=_stock_polynomial)[0]


def bind_polynomial(b: Binding) -> list[UOp]:
    """A Gram matrix is its own transpose, and tensor cores take that without turning it."""
    [gram], (constant, linear, square) = b.inputs, newton_schulz.COEFFICIENTS
    settings = matmul.Product(False, False, "float32", has_addend=True)
    return _multiply(b, settings, [gram, gram.T, gram], (square, linear, constant))


NEWTON_SCHULZ = newton_schulz.ON_OUR_KERNELS._replace(polynomial=_polynomial)

"""Binds the kernel of the matrix multiplication. Its results are float32."""

import math
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.launch import launch as new_launch
from extra.graph.memory import shape_of
from extra.graph.views import Shape, Strided
from extra.kernels import matmul, newton_schulz
from extra.kernels.shapes import ceil_div, round_up, sizes
from extra.kernels.triton import launch, tiles
from extra.runtime.nodes import Ops, unshaped

SHORTEST_SPLIT = 4096  # terms. A shorter sum would not repay the launch that adds its ranges


class Operand(NamedTuple):
    offset: int
    batch: Shape  # its strides
    row_stride: int
    column_stride: int
    rows: int  # that may be read. Any beyond the matrix's own are zeros
    columns: int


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
    scale: float
    addend_scale: float
    diagonal: float


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, *, precision: str) -> Tensor:
    y = matmul.product(a, b, bias, precision=precision)
    launch.check_size(*((*shape[:-1], shape[-1] + 8) for shape in map(sizes, (a, b, y))))  # with their padding
    return y


def _can_be_copied_in_vectors(array: Strided, dtype: Any) -> bool:
    inner = len(array.shape) - (2 if array.strides[-2] == 1 else 1)
    others = [array.offset, array.shape[inner], *(s for axis, s in enumerate(array.strides) if axis != inner)]
    is_aligned = all(number >= 0 and number % launch.vector(dtype) == 0 for number in others)
    return array.memory.dtype == dtype and array.strides[inner] == 1 and is_aligned


def _stored(b: Binding, node: UOp, dtype: Any) -> Strided:
    """It is read where it lies, if its rows or columns begin at multiples of 16 bytes. A copy may be padded to that."""
    if (array := b.memory.loaded(node)) and _can_be_copied_in_vectors(array, dtype):
        return array
    if node.op is Ops.PERMUTE and node.marg == matmul.swapped(node.ndim):  # so a matrix and its transpose share a copy
        return _stored(b, node.src[0], dtype).permute(node.marg)
    node = launch.padded(node, dtype)
    return Strided.dense(launch.dense(b, node, dtype), shape_of(node))


def _operand(array: Strided, batch: Shape) -> Operand:
    strides = array.expand((*batch, *array.shape[-2:])).strides
    return Operand(array.offset, matmul.of_batch(strides, batch, 0), *strides[-2:], *array.shape[-2:])


def _multiply(
    b: Binding,
    left: UOp,
    right: UOp,
    dtype: Any,
    bias: UOp | None,
    addend: UOp | None,
    factors: tuple[float, float, float] = (1, 1, 0),
) -> UOp:
    shape, depth = b.shapes[0], shape_of(left)[-1]
    batch, (rows, columns) = shape[:-2], shape[-2:]
    gpu = launch.gpu_of(b.device)
    tile = tiles.tile(gpu, rows, columns, depth, dtype.itemsize, math.prod(batch))
    count = math.prod(batch) * ceil_div(rows, tile.m) * ceil_div(columns, tile.n)
    span = tiles.span(gpu, count, depth, tile) if depth >= SHORTEST_SPLIT else round_up(depth, tile.k)
    ranges = ceil_div(depth, span)
    a, other = _stored(b, left, dtype), _stored(b, right, dtype)
    extra = None if addend is None else b.memory.loaded(addend) or b.memory.natural_copy(addend, b.device)
    operands = _operand(a, batch), _operand(other, batch), extra and _operand(extra, batch)
    [c] = launch.run(
        "matmul.matmul",
        Sizes(matmul.of_batch(batch, batch, 1), rows, columns, *operands, tile.m, tile.n, tile.k, span, *factors),
        ranges * count,
        {"c": ((ranges, *shape) if ranges > 1 else shape, dtypes.float32)},
        {
            "a": a.memory,
            "b": other.memory,
            "bias": None if bias is None else launch.dense(b, bias),
            "addend": extra and extra.memory,
        },
        tile=tile,
        operations=2 * math.prod(shape) * depth,
        may_join=ranges * count < 2 * gpu.processors,
    )
    return c if ranges == 1 else launch.added(b, Strided.dense(unshaped(c), (ranges, *shape)))


def bind(b: Binding) -> list[UOp]:
    s, (left, right, *others) = b.settings, b.inputs
    bias, addend = others[0] if s.has_bias else None, others[-1] if s.has_addend else None
    return [_multiply(b, left, right, launch.FLOATS[s.precision], bias, addend)]


def _stock_polynomial(_: object, gram: Tensor) -> Tensor:
    return newton_schulz.polynomial(gram, gram @ gram)


def _polynomial(gram: Tensor) -> Tensor:
    return new_launch("polynomial", [sizes(gram)], [gram], (), stock=_stock_polynomial)[0]


def bind_polynomial(b: Binding) -> list[UOp]:
    """A Gram matrix is its own transpose, and tensor cores take that without turning it."""
    [gram], (constant, linear, square) = b.inputs, newton_schulz.COEFFICIENTS
    return [_multiply(b, gram, gram.T, dtypes.float32, None, gram, (square, linear, constant))]


NEWTON_SCHULZ = newton_schulz.ON_OUR_KERNELS._replace(polynomial=_polynomial)

"""The matrix product, whose gradients are products too."""

import math
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Tensor, UOp

from extra.kernels.launch import Declined, launch, run, sizes
from extra.kernels.products.batch import BATCH_AXES, Result, batch_sizes, layout, moving, order_like, transposed
from extra.runtime import formulas
from extra.runtime.memory import Memory
from extra.runtime.views import Shape, Strided


class Product(NamedTuple):
    """Its inputs are a, b, the bias if it has one, and an array whose layout the result takes if `has_model`."""

    has_bias: bool
    has_model: bool
    bfloat16: bool


class Settings(NamedTuple):
    batch: Shape
    rows: int
    columns: int
    depth: int
    layouts: tuple[Shape, ...]
    has_bias: bool
    slices: int
    bfloat16: bool


def _slices(rows: int, columns: int, depth: int) -> int:
    """Into how many parts to cut a long sum, so that a small result still gives many threads work."""
    wanted = min(depth // 1024, 32, (1 << 20) // (rows * columns))
    return 1 << max(0, wanted.bit_length() - 1)


def _shape(a: Any, b: Any) -> Shape:
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]


def _multiply(a: Strided, b: Strided, bias: UOp | None, model: Strided, bfloat16: bool) -> UOp:
    *batch, rows, columns = shape = _shape(a, b)
    result, depth = Result(shape, order_like(model, shape)), a.shape[-1]
    slices = 1 if moving(shape[:-2]) else _slices(rows, columns, depth)
    layouts = layout(a, shape[:-2]), layout(b, shape[:-2]), result.layout
    settings = Settings(batch_sizes(tuple(batch)), rows, columns, depth, layouts, bias is not None, slices, bfloat16)
    inputs, scratch = [a.memory, b.memory, a.memory if bias is None else bias], max(1, (slices - 1) * rows * columns)
    return result.view(run("matmul", [result.stored], inputs, settings, scratch=scratch)[0])


def _bind(s: Product, memory: Memory, device: str, left: UOp, right: UOp, *others: UOp) -> list[UOp]:
    if any(formulas.plain(memory.formula(operand) or []) == 0 for operand in (left, right)):  # as a first state is
        return [(others[0] if s.has_bias else UOp.const(0.0, left.dtype)).expand(_shape(left, right))]
    a, b = memory.strided(left, device), memory.strided(right, device)
    model = memory.lying(others[-1]) if s.has_model else None
    if model and model.strides[-2] == 1 and model.strides[-1] > 1:
        return [_multiply(transposed(b), transposed(a), None, transposed(model), s.bfloat16).transpose(-1, -2)]
    return [_multiply(a, b, memory.dense(others[0], device) if s.has_bias else None, model or b, s.bfloat16)]


def _product(s: Product, *inputs: Tensor) -> Tensor:
    return launch("matmul", [_shape(*inputs[:2])], inputs, s, gradient=_gradient, bind=_bind)[0]


def _gradient(s: Product, dc: Tensor, a: Tensor, b: Tensor, *others: Tensor) -> list[Tensor | None]:
    """Each lies in memory as its operand does. tinygrad sums them over the axes that were broadcast."""
    back = Product(False, True, s.bfloat16)
    da, db = _product(back, dc, b.transpose(-1, -2), a), _product(back, a.transpose(-1, -2), dc, b)
    return [da, db, *[dc.sum(0)] * s.has_bias, *[None] * s.has_model]


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, *, bfloat16: bool) -> Tensor:
    """`a @ b + bias`. Views are read where they lie."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise Declined("the shapes do not fit")
    if b.ndim == 1 or (a.ndim == 1 and b.ndim > 2):
        raise Declined("an operand is a vector")
    if bias is not None and (b.ndim > 2 or bias.shape != b.shape[-1:]):
        return product(a, b, bfloat16=bfloat16) + bias
    settings = Product(bias is not None, False, bfloat16)
    if b.ndim == 2:
        rows = a.reshape(math.prod(sizes(a)[:-1]), sizes(a)[-1])
        return _product(settings, rows, b, *([] if bias is None else [bias])).reshape(*a.shape[:-1], b.shape[1])
    if any(1 != left != right != 1 for left, right in zip(sizes(a)[-3::-1], sizes(b)[-3::-1], strict=False)):
        raise Declined("the shapes do not fit")
    if len(moving(_shape(a, b)[:-2])) > BATCH_AXES:
        raise Declined("it has too many batch axes")
    return _product(settings, a, b)

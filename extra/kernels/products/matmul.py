"""The matrix product, whose gradients are products too."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Tensor, UOp

from extra.kernels.launch import Declined, Launch, fusion, is_stored, launch, made_by, run, sizes
from extra.kernels.products.batch import BATCH_AXES, Result, batch_sizes, layout, moving, order_like, transposed
from extra.runtime import formulas
from extra.runtime.deferred import unshaped
from extra.runtime.memory import Memory
from extra.runtime.views import Shape, Strided


class Product(NamedTuple):
    """Its inputs are a and b, and then perhaps a bias, an array whose layout the result takes, and one to add."""

    has_bias: bool
    has_model: bool
    bfloat16: bool
    has_addend: bool = False


class Settings(NamedTuple):
    batch: Shape
    rows: int
    columns: int
    depth: int
    layouts: tuple[Shape, ...]
    has_bias: bool
    has_addend: bool
    slices: int
    bfloat16: bool


def _slices(rows: int, columns: int, depth: int) -> int:
    """Into how many parts to cut a long sum, so that a small result still gives many threads work."""
    wanted = min(depth // 1024, 32, (1 << 20) // (rows * columns))
    return 1 << max(0, wanted.bit_length() - 1)


def _shape(a: Any, b: Any) -> Shape:
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]


def _multiply(s: Product, memory: Memory, a: Strided, b: Strided, model: Strided, bias: UOp, addend: UOp) -> UOp:
    *batch, rows, columns = shape = _shape(a, b)
    order, depth, device = order_like(model, shape), a.shape[-1], str(a.memory.device)
    result, slices = Result(shape, order), 1 if moving(shape[:-2]) else _slices(rows, columns, depth)
    layouts = layout(a, shape[:-2]), layout(b, shape[:-2]), result.layout
    fields = rows, columns, depth, layouts, s.has_bias, s.has_addend, slices, s.bfloat16
    inputs = [a.memory, b.memory, memory.dense(bias, device) if s.has_bias else a.memory]
    inputs.append(memory.dense(addend.permute(order), device) if s.has_addend else a.memory)
    settings, scratch = Settings(batch_sizes(tuple(batch)), *fields), max(1, (slices - 1) * rows * columns)
    return result.view(run("matmul", [result.stored], inputs, settings, scratch=scratch)[0])


def _bind(s: Product, memory: Memory, device: str, *inputs: UOp) -> list[UOp]:
    left, right, bias, addend = *inputs[:2], inputs[1 + s.has_bias], inputs[-1]
    if any(formulas.plain(memory.formula(operand) or []) == 0 for operand in (left, right)):  # as a first state is
        result = (bias if s.has_bias else UOp.const(0.0, left.dtype)).expand(_shape(left, right))
        return [result + addend if s.has_addend else result]
    a, b = memory.strided(left, device), memory.strided(right, device)
    model = memory.lying(inputs[2]) if s.has_model else None
    if model and model.strides[-2] == 1 and model.strides[-1] > 1:
        addend = addend.transpose(-1, -2)
        return [_multiply(s, memory, transposed(b), transposed(a), transposed(model), bias, addend).transpose(-1, -2)]
    return [_multiply(s, memory, a, b, model or b, bias, addend)]


def _product(s: Product, *inputs: Tensor) -> Tensor:
    return launch("matmul", [_shape(*inputs[:2])], inputs, s, gradient=_gradient, bind=_bind)[0]


def _gradient(s: Product, dc: Tensor, a: Tensor, b: Tensor, *others: Tensor) -> list[Tensor | None]:
    """Each lies in memory as its operand does. tinygrad sums them over the axes that were broadcast."""
    back = Product(False, True, s.bfloat16)
    da, db = _product(back, dc, b.transpose(-1, -2), a), _product(back, a.transpose(-1, -2), dc, b)
    return [da, db, *[dc.sum(0)] * s.has_bias, *[None] * s.has_model]


@fusion("ADD")
def _into_product(this: Launch) -> Sequence[Tensor] | None:
    """A product adds a residual or another gradient while its tiles are in registers, which saves a pass."""
    for term, other in (this.inputs, this.inputs[::-1]):
        made, base = made_by(term, "matmul"), other.uop.base
        is_ready = other.shape == term.shape and base is unshaped(other.uop) is not term.uop.base and is_stored(other)
        if made and made.readers == 1 and not made.settings.has_addend and is_ready:
            return [_product(made.settings._replace(has_addend=True), *made.inputs, other.reshape(made.shapes[0]))]
    return None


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

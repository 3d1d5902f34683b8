"""Binds the kernel of the matrix multiplication, which reads its operands with any strides."""

from typing import NamedTuple

from tinygrad import UOp

from extra.graph import formulas
from extra.graph.backends import Binding
from extra.graph.memory import Memory
from extra.graph.views import Shape, Strided
from extra.kernels.batch import Layout, Result, batch_sizes, layout, moving, order_like, transposed
from extra.kernels.cpu.launch import run
from extra.kernels.matmul import Product, product_shape


class Settings(NamedTuple):
    batch: Shape
    rows: int
    columns: int
    depth: int
    layouts: tuple[Layout, ...]
    has_bias: bool
    has_addend: bool
    slices: int
    bfloat16: bool


def _slices(rows: int, columns: int, depth: int) -> int:
    """Into how many parts to cut a long sum, so that a small result still gives many threads work."""
    wanted = min(depth // 1024, 32, (1 << 20) // (rows * columns))
    return 1 << max(0, wanted.bit_length() - 1)


def _multiply(s: Product, memory: Memory, a: Strided, b: Strided, model: Strided, bias: UOp, addend: UOp) -> UOp:
    *batch, rows, columns = shape = product_shape(a, b)
    order, depth, device = order_like(model, shape), a.shape[-1], str(a.memory.device)
    result, slices = Result(shape, order), 1 if moving(shape[:-2]) else _slices(rows, columns, depth)
    layouts = layout(a, shape[:-2]), layout(b, shape[:-2]), result.layout
    fields = rows, columns, depth, layouts, s.has_bias, s.has_addend, slices, s.precision == "bfloat16"
    inputs = [a.memory, b.memory, memory.dense(bias, device) if s.has_bias else a.memory]
    inputs.append(memory.dense(addend.permute(order), device) if s.has_addend else a.memory)
    settings, scratch = Settings(batch_sizes(tuple(batch)), *fields), max(1, (slices - 1) * rows * columns)
    return run("matmul", [result.stored], inputs, settings, scratch=scratch)[0].permute(result.back)


def bind(binding: Binding) -> list[UOp]:
    _, s, _, inputs, _, memory, device = binding
    left, right, bias, addend = *inputs[:2], inputs[1 + s.has_bias], inputs[-1]
    if any(formulas.plain(memory.formula(operand) or []) == 0 for operand in (left, right)):  # as a first state is
        result = (bias if s.has_bias else UOp.const(0.0, left.dtype)).expand(product_shape(left, right))
        return [result + addend if s.has_addend else result]
    a, b = memory.strided(left, device), memory.strided(right, device)
    model = memory.lying(inputs[2]) if s.has_model else None
    if model and model.strides[-2] == 1 and model.strides[-1] > 1:
        addend = addend.transpose(-1, -2)
        return [_multiply(s, memory, transposed(b), transposed(a), transposed(model), bias, addend).transpose(-1, -2)]
    return [_multiply(s, memory, a, b, model or b, bias, addend)]

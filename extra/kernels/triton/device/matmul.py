"""A batch of matrix multiplications, whose operands have any strides.

A program computes a tile of `block_m` x `block_n`, from `span` terms of the sum. Where that is not the whole sum, the
result has a leading axis for the ranges, which another launch adds in a fixed order.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load, multiply_add


@triton.jit
def _elements(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, operand: tl.constexpr, batch: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    start = matrix // (batch[1] * batch[2]) * operand.batch[0] + operand.offset
    start += matrix // batch[2] % batch[1] * operand.batch[1] + matrix % batch[2] * operand.batch[2]
    at = start + rows[:, None] * operand.row_stride + columns[None, :] * operand.column_stride
    return at, (rows < operand.rows)[:, None] & (columns < operand.columns)[None, :]


@triton.jit
def matmul(
    program: tl.tensor, c: tl.tensor, a: tl.tensor, b: tl.tensor, bias: tl.tensor, addend: tl.tensor, s: tl.constexpr
) -> None:
    """c = scale a b + bias + addend_scale addend + diagonal I."""
    across: tl.constexpr = (s.columns + s.block_n - 1) // s.block_n
    down: tl.constexpr = (s.rows + s.block_m - 1) // s.block_m
    matrices: tl.constexpr = s.batch[0] * s.batch[1] * s.batch[2]
    columns = program % across * s.block_n + tl.arange(0, s.block_n)
    rows = program // across % down * s.block_m + tl.arange(0, s.block_m)
    matrix = program // (across * down) % matrices
    part = program // (across * down * matrices)

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range(s.span // s.block_k):
        depth = part * s.span + step * s.block_k + tl.arange(0, s.block_k)
        in_a, has_a = _elements(matrix, rows, depth, s.a, s.batch)
        in_b, has_b = _elements(matrix, depth, columns, s.b, s.batch)
        total = multiply_add(tl.load(a + in_a, has_a, 0.0), tl.load(b + in_b, has_b, 0.0), total)

    if s.scale != 1:
        total *= s.scale
    if bias is not None:
        total += load(bias + columns, (columns < s.columns) & (part == 0))[None, :]
    if addend is not None:
        in_addend, has_addend = _elements(matrix, rows, columns, s.addend, s.batch)
        total += load(addend + in_addend, has_addend & (part == 0)) * s.addend_scale
    if s.diagonal != 0:
        total += tl.where((rows[:, None] == columns[None, :]) & (part == 0), s.diagonal, 0.0)
    at = ((part * matrices + matrix) * s.rows + rows[:, None]) * s.columns + columns[None, :]
    tl.store(c + at, total, (rows < s.rows)[:, None] & (columns < s.columns)[None, :])

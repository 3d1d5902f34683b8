"""A batch of matrix multiplications, whose operands have any strides.

A program computes a tile of `block_m` x `block_n`, from `span` terms of the sum. Where that is not the whole sum, the
result has a leading axis for the ranges, which another launch adds in a fixed order.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import activated, back_through, elements, load, multiply_add, rounded, store


@triton.jit
def matmul(
    program: tl.tensor,
    c: tl.tensor,
    after: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    addend: tl.tensor,
    before: tl.tensor,
    s: tl.constexpr,
) -> None:
    """c = scale a b + bias + addend_scale addend + diagonal I.

    It may also write c `after` an activation. Or c is a gradient, and goes back through an activation of `before`.
    """
    across: tl.constexpr = (s.columns + s.block_n - 1) // s.block_n
    down: tl.constexpr = (s.rows + s.block_m - 1) // s.block_m
    matrices: tl.constexpr = s.batch[0] * s.batch[1] * s.batch[2]
    columns = (program % across * s.block_n + tl.arange(0, s.block_n))[None, :]
    rows = (program // across % down * s.block_m + tl.arange(0, s.block_m))[:, None]
    matrix = program // (across * down) % matrices
    part = program // (across * down * matrices)

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range(s.span // s.block_k):
        depth = part * s.span + step * s.block_k + tl.arange(0, s.block_k)
        in_a, has_a = elements(matrix, rows, depth[None, :], s.a, s.batch)
        in_b, has_b = elements(matrix, depth[:, None], columns, s.b, s.batch)
        total = multiply_add(tl.load(a + in_a, has_a, 0.0), tl.load(b + in_b, has_b, 0.0), total)

    if s.scale != 1:
        total *= s.scale
    if bias is not None:
        total += load(bias + columns, (columns < s.columns) & (part == 0))
    if addend is not None:
        in_addend, has_addend = elements(matrix, rows, columns, s.addend, s.batch)
        total += load(addend + in_addend, has_addend & (part == 0)) * s.addend_scale
    if s.diagonal != 0:
        total += tl.where((rows == columns) & (part == 0), s.diagonal, 0.0)
    at = ((part * matrices + matrix) * s.rows + rows) * s.columns + columns
    inside = (rows < s.rows) & (columns < s.columns)
    if before is not None:
        total = back_through(load(before + at, inside), total, s.activation)
    if c is not None:
        total = rounded(total, c).to(tl.float32)  # the activation must agree with what the backward pass will read
        tl.store(c + at, total.to(c.dtype.element_ty), inside)
    if after is not None:
        store(after + at, activated(total, s.activation), inside)

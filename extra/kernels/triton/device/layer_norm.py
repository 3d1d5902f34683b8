"""LayerNorm and RMSNorm. A program holds `block_rows` whole rows in registers, so each pass reads the matrix once."""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load, store


@triton.jit
def _standard(x: tl.tensor, block: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """A block's normalised rows; one over their standard deviations; where they lie; and whether there are any."""
    rows = (block * s.block_rows + tl.arange(0, s.block_rows))[:, None]
    columns = tl.arange(0, s.block_columns)[None, :]
    at = rows * s.columns + columns
    inside = (rows < s.rows) & (columns < s.columns)
    values = load(x + at, inside)
    if s.centres:
        values = tl.where(inside, values - tl.sum(values, 1)[:, None] / s.columns, 0.0)
    inverse = tl.where(rows < s.rows, tl.rsqrt(tl.sum(values * values, 1)[:, None] / s.columns + s.eps), 0.0)
    return values * inverse, inverse, at, inside


@triton.jit
def _by_column(values: tl.tensor, s: tl.constexpr) -> tl.tensor:
    columns = tl.arange(0, s.block_columns)[None, :]
    return load(values + columns, columns < s.columns)


@triton.jit
def layer_norm(
    program: tl.tensor, y: tl.tensor, x: tl.tensor, weight: tl.tensor, bias: tl.tensor, s: tl.constexpr
) -> None:
    values, _, at, inside = _standard(x, program, s)
    if weight is not None:
        values *= _by_column(weight, s)
    if bias is not None:
        values += _by_column(bias, s)
    store(y + at, values, inside)


@triton.jit
def layer_norm_grad(
    program: tl.tensor, dx: tl.tensor, sums: tl.tensor, x: tl.tensor, weight: tl.tensor, dy: tl.tensor, s: tl.constexpr
) -> None:
    """A program takes `blocks` blocks, and leaves in `sums` their parts of the weight's gradient and of the bias's."""
    dweight = tl.zeros((s.block_rows, s.block_columns), tl.float32)
    dbias = tl.zeros((s.block_rows, s.block_columns), tl.float32)
    for step in range(s.blocks):
        standard, inverse, at, inside = _standard(x, program * s.blocks + step, s)
        slope = load(dy + at, inside)
        dweight += slope * standard
        dbias += slope
        if weight is not None:
            slope *= _by_column(weight, s)
        shared = standard * tl.sum(slope * standard, 1)[:, None]
        if s.centres:
            shared += tl.sum(slope, 1)[:, None]
        store(dx + at, (slope - shared / s.columns) * inverse, inside)
    if sums is not None:
        columns = tl.arange(0, s.block_columns)
        tl.store(sums + 2 * program * s.columns + columns, tl.sum(dweight, 0), columns < s.columns)
        tl.store(sums + (2 * program + 1) * s.columns + columns, tl.sum(dbias, 0), columns < s.columns)

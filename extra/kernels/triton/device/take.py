"""Picks rows of an array of outer x rows x inner by their indices, or adds such rows into zeros.

The scatter has no atomic operation, and multiplies by no one-hot matrix. `sort` orders the picks by their indices,
`search` finds where each row's picks begin, and `scatter` has each row gather its own. Sorting is by counting, so the
picks are cut into ranges of `span`, which are sorted apart.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load, store


@triton.jit
def _index(indices: tl.tensor, picks: tl.tensor, s: tl.constexpr) -> tl.tensor:
    """It is `size` where it names no row."""
    index = tl.load(indices + picks, picks < s.picks, 0).to(tl.int64)
    if s.wraps:
        index = tl.where(index < 0, index + s.size, index)
    return tl.where((picks < s.picks) & (index >= 0) & (index < s.size), index, s.size).to(tl.int32)


@triton.jit
def _place(program: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Its rows of the result, and its columns, which run over both the outer axis and the inner one."""
    across: tl.constexpr = (s.outer * s.inner + s.block_columns - 1) // s.block_columns
    rows = program // across * s.block_rows + tl.arange(0, s.block_rows)
    return rows, program % across * s.block_columns + tl.arange(0, s.block_columns)


@triton.jit
def _at(rows: tl.tensor, columns: tl.tensor, length: tl.constexpr, s: tl.constexpr) -> tl.tensor:
    if s.outer > 1:
        columns = columns // s.inner * (length * s.inner) + columns % s.inner
    return rows * s.inner + columns


@triton.jit
def take(program: tl.tensor, y: tl.tensor, x: tl.tensor, indices: tl.tensor, s: tl.constexpr) -> None:
    picks, columns = _place(program, s)
    index = _index(indices, picks, s)[:, None]
    is_column = (columns < s.outer * s.inner)[None, :]
    values = load(x + _at(index, columns[None, :], s.size, s), (index < s.size) & is_column)
    store(y + _at(picks[:, None], columns[None, :], s.picks, s), values, (picks < s.picks)[:, None] & is_column)


@triton.jit
def sort(program: tl.tensor, order: tl.tensor, ordered: tl.tensor, indices: tl.tensor, s: tl.constexpr) -> None:
    """The picks' numbers in the `order` of their indices, and those indices. Equal ones keep their order."""
    picks = program * s.block_rows + tl.arange(0, s.block_rows)
    first = program * s.block_rows // s.span * s.span
    index = _index(indices, picks, s)
    counts = tl.zeros((s.block_rows, s.block_columns), tl.int32)
    for start in range(0, s.span, s.block_columns):
        others = (first + start + tl.arange(0, s.block_columns))[None, :]
        counts += (_index(indices, others, s) < index[:, None] + (others < picks[:, None]).to(tl.int32)).to(tl.int32)
    place = first + tl.sum(counts, 1)
    tl.store(order + place, picks, picks < s.picks)
    tl.store(ordered + place, index, picks < s.picks)


@triton.jit
def search(program: tl.tensor, starts: tl.tensor, ordered: tl.tensor, s: tl.constexpr) -> None:
    """`starts` is (ranges, size + 1): the first place in each range whose index is that row or a later one."""
    number = program * s.block_rows + tl.arange(0, s.block_rows)
    row = number % (s.size + 1)
    place = number // (s.size + 1) * s.span
    is_wanted = place < s.picks
    end = tl.minimum(place + s.span, s.picks)
    for halving in tl.static_range(s.halvings + 1):
        further = place + (s.span >> halving)
        place = tl.where(tl.load(ordered + further - 1, further <= end, s.size) < row, further, place)
    tl.store(starts + number, place, is_wanted)


@triton.jit
def scatter(
    program: tl.tensor, dx: tl.tensor, dy: tl.tensor, order: tl.tensor, starts: tl.tensor, s: tl.constexpr
) -> None:
    """Each row adds `block_picks` of its picks at a time."""
    rows, columns = _place(program, s)
    is_column = columns < s.outer * s.inner
    total = tl.zeros((s.block_rows, s.block_picks, s.block_columns), tl.float32)
    for part in range((s.picks + s.span - 1) // s.span):
        first = tl.load(starts + part * (s.size + 1) + rows, rows < s.size, 0)
        end = tl.load(starts + part * (s.size + 1) + rows + 1, rows < s.size, 0)
        for start in range(0, tl.max(end - first, 0), s.block_picks):
            places = first[:, None] + start + tl.arange(0, s.block_picks)[None, :]
            is_own = places < end[:, None]
            picks = tl.load(order + places, is_own, 0)[:, :, None]
            at = _at(picks, columns[None, None, :], s.picks, s)
            total += load(dy + at, is_own[:, :, None] & is_column[None, None, :])
    at = _at(rows[:, None], columns[None, :], s.size, s)
    store(dx + at, tl.sum(total, 1), (rows < s.size)[:, None] & is_column[None, :])

"""Flash attention (Dao, arXiv 2307.08691): the scores exist one tile at a time, in registers.

`attention` takes `block` queries through the keys, `step` at a time, and rescales its sum when a larger score comes.
It leaves each query's largest score, and the logarithm of its sum of exponentials after that, as `sums`. From those the
gradient computes the weights again, twice: once by queries and once by keys, so that no two programs add to one place.
Under a causal mask, the tiles that it would hide are left out.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import elements, load, multiply_add, rounded, store
from extra.kernels.triton.device.threefry import uniform


@triton.jit
def _rows(
    array: tl.tensor, matrix: tl.tensor, rows: tl.tensor, length: tl.constexpr, operand: tl.constexpr, s: tl.constexpr
) -> tl.tensor:
    at, inside = elements(matrix, rows[:, None], tl.arange(0, length)[None, :], operand, s.batch)
    return tl.load(array + at, inside, 0.0)


@triton.jit
def _store_rows(
    array: tl.tensor, values: tl.tensor, matrix: tl.tensor, rows: tl.tensor, operand: tl.constexpr, s: tl.constexpr
) -> None:
    at, inside = elements(matrix, rows[:, None], tl.arange(0, values.shape[1])[None, :], operand, s.batch)
    store(array + at, values, inside)


@triton.jit
def _dots(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Of each row of `a` with each row of `b`."""
    return multiply_add(a, tl.trans(b), tl.zeros((a.shape[0], b.shape[0]), tl.float32))


@triton.jit
def _scores(
    dots: tl.tensor, mask: tl.tensor, matrix: tl.tensor, queries: tl.tensor, keys: tl.tensor, s: tl.constexpr
) -> tl.tensor:
    """Of `queries` and `keys`, one is a column and the other a row."""
    scores = dots * s.scale
    if mask is not None:
        at, inside = elements(matrix, queries, keys, s.mask, s.batch)
        scores += load(mask + at, inside)
    if s.causal:
        scores = tl.where(keys <= queries, scores, -float("inf"))
    return tl.where(keys < s.keys, scores, -float("inf"))


@triton.jit
def _dropped(
    values: tl.tensor,
    seed: tl.tensor,
    counter: tl.tensor,
    matrix: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    s: tl.constexpr,
) -> tl.tensor:
    """With the mask that tinygrad draws for the whole batch of scores."""
    if seed is not None:
        number = (matrix * s.queries + queries).to(tl.uint32) * s.keys + keys.to(tl.uint32)
        count: tl.constexpr = s.batch[0] * s.batch[1] * s.batch[2] * s.queries * s.keys
        values = tl.where(uniform(seed, counter, number, count) < s.dropout, 0.0, values * (1 / (1 - s.dropout)))
    return values


@triton.jit
def _queries(program: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Its matrix, its queries, and how many keys they see. The last queries come first, as they may see the most."""
    blocks: tl.constexpr = (s.queries + s.block - 1) // s.block
    first = (-(program % blocks) + (blocks - 1)) * s.block
    seen = tl.minimum(first + s.block, s.keys) if s.causal else s.keys
    return program // blocks, first + tl.arange(0, s.block), seen


@triton.jit
def _of_queries(array: tl.tensor, row: tl.tensor, queries: tl.tensor, s: tl.constexpr) -> tl.tensor:
    return load(array + row * s.queries + queries, queries < s.queries)


@triton.jit
def attention(
    program: tl.tensor,
    y: tl.tensor,
    sums: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    seed: tl.tensor,
    counter: tl.tensor,
    s: tl.constexpr,
) -> None:
    matrix, queries, seen = _queries(program, s)
    asking = _rows(q, matrix, queries, s.block_depth, s.q, s)
    top = tl.full((s.block,), -float("inf"), tl.float32)
    odds = tl.zeros((s.block,), tl.float32)
    total = tl.zeros((s.block, s.block_width), tl.float32)
    for start in range(0, seen, s.step):
        keys = start + tl.arange(0, s.step)
        dots = _dots(asking, _rows(k, matrix, keys, s.block_depth, s.k, s))
        scores = _scores(dots, mask, matrix, queries[:, None], keys[None, :], s)
        higher = tl.maximum(top, tl.max(scores, 1))
        level = tl.where(higher == -float("inf"), 0.0, higher)  # a mask may hide all the keys so far
        fading = tl.exp(top - level)
        weights = tl.exp(scores - level[:, None])
        odds = odds * fading + tl.sum(weights, 1)
        weights = _dropped(weights, seed, counter, matrix, queries[:, None], keys[None, :], s)
        values = _rows(v, matrix, keys, s.block_width, s.v, s)
        total = multiply_add(weights.to(values.dtype), values, total * fading[:, None])
        top = higher

    _store_rows(y, total / odds[:, None], matrix, queries, s.y, s)
    if sums is not None:
        tl.store(sums + 2 * matrix * s.queries + queries, top, queries < s.queries)
        tl.store(sums + (2 * matrix + 1) * s.queries + queries, tl.log(odds), queries < s.queries)


@triton.jit
def query_gradient(
    program: tl.tensor,
    dq: tl.tensor,
    means: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    seed: tl.tensor,
    counter: tl.tensor,
    dy: tl.tensor,
    sums: tl.tensor,
    y: tl.tensor,
    s: tl.constexpr,
) -> None:
    """It also leaves `means`: for each query, the weighted mean of its weights' gradients, which is dy . y."""
    matrix, queries, seen = _queries(program, s)
    asking = _rows(q, matrix, queries, s.block_depth, s.q, s)
    slopes = _rows(dy, matrix, queries, s.block_width, s.dy, s)
    mean = tl.sum(slopes.to(tl.float32) * _rows(y, matrix, queries, s.block_width, s.y, s).to(tl.float32), 1)
    tl.store(means + matrix * s.queries + queries, mean, queries < s.queries)
    top = _of_queries(sums, 2 * matrix, queries, s)[:, None]
    rest = _of_queries(sums, 2 * matrix + 1, queries, s)[:, None]

    total = tl.zeros((s.block, s.block_depth), tl.float32)
    for start in range(0, seen, s.step):
        keys = start + tl.arange(0, s.step)
        asked = _rows(k, matrix, keys, s.block_depth, s.k, s)
        scores = _scores(_dots(asking, asked), mask, matrix, queries[:, None], keys[None, :], s)
        dweights = _dots(slopes, _rows(v, matrix, keys, s.block_width, s.v, s))
        dweights = _dropped(dweights, seed, counter, matrix, queries[:, None], keys[None, :], s)
        dscores = tl.exp(scores - top - rest) * (dweights - mean[:, None])
        total = multiply_add(rounded(dscores, k), asked, total)
    _store_rows(dq, total * s.scale, matrix, queries, s.dq, s)


@triton.jit
def key_gradient(
    program: tl.tensor,
    dk: tl.tensor,
    dv: tl.tensor,
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    mask: tl.tensor,
    seed: tl.tensor,
    counter: tl.tensor,
    dy: tl.tensor,
    sums: tl.tensor,
    means: tl.tensor,
    s: tl.constexpr,
) -> None:
    """A program takes `block` keys and their values through the queries. Its tiles of scores are transposed."""
    blocks: tl.constexpr = (s.keys + s.block - 1) // s.block
    matrix = program // blocks
    first = program % blocks * s.block
    keys = first + tl.arange(0, s.block)
    asked = _rows(k, matrix, keys, s.block_depth, s.k, s)
    values = _rows(v, matrix, keys, s.block_width, s.v, s)

    of_keys = tl.zeros((s.block, s.block_depth), tl.float32)
    of_values = tl.zeros((s.block, s.block_width), tl.float32)
    for start in range(first // s.step * s.step if s.causal else 0, s.queries, s.step):
        queries = start + tl.arange(0, s.step)
        asking = _rows(q, matrix, queries, s.block_depth, s.q, s)
        slopes = _rows(dy, matrix, queries, s.block_width, s.dy, s)
        top = tl.where(queries < s.queries, _of_queries(sums, 2 * matrix, queries, s), float("inf"))[None, :]
        rest = _of_queries(sums, 2 * matrix + 1, queries, s)[None, :]
        scores = _scores(_dots(asked, asking), mask, matrix, queries[None, :], keys[:, None], s)
        weights = tl.exp(scores - top - rest)
        kept = _dropped(weights, seed, counter, matrix, queries[None, :], keys[:, None], s)
        of_values = multiply_add(kept.to(slopes.dtype), slopes, of_values)
        dscores = kept * _dots(values, slopes) - weights * _of_queries(means, matrix, queries, s)[None, :]
        of_keys = multiply_add(rounded(dscores, q), asking, of_keys)
    _store_rows(dk, of_keys * s.scale, matrix, keys, s.dk, s)
    _store_rows(dv, of_values, matrix, keys, s.dv, s)

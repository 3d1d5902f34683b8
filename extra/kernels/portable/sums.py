"""Sums that fill a GPU. tinygrad gives each result one thread, or 16, so a long sum with few results takes two stages."""

import math
from collections.abc import Sequence

from tinygrad import Tensor

from extra.kernels.portable.operation import FLOATS, is_sharded, stored
from extra.kernels.shapes import round_up, sizes

TILE = 16  # the longest side of a tensor core
NARROWEST = 8  # and the shortest
GROUP = 16  # threads that tinygrad gives each of a few sums
# The partial results that keep a large GPU busy. A thread takes 4 of a plain sum, and up to 64 of a multiplication.
ENOUGH_SUMS = 1 << 19
ENOUGH_PRODUCTS = 1 << 21
# Below these a sum is not worth a second kernel, and a part is not worth storing.
SHORTEST_SUM, SHORTEST_PART = 1024, 16
LEAST_WORK, SHALLOWEST_PART = 1 << 22, 256


def _in_parts(x: Tensor, axis: int, neutral: float) -> Tensor | None:
    """The axis as two, if that pays. Neighbouring values go to different parts, so that their threads' loads coalesce."""
    length = sizes(x)[axis]
    balanced = math.isqrt(GROUP * length)  # with which a thread has as much to add in either stage
    most = min(ENOUGH_SUMS * length // int(x.numel()), length // SHORTEST_PART, balanced)
    if length < SHORTEST_SUM or most < 2 or is_sharded(x):
        return None
    parts = 1 << (most.bit_length() - 1)
    sides = [(0, round_up(length, parts) - length) if other == axis else None for other in range(x.ndim)]
    return x.pad(sides, value=neutral).unflatten(axis, (-1, parts))


def total(x: Tensor, axis: int) -> Tensor:
    """The sum over an axis, which is kept."""
    axis %= x.ndim
    parts = _in_parts(x, axis, 0)
    return (x if parts is None else stored(parts.sum(axis))).sum(axis, keepdim=True)


def largest(x: Tensor, axis: int) -> Tensor:
    """The maximum over an axis, which is kept."""
    axis %= x.ndim
    parts = _in_parts(x, axis, -math.inf)
    return (x if parts is None else stored(parts.max(axis))).max(axis, keepdim=True)


def channel_totals(x: Tensor) -> Tensor:
    """The sum over all axes but the last."""
    if is_sharded(x):
        return x.sum(tuple(range(x.ndim - 1)))
    return stored(total(x.reshape(-1, x.shape[-1]), 0).flatten())


def _parts(depths: Sequence[int], results: int) -> list[int]:
    """How many parts to cut each axis of a multiplication's sum into. No cut breaks a tensor core's tile."""
    depth = math.prod(depths)
    wanted = min(ENOUGH_PRODUCTS / results, depth / SHALLOWEST_PART)
    if depth < SHORTEST_SUM or depth * results < LEAST_WORK:
        wanted = 1
    counts = []
    for axis, size in enumerate(depths):
        tail = math.prod(depths[axis:])
        divisors = [count for count in range(2, min(size, int(2 * wanted)) + 1) if size % count == 0]
        fitting = [count for count in divisors if tail // count % TILE == 0 or tail % TILE]
        counts.append(min([1, *fitting], key=lambda count: abs(math.log(count / wanted))))
        wanted /= counts[-1]
    return counts


def _padding(rows: int, columns: int) -> int:
    return round_up(rows, TILE) * round_up(columns, NARROWEST)


def _multiplied(a: Tensor, b: Tensor, summed: int, precision: str) -> Tensor:
    """Each product of two operands whose first axes are to be summed, as tensor cores take it where they can.

    tinygrad tiles the last axis that only the first factor has by 16, and that of the second by 8.
    """
    pairs = list(zip(sizes(a), sizes(b), strict=True))
    rows = [mine for mine, theirs in pairs[summed:] if mine > theirs]
    columns = [theirs for mine, theirs in pairs[summed:] if theirs > mine]
    if min(math.prod(rows), math.prod(columns), math.prod(sizes(a)[:summed])) < NARROWEST:
        return a * b
    a, b = a.cast(FLOATS[precision]), b.cast(FLOATS[precision])
    return (a * b if _padding(rows[-1], columns[-1]) <= _padding(columns[-1], rows[-1]) else b * a).float()


def contract(a: Tensor, b: Tensor, summed: Sequence[int], kept: Sequence[int], precision: str) -> Tensor:
    """The float32 sum of `a * b` over the axes `summed`, with the others in the order `kept`.

    The operands should be stored in that precision. Tensor cores run along the last of the axes `summed`.
    """
    a, b = (operand.permute(*summed, *kept) for operand in (a, b))
    axes = len(summed)
    shape = tuple(map(max, sizes(a), sizes(b)))
    counts = [1] if is_sharded(a, b) else _parts(shape[:axes], math.prod(shape[axes:]))
    if math.prod(counts) == 1:
        return _multiplied(a, b, axes, precision).sum(tuple(range(axes)))

    def cut(operand: Tensor) -> Tensor:
        halves = [size for count, depth in zip(counts, shape, strict=False) for size in (count, depth // count)]
        operand = operand.reshape(*halves, *operand.shape[axes:])
        return operand.permute(*range(1, 2 * axes, 2), *range(0, 2 * axes, 2), *range(2 * axes, operand.ndim))

    parts = stored(_multiplied(cut(a), cut(b), axes, precision).sum(tuple(range(axes))))
    return parts.reshape(-1, *shape[axes:]).sum(0)

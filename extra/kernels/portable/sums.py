"""Sums that fill a GPU. tinygrad gives a result at most 16 threads, so a few long sums take two stages."""

import math
from collections.abc import Sequence

from tinygrad import Tensor

from extra.kernels.portable.operation import is_sharded, stored
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import round_up, sizes

TILE = 16  # the longest side of a tensor core
NARROWEST = 8  # and the shortest
FEW_SUMS, GROUP = 2048, 16  # up to so many sums, tinygrad gives each a group of threads
LONGEST_LOOP = 127  # of a thread, beyond which a second kernel pays
# The partial results that keep a large GPU busy. A thread takes 4 of a plain sum, and up to 64 of a multiplication.
ENOUGH_SUMS = 1 << 19
ENOUGH_PRODUCTS = 1 << 21
# The fewest terms in a part that is worth storing. Tensor cores get through far more in the time of a store.
SHORTEST_PART, SHORTEST_TILED_PART = 16, 256
SHORTEST_SPLIT, LEAST_WORK = 1024, 1 << 22  # of a multiplication that is split


def _in_parts(x: Tensor, axis: int, neutral: float) -> Tensor | None:
    """The axis as two, if that pays. Neighbouring values go to different parts, so that loads coalesce."""
    length = sizes(x)[axis]
    results = int(x.numel()) // length
    loop = length // GROUP if results <= FEW_SUMS else length
    balanced = math.isqrt(GROUP * length)  # with which a thread has as much to add in either stage
    most = min(ENOUGH_SUMS // results, length // SHORTEST_PART, balanced)
    if loop <= LONGEST_LOOP or most < 4 or is_sharded(x):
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


def _parts(depths: Sequence[int], results: int, shortest: int) -> list[int]:
    """How many parts to cut each axis of a multiplication's sum into. No cut breaks a tensor core's tile."""
    depth = math.prod(depths)
    wanted = min(ENOUGH_PRODUCTS / results, depth / shortest)
    if depth < SHORTEST_SPLIT or depth * results < LEAST_WORK:
        wanted = 1
    counts = []
    for axis, size in enumerate(depths):
        tail = math.prod(depths[axis:])
        divisors = [count for count in range(2, min(size, int(2 * wanted)) + 1) if size % count == 0]
        fitting = [count for count in divisors if tail // count % TILE == 0 or tail % TILE]
        counts.append(min([1, *fitting], key=lambda count: abs(math.log(count / wanted))))
        wanted /= counts[-1]
    return counts


def _own_sides(a: Tensor, b: Tensor) -> list[int]:
    """The lengths of the axes that only `a` has."""
    return [mine for mine, theirs in zip(sizes(a), sizes(b), strict=True) if mine > theirs]


def _tiled_area(a: Tensor, b: Tensor) -> int:
    """In `a * b`, tinygrad pads the last axis that only `a` has to one side of a tile, and that of `b` to the other."""
    return round_up(_own_sides(a, b)[-1], TILE) * round_up(_own_sides(b, a)[-1], NARROWEST)


def _cut(x: Tensor, counts: Sequence[int]) -> Tensor:
    """Each of the first axes in so many parts. The places within the parts come first, and then the parts."""
    axes = len(counts)
    pairs = [size for count, depth in zip(counts, sizes(x), strict=False) for size in (count, depth // count)]
    x = x.reshape(*pairs, *x.shape[axes:])
    return x.permute(*range(1, 2 * axes, 2), *range(0, 2 * axes, 2), *range(2 * axes, x.ndim))


def contract(a: Tensor, b: Tensor, summed: Sequence[int], kept: Sequence[int], precision: str) -> Tensor:
    """The float32 sum of `a * b` over the axes `summed`, which both have, with the others in the order `kept`.

    The operands should be stored in that precision. Tensor cores run along the last of the axes `summed`.
    """
    a, b = (operand.permute(*summed, *kept) for operand in (a, b))
    axes = tuple(range(len(summed)))
    depths = sizes(a)[: len(summed)]
    shape = tuple(map(max, sizes(a), sizes(b)))[len(summed) :]
    is_tiled = min(map(math.prod, (_own_sides(a, b), _own_sides(b, a), depths))) >= NARROWEST
    if is_tiled:
        a, b = a.cast(FLOATS[precision]), b.cast(FLOATS[precision])
        if _tiled_area(b, a) < _tiled_area(a, b):
            a, b = b, a
    counts = _parts(depths, math.prod(shape), SHORTEST_TILED_PART if is_tiled else 2 * SHORTEST_PART)
    if math.prod(counts) == 1 or is_sharded(a, b):
        return (a * b).float().sum(axes)
    parts = stored((_cut(a, counts) * _cut(b, counts)).float().sum(axes))
    return total(parts.reshape(-1, *shape), 0).squeeze(0)

"""tinygrad's uniform numbers, by Threefry-2x32 (Salmon and others, 2011)."""

import triton
import triton.language as tl

_ROTATIONS = tl.constexpr(0x18101D11_061A0F0D)  # a byte for each round, from the lowest on


@triton.jit
def _rotated(bits: tl.tensor, round_number: tl.constexpr) -> tl.tensor:
    by: tl.constexpr = _ROTATIONS >> 8 * round_number & 31
    return bits << by | bits >> 32 - by


@triton.jit
def _threefry(low: tl.tensor, high: tl.tensor, key0: tl.tensor, key1: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    key2 = key0 ^ key1 ^ 0x1BD11BDA
    low += key0
    high += key1
    for turn in tl.static_range(5):
        for step in tl.static_range(4):
            low += high
            high = low ^ _rotated(high, turn % 2 * 4 + step)
        key0, key1, key2 = key1, key2, key0
        low += key0
        high += key1 + (turn + 1)
    return low, high


@triton.jit
def uniform(seed: tl.tensor, counter: tl.tensor, number: tl.tensor, count: tl.constexpr) -> tl.tensor:
    """Some of a draw of `count` numbers, after which the generator stood at `counter`.

    Each pair of counts gives one number of the draw's first half, and one of its second.
    """
    drawn = tl.full((), count, tl.uint32)
    half = tl.full((), (count + 1) // 2, tl.uint32)
    low = tl.load(counter)
    high = tl.load(counter + 1) - (low < drawn).to(tl.uint32)
    key0, key1 = _threefry(low - drawn, high, tl.load(seed), tl.load(seed + 1))
    is_late = number >= half
    pair = tl.where(is_late, number - half, number)
    early, late = _threefry(pair, pair + half, key0, key1)
    return (tl.where(is_late, late, early) >> 9 | 0x3F800000).to(tl.float32, bitcast=True) - 1

"""The sizes of the tiles: one rule, and a small table by architecture. Nothing is tuned while a user waits.

The rule depends on nothing else about a GPU, so all GPUs of an architecture add their sums in the same order.
"""

from typing import NamedTuple

from extra.kernels.shapes import ceil_div, round_up

VECTOR_BYTES = 16  # of the widest load, and of an asynchronous copy
SHORTEST_SPAN = 512  # terms of a sum that repay a range of their own


class Gpu(NamedTuple):
    shared: int  # bytes of shared memory that a program may have
    processors: int  # of the largest GPU that is common
    longest: int  # side of a tile of 16-bit operands. The other is at most 128
    per_warp: int = 2048  # results. Before Hopper's instructions, a warp's registers hold its operands too

    def with_spare_registers(self) -> "Gpu":
        """For a kernel that has much to do with its tile afterwards."""
        return self._replace(longest=128, per_warp=2048)


GPUS = {
    80: Gpu(163 << 10, 108, 128),
    90: Gpu(227 << 10, 132, 256, 4096),
    100: Gpu(227 << 10, 148, 128),
    120: Gpu(99 << 10, 170, 128),
}
OTHER_GPUS = Gpu(99 << 10, 128, 128)  # such as sm_86 and sm_89


class Tile(NamedTuple):
    """Of a matrix multiplication: m x n results, from k terms at a time."""

    m: int
    n: int
    k: int
    warps: int
    stages: int = 3


def gpu(architecture: int) -> Gpu:
    return GPUS.get(architecture, OTHER_GPUS)


def power_of_two(size: int, least: int, most: int) -> int:
    """The first one that holds `size`, within these bounds."""
    return min(max(1 << (size - 1).bit_length(), least), most)


def tile(
    gpu: Gpu, rows: int, columns: int, depth: int, itemsize: int, matrices: int = 1, is_wide: bool = False
) -> Tile:
    """The largest that the registers hold, since a larger one loads less for each result, unless too few would result.

    Float32 operands need twice the registers, for their two parts. A tile `is_wide` where its left operand is the
    dearer one to load.
    """
    is_narrow = itemsize == 2
    n = power_of_two(columns, 16, (gpu.longest if is_wide and rows > 64 else 128) if is_narrow else 64)
    m = power_of_two(rows, 64, gpu.longest * 128 // max(n, 128) if is_narrow else 64)
    k = power_of_two(depth, 16, 128 // itemsize)
    while m > 64 and matrices * ceil_div(rows, m) * ceil_div(columns, n) < gpu.processors:
        m //= 2
    return Tile(m, n, k, warps=max(4, m * max(n, 128) // gpu.per_warp))


def span(gpu: Gpu, tiles: int, depth: int, tile: Tile) -> int:
    """How many terms of a long sum one program takes, so that few tiles still give each processor eight warps."""
    ranges = max(1, min(8 * gpu.processors // (tiles * tile.warps), depth // SHORTEST_SPAN))
    return round_up(ceil_div(depth, ranges), tile.k)


def attention(own: int, other: int, width: int, itemsize: int, is_gradient: bool) -> Tile:
    """A program takes m of its `own` rows, and n of the `other` side's at a time. Its registers hold several tiles."""
    load = width * itemsize * (itemsize // 2) * (1 + is_gradient)  # float32 operands are held in two parts
    m = power_of_two(own, 16, 128 if load <= 256 and own > 256 else 64 if load <= 1024 else 32)
    n = power_of_two(other, 16, 64 if load <= 256 else 32 if load <= 512 else 16)
    return Tile(m, n, width, warps=8 if m == 128 or load > 1024 else 4, stages=2)


def rows_and_channels(channels: int, elements: int) -> tuple[int, int]:
    """The tile of a kernel that only passes over a matrix."""
    across = power_of_two(channels, 1, 128)
    return elements // across, across

"""BatchNorm with its activation, on a matrix with a row for each pixel and a column for each channel.

A program takes tiles of `block_rows` x `block_channels`. The forward pass reads the matrix once, if the convolution
before it has left the tiles' moments. The backward pass reads it twice: for the sums, and then for the gradient.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import activated, back_through, load, store


@triton.jit
def store_moments(
    sums: tl.tensor, tile: tl.tensor, values: tl.tensor, is_row: tl.tensor, channels: tl.tensor, width: tl.constexpr
) -> None:
    """A tile's mean and its sum of squares about that mean, so that a large mean cannot drown the variance."""
    count = tl.sum(is_row.to(tl.float32), 0)
    mean = tl.sum(tl.where(is_row[:, None], values, 0.0), 0) / count
    centred = tl.where(is_row[:, None], values - mean[None, :], 0.0)
    tl.store(sums + 2 * tile * width + channels, mean, channels < width)
    tl.store(sums + (2 * tile + 1) * width + channels, tl.sum(centred * centred, 0), channels < width)


@triton.jit
def _place(program: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The number of its rows' tile, and its channels."""
    across: tl.constexpr = (s.channels + s.block_channels - 1) // s.block_channels
    return program // across, program % across * s.block_channels + tl.arange(0, s.block_channels)


@triton.jit
def _elements(tile: tl.tensor, channels: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    rows = tile * s.block_rows + tl.arange(0, s.block_rows)
    return rows[:, None] * s.channels + channels[None, :], (rows < s.rows)[:, None] & (channels < s.channels)[None, :]


@triton.jit
def _by_channel(values: tl.tensor, channels: tl.tensor, s: tl.constexpr) -> tl.tensor:
    return tl.load(values + channels, channels < s.channels, 1).to(tl.float32)[None, :]


@triton.jit
def tile_moments(program: tl.tensor, sums: tl.tensor, x: tl.tensor, s: tl.constexpr) -> None:
    tile, channels = _place(program, s)
    at, inside = _elements(tile, channels, s)
    is_row = tile * s.block_rows + tl.arange(0, s.block_rows) < s.rows
    store_moments(sums, tile, load(x + at, inside), is_row, channels, s.channels)


@triton.jit
def moments(program: tl.tensor, mean: tl.tensor, variance: tl.tensor, sums: tl.tensor, s: tl.constexpr) -> None:
    """Joins the moments of tiles of `tile_rows`, `block_rows` of them at a time, about the first one's mean."""
    tiles: tl.constexpr = (s.rows + s.tile_rows - 1) // s.tile_rows
    _, channels = _place(program, s)
    first = load(sums + channels, channels < s.channels)
    shifts = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    squares = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for start in range(0, tiles, s.block_rows):
        tile = start + tl.arange(0, s.block_rows)[:, None]
        inside = (tile < tiles) & (channels < s.channels)[None, :]
        count = tl.where(tile < tiles, tl.minimum(s.rows - tile * s.tile_rows, s.tile_rows), 0).to(tl.float32)
        at = sums + 2 * tile * s.channels + channels[None, :]
        shift = load(at, inside) - first[None, :]
        shifts += count * shift
        squares += count * shift * shift + load(at + s.channels, inside)
    mean_shift = tl.sum(shifts, 0) / s.rows
    spread = tl.sum(squares, 0) / s.rows - mean_shift * mean_shift
    tl.store(mean + channels, first + mean_shift, channels < s.channels)
    tl.store(variance + channels, tl.maximum(spread, 0.0, tl.PropagateNan.ALL), channels < s.channels)


@triton.jit
def normalize(
    program: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    s: tl.constexpr,
) -> None:
    tile, channels = _place(program, s)
    at, inside = _elements(tile, channels, s)
    inverse = tl.rsqrt(_by_channel(variance, channels, s) + s.eps)
    standard = (load(x + at, inside) - _by_channel(mean, channels, s)) * inverse
    scaled = standard * _by_channel(weight, channels, s) + _by_channel(bias, channels, s)
    store(y + at, activated(scaled, s.activation), inside)


@triton.jit
def normalize_sums(
    program: tl.tensor,
    sums: tl.tensor,
    x: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    dy: tl.tensor,
    s: tl.constexpr,
) -> None:
    """Over `tile_rows` rows, the parts of the weight's gradient and of the bias's."""
    part, channels = _place(program, s)
    centre = _by_channel(mean, channels, s)
    inverse = tl.rsqrt(_by_channel(variance, channels, s) + s.eps)
    scale = _by_channel(weight, channels, s)
    shift = _by_channel(bias, channels, s)
    dweight = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    dbias = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for step in range(s.tile_rows // s.block_rows):
        at, inside = _elements(part * (s.tile_rows // s.block_rows) + step, channels, s)
        standard = (load(x + at, inside) - centre) * inverse
        slope = back_through(standard * scale + shift, load(dy + at, inside), s.activation)
        dweight += slope * standard
        dbias += slope
    tl.store(sums + 2 * part * s.channels + channels, tl.sum(dweight, 0), channels < s.channels)
    tl.store(sums + (2 * part + 1) * s.channels + channels, tl.sum(dbias, 0), channels < s.channels)


@triton.jit
def normalize_grad(
    program: tl.tensor,
    dx: tl.tensor,
    x: tl.tensor,
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    dy: tl.tensor,
    dweight: tl.tensor,
    dbias: tl.tensor,
    s: tl.constexpr,
) -> None:
    """`dweight` and `dbias` give the statistics' own part. They are None where the statistics are not the batch's."""
    tile, channels = _place(program, s)
    at, inside = _elements(tile, channels, s)
    inverse = tl.rsqrt(_by_channel(variance, channels, s) + s.eps)
    standard = (load(x + at, inside) - _by_channel(mean, channels, s)) * inverse
    scale = _by_channel(weight, channels, s)
    slope = back_through(standard * scale + _by_channel(bias, channels, s), load(dy + at, inside), s.activation)
    if dweight is not None:
        slope -= _by_channel(dbias, channels, s) / s.rows + standard * (_by_channel(dweight, channels, s) / s.rows)
    store(dx + at, slope * (scale * inverse), inside)

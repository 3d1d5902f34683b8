"""BatchNorm and GroupNorm with their activation, on `matrices` with a row for each pixel and a column for each channel.

Each `group` of a matrix's channels has statistics of its own. BatchNorm is one matrix, in groups of one.

A program takes tiles of `block_rows` x `block_channels`. The forward pass reads the matrix once, if the convolution
before it has left the tiles' moments. The backward pass reads it twice: for the sums, and then for the gradient.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import activated, back_through, load, store


@triton.jit
def store_moments(
    sums: tl.tensor,
    tile: tl.tensor,
    values: tl.tensor,
    is_row: tl.tensor,
    channels: tl.tensor,
    count: tl.constexpr,
    width: tl.constexpr,
    base: tl.tensor = 0.0,
) -> None:
    """A tile's mean and its sum of squares about that mean, so that a large mean cannot drown the variance.

    The values may have had a `base` taken off, so that their sum keeps its digits.
    """
    mean = tl.sum(tl.where(is_row[:, None], values, 0.0), 0) / tl.sum(is_row.to(tl.float32), 0)
    centred = tl.where(is_row[:, None], values - mean[None, :], 0.0)
    tl.store(sums + 2 * tile * width + channels, base + mean, channels < count)
    tl.store(sums + (2 * tile + 1) * width + channels, tl.sum(centred * centred, 0), channels < count)


@triton.jit
def _place(program: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The number of its tile of `tile_rows` among all; its matrix; its first rows there; and its channels."""
    across: tl.constexpr = (s.channels + s.block_channels - 1) // s.block_channels
    tiles: tl.constexpr = (s.rows + s.tile_rows - 1) // s.tile_rows
    tile = program // across
    matrix = tile // tiles % s.matrices
    rows = (tile - matrix * tiles) * s.tile_rows + tl.arange(0, s.block_rows)
    return tile, matrix, rows, program % across * s.block_channels + tl.arange(0, s.block_channels)


@triton.jit
def _elements(matrix: tl.tensor, rows: tl.tensor, channels: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    at = (matrix * s.rows + rows[:, None]) * s.channels + channels[None, :]
    return at, (rows < s.rows)[:, None] & (channels < s.channels)[None, :]


@triton.jit
def _by_channel(values: tl.tensor, channels: tl.tensor, s: tl.constexpr) -> tl.tensor:
    return tl.load(values + channels, channels < s.channels, 1).to(tl.float32)[None, :]


@triton.jit
def _by_group(values: tl.tensor, matrix: tl.tensor, channels: tl.tensor, s: tl.constexpr) -> tl.tensor:
    return load(values + (matrix * s.channels + channels) // s.group, channels < s.channels)[None, :]


@triton.jit
def _factors(
    mean: tl.tensor,
    variance: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    matrix: tl.tensor,
    channels: tl.tensor,
    s: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The mean, one over the standard deviation, the weight and the bias."""
    centre = _by_channel(mean + matrix * s.channels, channels, s)
    inverse = tl.rsqrt(_by_channel(variance + matrix * s.channels, channels, s) + s.eps)
    return centre, inverse, _by_channel(weight, channels, s), _by_channel(bias, channels, s)


@triton.jit
def tile_moments(program: tl.tensor, sums: tl.tensor, x: tl.tensor, s: tl.constexpr) -> None:
    tile, matrix, rows, channels = _place(program, s)
    at, inside = _elements(matrix, rows, channels, s)
    first = load(x + matrix * s.rows * s.channels + channels, channels < s.channels)
    values = load(x + at, inside) - first[None, :]
    store_moments(sums, tile, values, rows < s.rows, channels, s.channels, s.channels, first)


@triton.jit
def moments(program: tl.tensor, mean: tl.tensor, variance: tl.tensor, sums: tl.tensor, s: tl.constexpr) -> None:
    """Joins the moments of a group's channels in tiles of `tile_rows`, about the first one's mean.

    A program takes `block_channels` groups, and `block_rows` of their moments at a time.
    """
    tiles: tl.constexpr = (s.rows + s.tile_rows - 1) // s.tile_rows
    across: tl.constexpr = (s.channels // s.group + s.block_channels - 1) // s.block_channels
    matrix = program // across
    channels = ((program % across * s.block_channels + tl.arange(0, s.block_channels)) * s.group)[None, :]
    sums += 2 * matrix * tiles * s.channels + channels
    first = load(sums, channels < s.channels)
    shifts = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    squares = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for start in range(0, tiles * s.group, s.block_rows):
        number = start + tl.arange(0, s.block_rows)[:, None]
        tile = number // s.group
        inside = (tile < tiles) & (channels < s.channels)
        count = tl.where(tile < tiles, tl.minimum(s.rows - tile * s.tile_rows, s.tile_rows), 0).to(tl.float32)
        at = sums + 2 * tile * s.channels + number % s.group
        shift = load(at, inside) - first
        shifts += count * shift
        squares += count * shift * shift + load(at + s.channels, inside)
    mean_shift = tl.sum(shifts, 0)[None, :] / (s.rows * s.group)
    spread = tl.sum(squares, 0)[None, :] / (s.rows * s.group) - mean_shift * mean_shift
    for member in range(s.group):
        place = matrix * s.channels + channels + member
        tl.store(mean + place, first + mean_shift, channels < s.channels)
        tl.store(variance + place, tl.maximum(spread, 0.0, tl.PropagateNan.ALL), channels < s.channels)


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
    _, matrix, rows, channels = _place(program, s)
    centre, inverse, scale, shift = _factors(mean, variance, weight, bias, matrix, channels, s)
    at, inside = _elements(matrix, rows, channels, s)
    standard = (load(x + at, inside) - centre) * inverse
    store(y + at, activated(standard * scale + shift, s.activation), inside)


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
    part, matrix, rows, channels = _place(program, s)
    centre, inverse, scale, shift = _factors(mean, variance, weight, bias, matrix, channels, s)
    dweight = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    dbias = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for start in range(0, s.tile_rows, s.block_rows):
        at, inside = _elements(matrix, rows + start, channels, s)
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
    """`dweight` and `dbias` give the statistics' own part, and are None where the statistics were given.

    They are each group's sums. Where it has several channels, each channel's part was multiplied by its weight.
    """
    _, matrix, rows, channels = _place(program, s)
    centre, inverse, scale, shift = _factors(mean, variance, weight, bias, matrix, channels, s)
    at, inside = _elements(matrix, rows, channels, s)
    standard = (load(x + at, inside) - centre) * inverse
    slope = back_through(standard * scale + shift, load(dy + at, inside), s.activation) * scale
    if dweight is not None:
        share = scale / s.rows if s.group == 1 else 1 / (s.rows * s.group)
        slope -= _by_group(dbias, matrix, channels, s) * share + standard * (
            _by_group(dweight, matrix, channels, s) * share
        )
    store(dx + at, slope * inverse, inside)

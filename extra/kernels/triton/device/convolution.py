"""Convolutions of channels-last images, as matrix multiplications that gather their left operand as they go.

`convolve` has a row for each pixel of the result, a column for each filter, and sums over the taps and the channels
in one flat loop, which Triton pipelines with asynchronous copies. The input's gradient is the same kernel, on flipped
filters. `weight_gradient` sums over the pixels, in a few ranges whose results another launch adds in a fixed order.

The channels are padded to a multiple of `vector`, which is 16 bytes. A pool's gradient is never spread out in memory:
both gradients read the small one, with the `routes` that say which pixel of each window it belongs to.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import activated, load, multiply_add, rounded, store
from extra.kernels.triton.device.norm import store_moments

# Four 16-bit values are in $2 and $3, their routes in $4 and their corners in $5. A byte's top bit is set where the
# two are equal, and `prmt` spreads it over a value's mask. Triton's own `where` takes three times the instructions.
_ROUTED = tl.constexpr("""{
.reg .b32 equal, mask;
xor.b32 equal, $4, $5;
sub.u32 equal, 0x80808080, equal;
prmt.b32 mask, equal, 0, 0x9988;
and.b32 $0, $2, mask;
prmt.b32 mask, equal, 0, 0xBBAA;
and.b32 $1, $3, mask;
}""")


@triton.jit
def _routed(values: tl.tensor, routes: tl.tensor, corner: tl.tensor) -> tl.tensor:
    """The values whose route is that corner, and zeros."""
    if values.dtype == tl.float32:
        values = tl.where(routes == corner, values, 0.0)
    else:
        values = tl.inline_asm_elementwise(_ROUTED, "=r,=r,r,r,r,r", [values, routes, corner], values.dtype, True, 4)
    return values


@triton.jit
def _pixels(
    images: tl.tensor,
    routes: tl.tensor,
    image: tl.tensor,
    row: tl.tensor,
    column: tl.tensor,
    channel: tl.tensor,
    inside: tl.tensor,
    height: tl.constexpr,
    width: tl.constexpr,
    channels: tl.constexpr,
) -> tl.tensor:
    if routes is None:
        values = tl.load(images + ((image * height + row) * width + column) * channels + channel, inside, 0.0)
    else:
        at = ((image * (height // 2) + (row >> 1)) * (width // 2) + (column >> 1)) * channels + channel
        corner = ((row & 1) * 2 + (column & 1)).to(tl.int8)
        values = _routed(tl.load(images + at, inside, 0.0), tl.load(routes + at, inside, 0), corner)
    return values


@triton.jit
def _source(output: tl.tensor, tap: tl.tensor, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the pixel that a tap meets, and whether there is one."""
    position = output * side.stride - side.pad + tap * side.dilation
    inside = (position >= 0) & (position < side.inputs * side.spread)
    if side.spread > 1:
        inside &= position % side.spread == 0
        position //= side.spread
    return position, inside


@triton.jit
def _taps_and_channels(block: tl.tensor, length: tl.constexpr, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Of a block of the flat axis over both. Triton copies 16 bytes at once only where it knows them to be adjacent."""
    if s.channels % length == 0:
        tap = block // (s.channels // length) + tl.zeros((length,), tl.int32)
        channel = block % (s.channels // length) * length + tl.arange(0, length)
    else:
        flat = block * length + tl.arange(0, length)
        tap = tl.max_constancy(flat // s.channels, s.vector)
        channel = tl.max_contiguous(tl.multiple_of(flat % s.channels, s.vector), s.vector)
    return tap, channel


@triton.jit
def _larger(first: tl.tensor, second: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The maximum, and whether it is the second."""
    return tl.maximum(first, second, tl.PropagateNan.ALL), second > first


@triton.jit
def _pooled(total: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Each window's maximum, and its corner. Its four pixels are the rows that one thread holds, so none is moved."""
    windows = tl.permute(tl.reshape(total, (2, s.block_m // 32, 2, 8, s.block_n)), (1, 3, 4, 0, 2))
    left, right = tl.split(tl.reshape(windows, (s.block_m // 4, s.block_n, 2, 2)))
    top_left, bottom_left = tl.split(left)
    top_right, bottom_right = tl.split(right)
    top, top_is_right = _larger(top_left, top_right)
    bottom, bottom_is_right = _larger(bottom_left, bottom_right)
    best, is_bottom = _larger(top, bottom)
    return best, tl.where(is_bottom, 2 + bottom_is_right.to(tl.int8), top_is_right.to(tl.int8))


@triton.jit
def convolve(
    program: tl.tensor,
    y: tl.tensor,
    chosen: tl.tensor,
    sums: tl.tensor,
    after: tl.tensor,
    x: tl.tensor,
    routes: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    s: tl.constexpr,
) -> None:
    """`weight` is (filters, taps, channels).

    Besides `y` it may write the pool's routes as `chosen`, BatchNorm's `sums`, and `y` `after` an activation.
    """
    pool: tl.constexpr = 2 if s.pool else 1
    height: tl.constexpr = s.y.outputs // pool
    width: tl.constexpr = s.x.outputs // pool
    tile_pixels: tl.constexpr = s.block_m // (pool * pool)
    taps: tl.constexpr = s.y.taps * s.x.taps
    across: tl.constexpr = (s.filters + s.block_n - 1) // s.block_n
    tile = program // across
    filters = program % across * s.block_n + tl.arange(0, s.block_n)
    lines = tl.arange(0, s.block_m)
    if s.pool:
        pixel = tile * tile_pixels + lines % (s.block_m // 2) // 16 * 8 + lines % 8
        output_row = pixel // width % height * 2 + lines // (s.block_m // 2)
        output_column = pixel % width * 2 + lines // 8 % 2
    else:
        pixel = tile * tile_pixels + lines
        output_row = pixel // width % height
        output_column = pixel % width
    image = (pixel // (height * width))[:, None]

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range((taps * s.channels + s.block_k - 1) // s.block_k):
        tap, channel = _taps_and_channels(step, s.block_k, s)
        row, has_row = _source(output_row[:, None], (tap // s.x.taps)[None, :], s.y)
        column, has_column = _source(output_column[:, None], (tap % s.x.taps)[None, :], s.x)
        inside = has_row & has_column & (image < s.images) & (tap < taps)[None, :]
        left = _pixels(x, routes, image, row, column, channel[None, :], inside, s.y.inputs, s.x.inputs, s.channels)
        depth = step * s.block_k + tl.arange(0, s.block_k)
        has_weight = (tap < taps)[:, None] & (filters < s.filters)[None, :]
        right = tl.load(weight + filters[None, :] * (taps * s.channels) + depth[:, None], has_weight, 0.0)
        total = multiply_add(left, right, total)

    pixels = tile * tile_pixels + tl.arange(0, tile_pixels)
    is_pixel = pixels < s.images * height * width
    at = pixels[:, None] * s.filters + filters[None, :]
    is_result = is_pixel[:, None] & (filters < s.filters)[None, :]
    if s.pool:
        total, corner = _pooled(total, s)
        if chosen is not None:
            tl.store(chosen + at, corner, is_result)
    if bias is not None:
        total += load(bias + filters, filters < s.filters)[None, :]
    if y is not None:
        total = rounded(total, y).to(tl.float32)  # what follows must agree with what the backward pass will read
        tl.store(y + at, total.to(y.dtype.element_ty), is_result)
    if sums is not None:
        store_moments(sums, tile, total, is_pixel, filters, s.filters)
    if after is not None:
        store(after + at, activated(total, s.activation), is_result)


@triton.jit
def weight_gradient(
    program: tl.tensor, parts: tl.tensor, x: tl.tensor, dy: tl.tensor, routes: tl.tensor, s: tl.constexpr
) -> None:
    """`parts` is (ranges, filters, taps, channels). The programs of a range of `span` pixels are neighbours."""
    taps: tl.constexpr = s.y.taps * s.x.taps
    across: tl.constexpr = (taps * s.channels + s.block_n - 1) // s.block_n
    down: tl.constexpr = (s.filters + s.block_m - 1) // s.block_m
    part = program // (across * down)
    filters = (program // across % down * s.block_m + tl.arange(0, s.block_m))[:, None]
    tap, channel = _taps_and_channels(program % across, s.block_n, s)

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range(s.span // s.block_k):
        pixel = part * s.span + step * s.block_k + tl.arange(0, s.block_k)
        image = pixel // (s.y.outputs * s.x.outputs)
        output_row = pixel // s.x.outputs % s.y.outputs
        output_column = pixel % s.x.outputs
        is_slope = (image < s.images)[None, :] & (filters < s.filters)
        left = _pixels(
            dy,
            routes,
            image[None, :],
            output_row[None, :],
            output_column[None, :],
            filters,
            is_slope,
            s.y.outputs,
            s.x.outputs,
            s.filters,
        )
        row, has_row = _source(output_row[:, None], (tap // s.x.taps)[None, :], s.y)
        column, has_column = _source(output_column[:, None], (tap % s.x.taps)[None, :], s.x)
        inside = has_row & has_column & (image < s.images)[:, None] & (tap < taps)[None, :]
        right = _pixels(
            x, None, image[:, None], row, column, channel[None, :], inside, s.y.inputs, s.x.inputs, s.channels
        )
        total = multiply_add(left, right, total)

    depth = program % across * s.block_n + tl.arange(0, s.block_n)
    at = (part * s.filters + filters) * (taps * s.channels) + depth[None, :]
    tl.store(parts + at, total, (filters < s.filters) & (tap < taps)[None, :])

"""Convolutions of channels-last images, as matrix multiplications that gather their left operand as they go.

`convolve` has a row for each pixel of the result, a column for each filter, and sums over the taps and the channels
in one flat loop, which Triton pipelines with asynchronous copies. The input's gradient is the same kernel, on flipped
filters. `weight_gradient` sums over the pixels, in a few ranges whose results another launch adds in a fixed order.

Under a stride, a pixel of the input's gradient meets only some taps. So the pixels are sorted into `phases` that meet
the same ones, and a tile holds one phase. On a small map many taps meet only padding. There the tiles go `by_position`:
each holds one pixel of many images, and leaves those taps out. Each of the `groups` is a multiplication of its own.

A group's channels are padded to a multiple of `vector`, which is 16 bytes. A pool's gradient is never spread out in
memory: both gradients read the small one, with the `routes` that say which pixel of each window it belongs to.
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
def source(output: tl.tensor, tap: tl.tensor, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the pixel that a tap meets, and whether there is one."""
    position = output * side.stride - side.pad + tap * side.dilation
    inside = (position >= 0) & (position < side.inputs * side.spread)
    if side.spread > 1:
        if side.phases == 1:
            inside &= position % side.spread == 0
        position //= side.spread
    return position, inside


@triton.jit
def taps_of_phase(phase: tl.tensor, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Along one axis: the first tap that its pixels meet, and how many they do. Those are `phases` apart."""
    first = (-phase + (side.pad % side.phases + side.phases)) * side.inverse % side.phases
    return first, (-first + (side.taps + side.phases - 1)) // side.phases


@triton.jit
def _taps_inside(output: tl.tensor, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Likewise for one position, with no stride: the taps that meet no padding."""
    first = tl.cdiv(tl.maximum(-output + side.pad, 0), side.dilation)
    end = tl.cdiv(tl.maximum(-output + (side.inputs + side.pad), 0), side.dilation)
    return first, tl.maximum(tl.minimum(end, side.taps) - first, 0)


@triton.jit
def unravelled(pixels: tl.tensor, phase: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The images, rows and columns of the result's pixels that have these numbers within their phase."""
    pool: tl.constexpr = 2 if s.pool else 1
    height: tl.constexpr = (s.y.outputs // pool + s.y.phases - 1) // s.y.phases
    width: tl.constexpr = (s.x.outputs // pool + s.x.phases - 1) // s.x.phases
    image = pixels // (height * width)
    if s.by_position:
        image = pixels // (height * width * s.block_m) * s.block_m + pixels % s.block_m
        pixels //= s.block_m
    row = pixels // width % height * s.y.phases + phase // s.x.phases
    return image, row, pixels % width * s.x.phases + phase % s.x.phases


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
def finish(
    y: tl.tensor,
    chosen: tl.tensor,
    sums: tl.tensor,
    after: tl.tensor,
    bias: tl.tensor,
    total: tl.tensor,
    corner: tl.tensor,
    tile: tl.tensor,
    phase: tl.tensor,
    group: tl.tensor,
    filters: tl.tensor,
    s: tl.constexpr,
) -> None:
    """Adds the bias to a tile, and writes it."""
    pixels = tile * total.shape[0] + tl.arange(0, total.shape[0])
    image, row, column = unravelled(pixels, phase, s)
    is_pixel = image < s.images
    if s.by_position or s.y.phases * s.x.phases > 1:
        is_pixel &= (row < s.y.outputs) & (column < s.x.outputs)
        pixels = (image * s.y.outputs + row) * s.x.outputs + column
    at = (pixels[:, None] * s.groups + group) * s.filters + filters[None, :]
    is_result = is_pixel[:, None] & (filters < s.filters)[None, :]
    if chosen is not None:
        tl.store(chosen + at, corner, is_result)
    if bias is not None:
        total += load(bias + group * s.filters + filters, filters < s.filters)[None, :]
    if y is not None:
        total = rounded(total, y).to(tl.float32)  # what follows must agree with what the backward pass will read
        tl.store(y + at, total.to(y.dtype.element_ty), is_result)
    if sums is not None:
        store_moments(sums + group * s.filters, tile, total, is_pixel, filters, s.filters, s.groups * s.filters)
    if after is not None:
        store(after + at, activated(total, s.activation), is_result)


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
    """`weight` is (groups, filters, taps, channels).

    Besides `y` it may write the pool's routes as `chosen`, BatchNorm's `sums`, and `y` `after` an activation.
    """
    across: tl.constexpr = (s.filters + s.block_n - 1) // s.block_n
    filters = program % across * s.block_n + tl.arange(0, s.block_n)
    group = program // across % s.groups
    phase = program // (across * s.groups) % (s.y.phases * s.x.phases)
    tile = program // (across * s.groups * s.y.phases * s.x.phases)
    lines = tl.arange(0, s.block_m)[:, None]
    if s.pool:
        windows = tile * (s.block_m // 4) + lines % (s.block_m // 2) // 16 * 8 + lines % 8
        image, output_row, output_column = unravelled(windows, phase, s)
        output_row = output_row * 2 + lines // (s.block_m // 2)
        output_column = output_column * 2 + lines // 8 % 2
    else:
        image, output_row, output_column = unravelled(tile * s.block_m + lines, phase, s)
    if s.by_position:
        first_row, tap_rows = _taps_inside(tile // s.x.outputs % s.y.outputs, s.y)
        first_column, tap_columns = _taps_inside(tile % s.x.outputs, s.x)
    else:
        first_row, tap_rows = taps_of_phase(phase // s.x.phases, s.y)
        first_column, tap_columns = taps_of_phase(phase % s.x.phases, s.x)
    taps = tap_rows * tap_columns
    weight += ((group * s.filters + filters) * (s.y.taps * s.x.taps * s.channels))[None, :]

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range((taps * s.channels + s.block_k - 1) // s.block_k):
        tap, channel = _taps_and_channels(step, s.block_k, s)
        tap_row = first_row + tap // tl.maximum(tap_columns, 1) * s.y.phases
        tap_column = first_column + tap % tl.maximum(tap_columns, 1) * s.x.phases
        row, has_row = source(output_row, tap_row[None, :], s.y)
        column, has_column = source(output_column, tap_column[None, :], s.x)
        inside = has_row & has_column & (image < s.images) & (tap < taps)[None, :]
        own = (group * s.channels + channel)[None, :]
        left = _pixels(x, routes, image, row, column, own, inside, s.y.inputs, s.x.inputs, s.groups * s.channels)
        depth = step * s.block_k + tl.arange(0, s.block_k)
        if s.by_position or s.y.phases * s.x.phases > 1:
            depth = (tap_row * s.x.taps + tap_column) * s.channels + channel
        right = tl.load(weight + depth[:, None], (tap < taps)[:, None] & (filters < s.filters)[None, :], 0.0)
        total = multiply_add(left, right, total, s.is_exact)

    if s.pool:
        total, corner = _pooled(total, s)
        finish(y, chosen, sums, after, bias, total, corner, tile, phase, group, filters, s)
    else:
        finish(y, None, sums, after, bias, total, None, tile, phase, group, filters, s)


@triton.jit
def weight_gradient(
    program: tl.tensor, parts: tl.tensor, x: tl.tensor, dy: tl.tensor, routes: tl.tensor, s: tl.constexpr
) -> None:
    """`parts` is (ranges, groups, filters, taps, channels). The programs of a range of `span` pixels are neighbours."""
    taps: tl.constexpr = s.y.taps * s.x.taps
    across: tl.constexpr = (taps * s.channels + s.block_n - 1) // s.block_n
    down: tl.constexpr = (s.filters + s.block_m - 1) // s.block_m
    group = program // (across * down) % s.groups
    part = program // (across * down * s.groups)
    filters = (program // across % down * s.block_m + tl.arange(0, s.block_m))[:, None]
    tap, channel = _taps_and_channels(program % across, s.block_n, s)

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for step in range(s.span // s.block_k):
        image, output_row, output_column = unravelled(part * s.span + step * s.block_k + tl.arange(0, s.block_k), 0, s)
        is_slope = (image < s.images)[None, :] & (filters < s.filters)
        left = _pixels(
            dy,
            routes,
            image[None, :],
            output_row[None, :],
            output_column[None, :],
            group * s.filters + filters,
            is_slope,
            s.y.outputs,
            s.x.outputs,
            s.groups * s.filters,
        )
        row, has_row = source(output_row[:, None], (tap // s.x.taps)[None, :], s.y)
        column, has_column = source(output_column[:, None], (tap % s.x.taps)[None, :], s.x)
        inside = has_row & has_column & (image < s.images)[:, None] & (tap < taps)[None, :]
        own = (group * s.channels + channel)[None, :]
        right = _pixels(
            x, None, image[:, None], row, column, own, inside, s.y.inputs, s.x.inputs, s.groups * s.channels
        )
        total = multiply_add(left, right, total)

    depth = program % across * s.block_n + tl.arange(0, s.block_n)
    at = ((part * s.groups + group) * s.filters + filters) * (taps * s.channels) + depth[None, :]
    tl.store(parts + at, total, (filters < s.filters) & (tap < taps)[None, :])

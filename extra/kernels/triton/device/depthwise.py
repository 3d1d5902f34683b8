"""Depthwise convolutions of channels-last images. They wait for memory, and have no use for tensor cores.

A program takes `block_m` pixels of `block_n` channels. The input's gradient is `depthwise` on flipped filters.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load
from extra.kernels.triton.device.convolution import finish, source, taps_of_phase, unravelled


@triton.jit
def _met(
    x: tl.tensor,
    image: tl.tensor,
    output_row: tl.tensor,
    output_column: tl.tensor,
    tap_row: tl.tensor,
    tap_column: tl.tensor,
    channels: tl.tensor,
    s: tl.constexpr,
) -> tl.tensor:
    """The values that a tap meets."""
    row, has_row = source(output_row, tap_row, s.y)
    column, has_column = source(output_column, tap_column, s.x)
    inside = has_row & has_column & (image < s.images) & (tap_row < s.y.taps) & (channels < s.channels)
    return load(x + ((image * s.y.inputs + row) * s.x.inputs + column) * s.channels + channels, inside)


@triton.jit
def depthwise(
    program: tl.tensor,
    y: tl.tensor,
    sums: tl.tensor,
    after: tl.tensor,
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    s: tl.constexpr,
) -> None:
    """`weight` is (taps, channels). The results are those of `convolution.convolve`."""
    across: tl.constexpr = (s.channels + s.block_n - 1) // s.block_n
    channels = program % across * s.block_n + tl.arange(0, s.block_n)
    phase = program // across % (s.y.phases * s.x.phases)
    tile = program // (across * s.y.phases * s.x.phases)
    pixels = tile * s.block_m + tl.arange(0, s.block_m)
    image, row, column = unravelled(pixels[:, None], phase, s)
    first_row, tap_rows = taps_of_phase(phase // s.x.phases, s.y)
    first_column, tap_columns = taps_of_phase(phase % s.x.phases, s.x)

    total = tl.zeros((s.block_m, s.block_n), tl.float32)
    for down in range(tap_rows):
        for along in range(tap_columns):
            tap_row = first_row + down * s.y.phases
            tap_column = first_column + along * s.x.phases
            weights = load(weight + (tap_row * s.x.taps + tap_column) * s.channels + channels, channels < s.channels)
            total += _met(x, image, row, column, tap_row, tap_column, channels[None, :], s) * weights[None, :]
    finish(y, None, sums, after, bias, total, None, tile, phase, 0, channels, s)


@triton.jit
def depthwise_weight_gradient(
    program: tl.tensor, parts: tl.tensor, x: tl.tensor, dy: tl.tensor, s: tl.constexpr
) -> None:
    """`parts` is (ranges, taps, channels). A program takes `block_k` taps, over a range of `span` pixels."""
    taps: tl.constexpr = s.y.taps * s.x.taps
    across: tl.constexpr = (s.channels + s.block_n - 1) // s.block_n
    down: tl.constexpr = (taps + s.block_k - 1) // s.block_k
    part = program // (across * down)
    channels = (program % across * s.block_n + tl.arange(0, s.block_n))[None, None, :]
    tap = (program // across % down * s.block_k + tl.arange(0, s.block_k))[:, None, None]

    total = tl.zeros((s.block_k, s.block_m, s.block_n), tl.float32)
    for step in range(s.span // s.block_m):
        pixels = (part * s.span + step * s.block_m + tl.arange(0, s.block_m))[None, :, None]
        image, row, column = unravelled(pixels, 0, s)
        slope = load(dy + pixels * s.channels + channels, (image < s.images) & (channels < s.channels))
        total += slope * _met(x, image, row, column, tap // s.x.taps, tap % s.x.taps, channels, s)
    at = (part * taps + tap) * s.channels + channels
    tl.store(parts + at, tl.sum(total, 1)[:, None, :], (tap < taps) & (channels < s.channels))

"""Max-pooling of channels-last images. A program takes `block_rows` pixels of `block_channels` channels.

The gradient is gathered by the input's pixels, so that no two programs add to one place. Each finds the maxima of its
windows again. Pixels that tie for a maximum share its gradient, as in tinygrad.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import load, store


@triton.jit
def _place(program: tl.tensor, s: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """A column of pixels, and a row of channels."""
    across: tl.constexpr = (s.channels + s.block_channels - 1) // s.block_channels
    pixels = program // across * s.block_rows + tl.arange(0, s.block_rows)
    channels = program % across * s.block_channels + tl.arange(0, s.block_channels)
    return pixels[:, None], channels[None, :]


@triton.jit
def _maximum(
    x: tl.tensor,
    image: tl.tensor,
    output_row: tl.tensor,
    output_column: tl.tensor,
    channels: tl.tensor,
    wanted: tl.tensor,
    s: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Of a window, and how many of its pixels have that value."""
    best = tl.full((s.block_rows, s.block_channels), -float("inf"), tl.float32)
    ties = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for tap in range(s.y.taps * s.x.taps):
        row = output_row * s.y.stride - s.y.pad + tap // s.x.taps
        column = output_column * s.x.stride - s.x.pad + tap % s.x.taps
        inside = wanted & (row >= 0) & (row < s.y.inputs) & (column >= 0) & (column < s.x.inputs)
        at = ((image * s.y.inputs + row) * s.x.inputs + column) * s.channels + channels
        value = tl.where(inside, load(x + at, inside), -float("inf"))
        ties = tl.where(value > best, 1.0, ties + (value == best).to(tl.float32))
        best = tl.maximum(best, value, tl.PropagateNan.ALL)
    return best, ties


@triton.jit
def max_pool(program: tl.tensor, y: tl.tensor, x: tl.tensor, s: tl.constexpr) -> None:
    pixels, channels = _place(program, s)
    image = pixels // (s.y.outputs * s.x.outputs)
    inside = (image < s.images) & (channels < s.channels)
    best, _ = _maximum(x, image, pixels // s.x.outputs % s.y.outputs, pixels % s.x.outputs, channels, inside, s)
    store(y + pixels * s.channels + channels, best, inside)


@triton.jit
def _window(position: tl.tensor, back: tl.tensor, side: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The window that lies so many `back` from the last which could hold the pixel, and whether it does hold it."""
    output = (position + side.pad) // side.stride - back
    return output, (output >= 0) & (output < side.outputs) & (position + side.pad - output * side.stride < side.taps)


@triton.jit
def max_pool_grad(program: tl.tensor, dx: tl.tensor, x: tl.tensor, dy: tl.tensor, s: tl.constexpr) -> None:
    pixels, channels = _place(program, s)
    image = pixels // (s.y.inputs * s.x.inputs)
    inside = (image < s.images) & (channels < s.channels)
    own = load(x + pixels * s.channels + channels, inside)
    total = tl.zeros((s.block_rows, s.block_channels), tl.float32)
    for window in range(s.windows_down * s.windows_across):
        row, has_row = _window(pixels // s.x.inputs % s.y.inputs, window // s.windows_across, s.y)
        column, has_column = _window(pixels % s.x.inputs, window % s.windows_across, s.x)
        holds = inside & has_row & has_column
        best, ties = _maximum(x, image, row, column, channels, holds, s)
        slope = load(dy + ((image * s.y.outputs + row) * s.x.outputs + column) * s.channels + channels, holds)
        total += tl.where(holds & (own == best), slope / ties, 0.0)
    store(dx + pixels * s.channels + channels, total, inside)

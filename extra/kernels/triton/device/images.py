"""A batch from a set of uint8 NCHW images: picked, flipped, shifted and normalised in one pass.

A program takes `block_rows` pixels of the result, with all their channels, and follows each back through the stages.
`numbers` has a row for each integer that the stages take, and a column for each image.
"""

import triton
import triton.language as tl

from extra.kernels.triton.device.common import store


@triton.jit
def _reflected(position: tl.tensor, size: tl.constexpr) -> tl.tensor:
    period: tl.constexpr = 2 * (size - 1) if size > 1 else 1
    position = tl.abs(position) % period
    return tl.minimum(position, period - position)


@triton.jit
def images(program: tl.tensor, y: tl.tensor, x: tl.tensor, numbers: tl.tensor, s: tl.constexpr) -> None:
    """A normalised result has its channels last, and zeros after them up to `padded`. Any other is like `x`."""
    pixels = (program * s.block_rows + tl.arange(0, s.block_rows))[:, None]
    channels = tl.arange(0, s.block_channels)[None, :]
    image = pixels // (s.height * s.width)
    is_pixel = image < s.images
    row = pixels // s.width % s.height
    column = pixels % s.width
    source = image
    if s.shift is not None:
        row = _reflected(row + tl.load(numbers + s.shift * s.images + image, is_pixel, 0), s.set_height)
        column = _reflected(column + tl.load(numbers + (s.shift + 1) * s.images + image, is_pixel, 0), s.set_width)
    if s.flip is not None:
        flips = tl.load(numbers + s.flip * s.images + image, is_pixel, 0) != 0
        column = tl.where(flips, -column + (s.set_width - 1), column)
    if s.pick is not None:
        source = tl.load(numbers + s.pick * s.images + image, is_pixel, 0)
        source = tl.where(source < 0, source + s.set_images, source)
    inside = is_pixel & (source >= 0) & (source < s.set_images) & (channels < s.channels)
    values = tl.load(x + ((source * s.channels + channels) * s.set_height + row) * s.set_width + column, inside, 0)

    if s.padded is None:
        at = (image * s.channels + channels) * (s.height * s.width) + pixels % (s.height * s.width)
        tl.store(y + at, values, is_pixel & (channels < s.channels))
    else:
        offset = tl.zeros((1, s.block_channels), tl.float32)
        scale = tl.zeros((1, s.block_channels), tl.float32)
        for channel in tl.static_range(s.channels):
            offset = tl.where(channels == channel, s.offset[channel], offset)
            scale = tl.where(channels == channel, s.scale[channel], scale)
        normalised = (values.to(tl.float32) - offset) * scale
        store(y + pixels * s.padded + channels, normalised, is_pixel & (channels < s.padded))

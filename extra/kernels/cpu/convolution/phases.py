"""A 5x5 convolution as a 3x3 one on half the map, which Winograd's method then does with half of the multiplications.

Each 2x2 block of pixels becomes one pixel with four times the channels, in the input and in the output alike.
"""

from collections.abc import Callable

from tinygrad import Tensor

from extra.kernels.cpu.convolution import unfold
from extra.kernels.shapes import sizes
from extra.kernels.window import Axis, Window

FEWEST_PIXELS = 2048  # in the whole output; with fewer, rearranging the filters costs more than is saved
MOST_WEIGHTS = 64 * 128  # pairs of a channel and a filter; with more, the transformed filters outgrow the caches


def suits(w: Window, filters: int) -> bool:
    if any(axis.taps != 5 or axis.stride != 1 or axis.outputs % 2 or axis.outputs < 8 for axis in (w.y, w.x)):
        return False
    pixels = w.images * w.y.outputs * w.x.outputs
    return min(w.channels, filters) >= 8 and w.channels * filters <= MOST_WEIGHTS and pixels >= FEWEST_PIXELS


def _blocks(images: int, channels: int, y: Axis, x: Axis) -> unfold.Settings:
    return unfold.Settings(Window(images, channels, y, x), (1, 1), 1, False)


def convolve(
    w: Window, x: Tensor, weight: Tensor, bias: Tensor | None, small: Callable[[Tensor, Tensor, Tensor | None], Tensor]
) -> Tensor:
    """`small` is an unpadded 3x3 convolution. All images are channels-last."""
    filters = sizes(weight)[0]
    shifted = [weight.pad((b, 1 - b, a, 1 - a)) for a in (0, 1) for b in (0, 1)]  # for each pixel of an output block
    spread = Tensor.stack(*shifted).reshape(4 * filters, w.channels, 3, 2, 3, 2).permute(0, 3, 5, 1, 2, 4).flatten(1, 3)
    into = _blocks(w.images, w.channels, *(Axis(a.inputs, a.outputs // 2 + 2, 2, 2, a.pad) for a in (w.y, w.x)))
    y = small(unfold.unfold(into, x), spread, None if bias is None else bias.repeat(4))
    out_of = _blocks(w.images, filters, *(Axis(a.outputs, a.outputs // 2, 2, 2, 0) for a in (w.y, w.x)))
    return unfold.unfold(out_of._replace(backward=True), y)

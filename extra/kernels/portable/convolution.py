"""Convolutions and their two gradients, each as one sum of products over stored operands.

The operands of a sum have these axes, of which each lacks some: the taps of a window along the rows and the columns,
its row and column, the image, the group, and the channel within the group that is written and that is read.
"""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.convolution import Convolution
from extra.kernels.portable.operation import Operation, require_whole_rows, stored
from extra.kernels.portable.pooling import max_pool
from extra.kernels.portable.sums import NARROWEST, TILE, channel_totals, contract
from extra.kernels.portable.windows import Slide, folded, images_first, padded, pixels_first, slides, unfolded
from extra.kernels.shapes import channels_first, channels_last, sizes
from extra.kernels.window import stock_conv

ROW_TAP, COLUMN_TAP, ROW, COLUMN, IMAGE, GROUP, WRITTEN, READ = range(8)
PIXELS = ROW, COLUMN, IMAGE
MOST_WASTE = 4 / 3  # of an input gradient whose windows hang over the edge, as they do where the layer has no padding


class Settings(NamedTuple):
    convolution: Convolution
    precision: str

    @property
    def slides(self) -> tuple[Slide, Slide]:
        return slides(self.convolution.window, self.convolution.dilation)

    @property
    def has_few_channels(self) -> bool:
        """Whether each of many filters reads so few that tensor cores had better run along the taps."""
        c = self.convolution
        return c.window.channels // c.groups < NARROWEST <= c.filters // c.groups


def _windows(x: Tensor, rows: Slide, columns: Slide, groups: int, precision: str) -> Tensor:
    """Where the images are too few for whole tiles, a row's pixels are stored so that both can be one axis."""
    images, channels = sizes(x)[2:]
    is_tiled = images % TILE == 0 or channels // groups < NARROWEST
    if is_tiled:
        x = unfolded(padded(stored(x, precision), 1, columns), 1, columns)
    elif columns.stride == 1:
        x = unfolded(stored(padded(x, 1, columns), precision), 1, columns)
    else:
        x = stored(unfolded(padded(stored(x, precision), 1, columns), 1, columns), precision)
    return unfolded(padded(x, 1, rows), 1, rows).unflatten(-1, (groups, 1, -1))


def _filters(weight: Tensor, precision: str) -> Tensor:
    """From the axes (group, written, read, row tap, column tap)."""
    return stored(weight.permute(3, 4, 0, 1, 2), precision)[:, :, None, None, None]


def _convolved(s: Settings, x: Tensor, weight: Tensor) -> Tensor:
    c = s.convolution
    precision = c.suited(s.precision)
    windows = _windows(x, *s.slides, c.groups, precision)
    filters = _filters(weight.unflatten(0, (c.groups, -1)), precision)
    summed = (READ, ROW_TAP, COLUMN_TAP) if s.has_few_channels else (ROW_TAP, COLUMN_TAP, READ)
    return contract(windows, filters, summed, (*PIXELS, GROUP, WRITTEN), precision).flatten(3)


def _weight_gradient(s: Settings, x: Tensor, dy: Tensor) -> Tensor:
    c = s.convolution
    windows = _windows(x, *s.slides, c.groups, s.precision)
    dy = stored(dy, s.precision).unflatten(-1, (c.groups, -1, 1))[None, None]
    own = GROUP, WRITTEN, READ, ROW_TAP, COLUMN_TAP
    kept = own if s.has_few_channels else (ROW_TAP, COLUMN_TAP, GROUP, WRITTEN, READ)
    dw = stored(contract(windows, dy, PIXELS, kept, s.precision))
    return dw.permute([kept.index(axis) for axis in own]).flatten(0, 1)


def _folded_taps(rows: Slide, columns: Slide) -> list[int]:
    """The axes along which a convolution of the gradient would multiply zeros: between its pixels, or around them."""
    both = {ROW_TAP: rows, COLUMN_TAP: columns}
    waste = {tap: slide.inputs / slide.outputs for tap, slide in both.items() if slide.stride == 1}
    while math.prod(waste.values()) > MOST_WASTE:
        del waste[max(waste, key=waste.__getitem__)]
    return [tap for tap in both if tap not in waste]


def _backwards(slide: Slide, is_folded: bool) -> Slide:
    """The windows over the result's gradient."""
    if is_folded:
        return Slide(slide.outputs, slide.outputs, taps=1, stride=1, pad=0, gap=1)
    return slide._replace(inputs=slide.outputs, outputs=slide.inputs, pad=slide.span - 1 - slide.pad)


def _input_gradient(s: Settings, dy: Tensor, weight: Tensor) -> Tensor:
    """A convolution by the flipped filters. Along a folded axis each tap gets a result instead, to be summed after."""
    c = s.convolution
    folds = _folded_taps(*s.slides)
    taps = [tap for tap in (ROW_TAP, COLUMN_TAP) if tap not in folds]
    rows, columns = (_backwards(slide, tap in folds) for tap, slide in enumerate(s.slides))
    windows = _windows(stored(dy, s.precision), rows, columns, c.groups, s.precision)
    filters = _filters(weight.unflatten(0, (c.groups, -1)).transpose(1, 2), s.precision).flip(taps)
    dx = contract(windows, filters, (*taps, READ), (*folds, *PIXELS, GROUP, WRITTEN), s.precision).flatten(-2)
    if folds and (taps or c.filters > c.groups):  # with nothing to sum, it is cheaper to multiply than to load
        dx = stored(dx, s.precision)
    for tap in folds:
        dx = folded(dx, dx.ndim - 5 + tap, s.slides[tap])
    return stored(dx, s.precision)


def _forward(s: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = _convolved(s, x, weight)
    return stored(y if bias is None else y + bias, s.precision)


def _backward(s: Settings, dy: Tensor, _: Tensor, x: Tensor, weight: Tensor, *bias: Tensor) -> list[Tensor]:
    grads = [_input_gradient(s, dy, weight), _weight_gradient(s, x, dy)]
    return [*grads, channel_totals(stored(dy, s.precision))] if bias else grads


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    c = s.convolution
    return stock_conv(c.window, images_first(x), weight, bias, c.dilation, c.groups).permute(2, 3, 0, 1)


def _transposed_backward(s: Settings, dx: Tensor, _: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
    return [_forward(s, dx, weight), _weight_gradient(s, dx, y)]


def _transposed_stock(s: Settings, y: Tensor, weight: Tensor) -> Tensor:
    x = Tensor.zeros(s.convolution.window.input_shape, device=y.device)
    return _stock(s, pixels_first(x), weight).gradient(x, gradient=y)[0].permute(1, 2, 0, 3)


_CONVOLUTION = Operation(_forward, _backward, _stock)
_TRANSPOSED = Operation(_input_gradient, _transposed_backward, _transposed_stock)


def convolve(c: Convolution, x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    weights = [weight] if bias is None else [weight, bias]
    require_whole_rows(x, *weights)
    y = images_first(_CONVOLUTION(Settings(c, precision), pixels_first(x), *weights))
    return channels_last(max_pool(channels_first(y), 2, 2, 1, 0)) if c.pool else y


def convolve_transposed(c: Convolution, y: Tensor, weight: Tensor, *, precision: str) -> Tensor:
    """The input gradient of `c`. Unlike tinygrad's, this multiplies no zeros between the pixels."""
    require_whole_rows(y, weight)
    return images_first(_TRANSPOSED(Settings(c, precision), pixels_first(y), weight))

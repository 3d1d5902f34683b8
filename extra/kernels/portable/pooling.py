"""Max-pooling. An average pool reaches the backend as a depthwise convolution."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.portable.operation import Operation, precision_of, require_whole_rows, stored
from extra.kernels.portable.windows import Slide, folded, images_first, pixels_first, slides, windows
from extra.kernels.shapes import sizes
from extra.kernels.window import Sizes, as_images, from_images, per_axis, window


class Settings(NamedTuple):
    rows: Slide
    columns: Slide
    precision: str  # which holds the input exactly, so that a pool rounds no value


def _windows(s: Settings, x: Tensor) -> Tensor:
    return windows(stored(x, s.precision, in_order=False), s.rows, s.columns, -math.inf)


def _forward(s: Settings, x: Tensor) -> Tensor:
    return stored(_windows(s, x).max((0, 1)), s.precision)


def _backward(s: Settings, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    """Pixels that tie for a maximum share its gradient."""
    is_largest = (_windows(s, x) == y).float()
    share = stored(dy / is_largest.sum((0, 1)), s.precision)
    return [folded(folded(is_largest * share, 1, s.rows), 1, s.columns)]


def _stock(s: Settings, x: Tensor) -> Tensor:
    return windows(x, s.rows, s.columns, -math.inf).max((0, 1))


_MAX_POOL = Operation(_forward, _backward, _stock)


def max_pool(x: Tensor, taps: Sizes, stride: Sizes, dilation: Sizes, padding: Sizes) -> Tensor:
    """What `Tensor.max_pool2d` gives."""
    require_whole_rows(x)
    axes = x.ndim - 2
    w = window(sizes(x), taps, stride, dilation, padding)
    settings = Settings(*slides(w, per_axis(dilation, axes)), precision_of(x))
    return from_images(images_first(_MAX_POOL(settings, pixels_first(as_images(x, axes)))), axes)

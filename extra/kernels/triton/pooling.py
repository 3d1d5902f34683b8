"""Binds the kernels of max-pooling. A result is stored in the type that its input was stored in."""

import math
from typing import NamedTuple

from tinygrad import UOp, dtypes

from extra.graph.backends import Binding
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import launch, tiles
from extra.kernels.window import Axis


class Sizes(NamedTuple):
    images: int
    channels: int
    y: Axis
    x: Axis
    windows_down: int  # the most that hold one pixel
    windows_across: int
    block_rows: int
    block_channels: int


def bind(b: Binding) -> list[UOp]:
    w, shape = b.settings.window, b.shapes[0]
    windows = ceil_div(w.y.taps, w.y.stride), ceil_div(w.x.taps, w.x.stride)
    sizes = Sizes(w.images, w.channels, w.y, w.x, *windows, *tiles.rows_and_channels(w.channels, 1024))
    count = ceil_div(math.prod(shape[:3]), sizes.block_rows) * ceil_div(w.channels, sizes.block_channels)
    x = launch.dense(b, b.inputs[0])
    if b.settings.backward:
        inputs = {"x": x, "dy": launch.dense(b, b.inputs[1])}
        [result] = launch.run("pooling.max_pool_grad", sizes, count, {"dx": (shape, x.dtype)}, inputs)
    else:
        [result] = launch.run("pooling.max_pool", sizes, count, {"y": (shape, x.dtype)}, {"x": x})
    return [result.cast(dtypes.float32)]

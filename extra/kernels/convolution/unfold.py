"""Any convolution as a matrix product, on channels-last images: with groups or dilation, of patches, or 1x1."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import launch, sizes
from extra.kernels.products.matmul import matmul
from extra.kernels.window import Window


class Settings(NamedTuple):
    window: Window
    dilation: tuple[int, ...]
    groups: int
    backward: bool


def _gradient(s: Settings, dy: Tensor, _: Tensor) -> list[Tensor]:
    """Folding and unfolding are each other's gradients."""
    return [unfold(s._replace(backward=not s.backward), dy)]


def unfold(s: Settings, x: Tensor) -> Tensor:
    w = s.window
    shape = w.input_shape if s.backward else w.output_shape(w.y.taps * w.x.taps * w.channels)
    return launch("unfold", [shape], [x], s, gradient=_gradient)[0]


def convolve(
    w: Window, dilation: tuple[int, ...], groups: int, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    pointwise = all((axis.taps, axis.stride, axis.pad, axis.outputs) == (1, 1, 0, axis.inputs) for axis in (w.y, w.x))
    rows = x if pointwise else unfold(Settings(w, dilation, groups, False), x)
    filters = weight.reshape(sizes(weight)[:2]) if w.y.taps * w.x.taps == 1 else weight.permute(0, 2, 3, 1).flatten(1)
    if groups == 1:
        return matmul(rows, filters, bias, transpose_b=True)
    rows = rows.reshape(math.prod(sizes(rows)[:-1]), groups, -1).transpose(0, 1)
    y = matmul(rows, filters.unflatten(0, (groups, -1)), transpose_b=True).transpose(0, 1)
    y = y.reshape(w.output_shape(sizes(weight)[0]))
    return y if bias is None else y + bias


def weight_gradient(w: Window, x: Tensor, dy: Tensor) -> Tensor:
    """As OIHW, for one group and no dilation."""
    rows = unfold(Settings(w, (1, 1), 1, False), x).flatten(0, 2)
    found = matmul(dy.flatten(0, 2), rows, transpose_a=True)
    return found.reshape(-1, w.y.taps, w.x.taps, w.channels).permute(0, 3, 1, 2)

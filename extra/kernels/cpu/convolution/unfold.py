"""Any convolution as a matrix product, on channels-last images: with groups or dilation, of patches, or 1x1."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.cpu.launch import launch
from extra.kernels.matmul import product
from extra.kernels.shapes import sizes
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


def _is_pointwise(w: Window) -> bool:
    return all((axis.taps, axis.stride, axis.pad, axis.outputs) == (1, 1, 0, axis.inputs) for axis in (w.y, w.x))


def _by_groups(rows: Tensor, filters: Tensor, bias: Tensor | None, groups: int, precision: str) -> Tensor:
    """Each group of the rows' last axis, times that group's columns of `filters`."""
    if groups == 1:
        return product(rows, filters, bias, precision=precision)
    parts = rows.reshape(math.prod(sizes(rows)[:-1]), groups, -1).transpose(0, 1)
    y = product(parts, filters.unflatten(1, (groups, -1)).transpose(0, 1), precision=precision)
    y = y.transpose(0, 1).reshape(*sizes(rows)[:-1], -1)
    return y if bias is None else y + bias


def convolve(
    w: Window, dilation: tuple[int, ...], groups: int, x: Tensor, weight: Tensor, bias: Tensor | None, precision: str
) -> Tensor:
    rows = x if _is_pointwise(w) else unfold(Settings(w, dilation, groups, False), x)
    return _by_groups(rows, weight.permute(0, 2, 3, 1).flatten(1).T, bias, groups, precision)


def convolve_back(
    w: Window, dilation: tuple[int, ...], groups: int, y: Tensor, weight: Tensor, precision: str
) -> Tensor:
    """The transposed convolution, from the window's outputs to its inputs."""
    filters = weight.permute(0, 2, 3, 1).flatten(1).unflatten(0, (groups, -1)).transpose(0, 1).flatten(1)
    rows = _by_groups(y, filters, None, groups, precision)
    return rows if _is_pointwise(w) else unfold(Settings(w, dilation, groups, True), rows)


def weight_gradient(w: Window, x: Tensor, dy: Tensor) -> Tensor:
    """As OIHW, for one group and no dilation, in float32."""
    rows = unfold(Settings(w, (1, 1), 1, False), x).flatten(0, 2)
    grad = product(dy.flatten(0, 2).T, rows, precision="float32")
    return grad.reshape(-1, w.y.taps, w.x.taps, w.channels).permute(0, 3, 1, 2)

"""Cross-entropy with labels, and its gradient."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.graph.launch import launch
from extra.kernels.indices import readable
from extra.kernels.shapes import sizes


class Settings(NamedTuple):
    rows: int
    classes: int
    label_bytes: int
    ignores: bool
    ignored: int
    backward: bool
    smoothing: float


def _gradient(s: Settings, dy: Tensor, x: Tensor, labels: Tensor, _: Tensor, sums: Tensor) -> list[Tensor | None]:
    return [launch("cross_entropy", [sizes(x)], [dy, sums, x, labels], s._replace(backward=True))[0], None]


def _stock(s: Settings, x: Tensor, labels: Tensor) -> list[Tensor]:
    counted = (labels != s.ignored).float().flatten()
    return [x.sparse_categorical_crossentropy(labels, s.ignored, s.smoothing, "none"), counted]


def cross_entropy(x: Tensor, labels: Tensor, ignored: int, smoothing: float, reduction: str) -> Tensor:
    """What `Tensor.sparse_categorical_crossentropy` gives, where -1 ignores nothing. The classes are the last axis."""
    labels, rows = readable(labels), math.prod(sizes(labels))
    s = Settings(rows, sizes(x)[-1], labels.dtype.itemsize, ignored != -1, ignored, False, float(smoothing))
    shapes = [sizes(labels), (rows,), (rows, 2)]
    losses, counted, _ = launch("cross_entropy", shapes, [x, labels], s, gradient=_gradient, stock=_stock)
    if reduction == "mean":
        return losses.sum() / (counted.sum() if s.ignores else rows)
    return losses.sum() if reduction == "sum" else losses

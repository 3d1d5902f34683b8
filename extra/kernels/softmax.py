"""Softmax, its logarithm, and their gradients."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.graph.launch import launch
from extra.kernels.shapes import sizes


class Settings(NamedTuple):
    rows: int
    columns: int
    logarithmic: bool
    backward: bool = False


def _gradient(s: Settings, dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    return [launch("softmax", [sizes(x)], [softmax(x, s.logarithmic), dy], s._replace(backward=True))[0], None]


def _stock(s: Settings, x: Tensor, _: Tensor) -> Tensor:
    return x.log_softmax(-1) if s.logarithmic else x.softmax(-1)


def softmax(x: Tensor, logarithmic: bool) -> Tensor:
    """Over the last axis."""
    settings = Settings(math.prod(sizes(x)[:-1]), sizes(x)[-1], logarithmic)
    return launch("softmax", [sizes(x)], [x, x], settings, gradient=_gradient, stock=_stock)[0]

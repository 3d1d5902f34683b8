"""Softmax and its gradient."""

import math

from tinygrad import Tensor

from extra.kernels.launch import launch, sizes

Settings = tuple[int, int, bool]


def _gradient(settings: Settings, dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    return [launch("softmax", [sizes(x)], [softmax(x), dy], (*settings[:2], True))[0], None]


def _stock(_: Settings, x: Tensor, __: Tensor) -> Tensor:
    return x.softmax(-1)


def softmax(x: Tensor) -> Tensor:
    """Over the last axis."""
    *leading, columns = sizes(x)
    return launch(
        "softmax", [sizes(x)], [x, x], (math.prod(leading), columns, False), gradient=_gradient, stock=_stock
    )[0]

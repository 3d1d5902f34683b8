"""GELU and its gradient."""

import math

from tinygrad import Tensor

from extra.kernels.launch import launch, sizes


def _gradient(settings: tuple[int, bool], dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    return [launch("gelu", [sizes(x)], [x, dy], (settings[0], True))[0], None]


def gelu(x: Tensor) -> Tensor:
    return launch("gelu", [sizes(x)], [x, x], (math.prod(sizes(x)), False), gradient=_gradient)[0]

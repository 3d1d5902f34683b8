"""LayerNorm, RMSNorm and their gradients."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.graph.launch import launch
from extra.kernels.shapes import sizes


class Settings(NamedTuple):
    rows: int
    columns: int
    centres: bool
    has_weight: bool
    has_bias: bool
    eps: float
    stored: str = "float32"  # the precision of its result, which only a fusion lowers


def _gradient(s: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor) -> list[Tensor | None]:
    dx, dweight, dbias = launch("layer_norm_grad", [sizes(x), *[(s.columns,)] * 2], [x, weight, dy], s)
    return [
        dx,
        dweight.reshape(weight.shape) if s.has_weight else None,
        dbias.reshape(weight.shape) if s.has_bias else None,
    ]


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    rows = x.reshape(s.rows, s.columns)
    rows = rows - rows.mean(1, keepdim=True) if s.centres else rows
    y = (rows * (rows.square().mean(1, keepdim=True) + s.eps).rsqrt()).reshape(x.shape)
    y = y * weight if s.has_weight else y
    return y + bias if s.has_bias else y


def launched(s: Settings, *inputs: Tensor) -> Tensor:
    return launch("layer_norm", [sizes(inputs[0])], inputs, s, gradient=_gradient, stock=_stock)[0]


def layer_norm(x: Tensor, axes: int, eps: float, weight: Tensor | None, bias: Tensor | None, centres: bool) -> Tensor:
    """Over so many of the last `axes`. There is no `bias` without a `weight`."""
    rows, columns = math.prod(sizes(x)[:-axes]), math.prod(sizes(x)[-axes:])
    settings = Settings(rows, columns, centres, weight is not None, bias is not None, float(eps))
    return launched(settings, *(x if tensor is None else tensor for tensor in (x, weight, bias)))

"""LayerNorm, RMSNorm and their gradients."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.cpu.launch import launch
from extra.kernels.shapes import round_up, sizes


class Settings(NamedTuple):
    rows: int
    columns: int
    chunk: int
    centres: bool
    has_weight: bool
    has_bias: bool
    eps: float


def _gradient(s: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor) -> list[Tensor | None]:
    scratch = 2 * math.ceil(s.rows / s.chunk) * round_up(s.columns, 16)
    dx, dweight, dbias = launch("layer_norm_grad", [sizes(x), *[(s.columns,)] * 2], [x, weight, dy], s, scratch=scratch)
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


def layer_norm(x: Tensor, axes: int, eps: float, weight: Tensor | None, bias: Tensor | None, centres: bool) -> Tensor:
    """Over so many of the last `axes`. There is no `bias` without a `weight`."""
    rows, columns = math.prod(sizes(x)[:-axes]), math.prod(sizes(x)[-axes:])
    chunk = max(8, math.ceil((1 << 14) / columns))
    settings = Settings(rows, columns, chunk, centres, weight is not None, bias is not None, float(eps))
    inputs = [x if tensor is None else tensor for tensor in (x, weight, bias)]
    return launch("layer_norm", [sizes(x)], inputs, settings, gradient=_gradient, stock=_stock)[0]

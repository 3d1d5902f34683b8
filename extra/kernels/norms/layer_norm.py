"""LayerNorm and its gradients."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import launch, round_up, sizes


class Settings(NamedTuple):
    rows: int
    columns: int
    chunk: int
    affine: bool
    eps: float


def _gradient(s: Settings, dy: Tensor, x: Tensor, weight: Tensor, _: Tensor) -> list[Tensor | None]:
    scratch = 2 * math.ceil(s.rows / s.chunk) * round_up(s.columns, 16)
    dx, *others = launch("layer_norm_grad", [sizes(x), *[(s.columns,)] * 2], [x, weight, dy], s, scratch=scratch)
    return [dx, *(grad.reshape(weight.shape) if s.affine else None for grad in others)]


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = x.reshape(s.rows, s.columns).layernorm(eps=s.eps).reshape(x.shape)
    return y * weight + bias if s.affine else y


def layer_norm(x: Tensor, axes: int, eps: float, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Over so many of the last `axes`."""
    rows, columns = math.prod(sizes(x)[:-axes]), math.prod(sizes(x)[-axes:])
    affine = [] if weight is None or bias is None else [weight, bias]
    settings = Settings(rows, columns, max(8, math.ceil((1 << 14) / columns)), bool(affine), float(eps))
    return launch("layer_norm", [sizes(x)], [x, *(affine or [x, x])], settings, gradient=_gradient, stock=_stock)[0]

"""Activations of images. The result is stored once, for the next layer and for a shortcut around it."""

from typing import NamedTuple

from tinygrad import Tensor

from extra.graph import staging
from extra.graph.launch import stock_gradients
from extra.graph.reroute import Declined
from extra.kernels.kinds import RELU, SIGMOID, SILU, TANH, stock_activation
from extra.kernels.portable.operation import Operation, require_one_device, stored


class Settings(NamedTuple):
    kind: int
    precision: str


def _stock(s: Settings, x: Tensor) -> Tensor:
    return stock_activation(x, s.kind)


def _forward(s: Settings, x: Tensor) -> Tensor:
    return stored(_stock(s, x), s.precision, in_order=False)


def _backward(s: Settings, dy: Tensor, y: Tensor, x: Tensor) -> list[Tensor]:
    dy = stored(dy, s.precision, in_order=False)
    if s.kind == RELU:  # the result has the same sign, and is in memory where the input may be a sum
        return [(y > 0).where(dy, 0)]
    if s.kind == SILU:  # in half the steps of tinygrad's, since a norm's gradient takes it twice
        gate = x.sigmoid()
        return [dy * (gate + x * gate * (1 - gate))]
    return stock_gradients(_stock, s, dy, [x])


_ACTIVATION = Operation(_forward, _backward, _stock)


def activate(x: Tensor, kind: int, *, precision: str) -> Tensor:
    """Gates and last layers, which have a sigmoid or a tanh, keep all their digits."""
    require_one_device(x)
    is_image = x.ndim == 4 or (x.ndim == 3 and staging.is_permuted(x))  # a wave, and not a transformer's tokens
    if not is_image or kind in (SIGMOID, TANH):
        raise Declined
    return _ACTIVATION(Settings(kind, precision), x)

"""The activations and their gradients. Unless a norm takes one in, it becomes a step of the pointwise kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import Launch, fusion, launch, made_by, sizes
from extra.kernels.norms import norm
from extra.kernels.pointwise.kinds import RELU, stock_activation
from extra.runtime import deferred


class Settings(NamedTuple):
    kind: int
    backward: bool = False


def _stock(settings: Settings, x: Tensor) -> Tensor:
    return stock_activation(x, settings.kind)


def _gradient(settings: Settings, dy: Tensor, x: Tensor) -> list[Tensor]:
    return launch("pointwise", [sizes(x)], [x, dy], settings._replace(backward=True))


def activate(x: Tensor, kind: int) -> Tensor:
    return launch("pointwise", [sizes(x)], [x], Settings(kind), gradient=_gradient, stock=_stock)[0]


@fusion("pointwise")
def _lowered(this: Launch) -> Sequence[Tensor]:
    (x, *dy), (kind, backward) = this.inputs, this.settings
    layer = made_by(x, "normalize")
    if (view := deferred.last_view(x)) and (made_by(Tensor(x.uop.base), "normalize") or kind == RELU):
        inner, take, undo = view  # so that it meets the norm, whose channels are last
        return [take(launch("pointwise", [sizes(inner)], [inner, *map(undo, dy)], this.settings)[0])]
    if layer and not layer.settings.activation:
        return [deferred.step(("SLOPE", kind), this.inputs) if backward else norm.activated(layer, kind)]
    if backward and kind == RELU:  # the result has the same sign, and with it the input need not be kept
        x = deferred.step(("ACTIVATE", kind), [x])
    return [deferred.step(("SLOPE" if backward else "ACTIVATE", kind), [x, *dy])]

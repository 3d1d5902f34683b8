"""The activations and their gradients. Unless a layer takes one in, it becomes a step of the pointwise kernel."""

from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.graph import deferred
from extra.graph.launch import Launch, fusion, launch, made_by
from extra.kernels import norm
from extra.kernels.kinds import RELU, stock_activation
from extra.kernels.shapes import sizes


class Settings(NamedTuple):
    kind: int
    backward: bool = False


def _stock(settings: Settings, x: Tensor) -> Tensor:
    return stock_activation(x, settings.kind)


def _gradient(settings: Settings, dy: Tensor, x: Tensor) -> list[Tensor]:
    return launch("activation", [sizes(x)], [x, dy], settings._replace(backward=True))


def activate(x: Tensor, kind: int) -> Tensor:
    return launch("activation", [sizes(x)], [x], Settings(kind), gradient=_gradient, stock=_stock)[0]


def under_last_view(this: Launch) -> Sequence[Tensor] | None:
    """For a fusion: the same, taken before its input was reshaped or permuted. So it meets the layer before it."""
    x, *dy = this.inputs
    if not (view := deferred.last_view(x)):
        return None
    inner, take, undo = view
    return [take(launch("activation", [sizes(inner)], [inner, *map(undo, dy)], this.settings)[0])]


@fusion("activation")
def _lowered(this: Launch) -> Sequence[Tensor]:
    (x, *dy), (kind, backward) = this.inputs, this.settings
    layer = made_by(x, "normalize")
    if (made_by(deferred.base(x), "normalize") or kind == RELU) and (moved := under_last_view(this)):
        return moved
    if layer and not layer.settings.activation:
        return [deferred.step(("SLOPE", kind), this.inputs) if backward else norm.activated(layer, kind)]
    if backward and kind == RELU:  # the result has the same sign, and with it the input need not be kept
        x = deferred.step(("ACTIVATE", kind), [x])
    return [deferred.step(("SLOPE" if backward else "ACTIVATE", kind), [x, *dy])]

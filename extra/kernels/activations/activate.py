"""The activations and their gradients, and the sum of two arrays."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import Launch, fusion, launch, made_by, sizes, undo
from extra.runtime import deferred

NONE, GELU, EXACT_GELU, RELU, SILU, QUICK_GELU, RELU6 = range(7)  # as in activations.h


class Settings(NamedTuple):
    size: int
    kind: int
    backward: bool = False
    adds: bool = False


def stock_activation(x: Tensor, kind: int) -> Tensor:
    return (lambda: x, x.gelu, lambda: x.gelu("none"), x.relu, x.silu, x.quick_gelu, x.relu6)[kind]()


def _stock(settings: Settings, x: Tensor, _: Tensor) -> Tensor:
    return stock_activation(x, settings.kind)


def _gradient(settings: Settings, dy: Tensor, x: Tensor, _: Tensor) -> list[Tensor | None]:
    return [launch("activate", [sizes(x)], [x, dy], settings._replace(backward=True))[0], None]


def activate(x: Tensor, kind: int) -> Tensor:
    """The result lies in memory as `x` does, so channels stay last from layer to layer."""
    x = x.permute(order := deferred.memory_order(x))
    [y] = launch("activate", [sizes(x)], [x, x], Settings(math.prod(sizes(x)), kind), gradient=_gradient, stock=_stock)
    return y.permute(undo(order))


def _add(a: Tensor, b: Tensor) -> Tensor:
    """Only for the lowering, when all gradients have been taken."""
    a, b = (tensor.permute(order := deferred.memory_order(a)) for tensor in (a, b))
    return launch("activate", [sizes(a)], [a, b], Settings(math.prod(sizes(a)), NONE, adds=True))[0].permute(
        undo(order)
    )


deferred.sums.append(_add)


@fusion("activate")
def _after_a_sum(this: Launch) -> Sequence[Tensor] | None:
    """Where nothing else reads the sum, as when no gradient is taken."""
    before = made_by(this.inputs[0], "activate")
    if this.settings.backward or this.settings.adds or not before or before.readers > 1:
        return None
    if before.settings != Settings(this.settings.size, NONE, adds=True):
        return None
    return launch("activate", this.shapes, before.inputs, this.settings._replace(adds=True))

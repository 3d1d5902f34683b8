"""What the portable operations are made of: a value with a gradient of our own, and results kept in memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tinygrad import Tensor

from extra.graph import deferred, staging
from extra.graph.launch import Stock, StockGradient
from extra.graph.reroute import Declined, as_stock
from extra.kernels.precision import FLOATS, LARGEST_HALF


def stored(x: Tensor, precision: str = "float32", *, in_order: bool = True, device: Any = None) -> Tensor:
    """`x`, read from memory. Floats are rounded to that precision. Unless `in_order`, it lies as its operands did.

    Half saturates, since one infinity would turn a whole batch into NaN.
    """
    largest = LARGEST_HALF if precision == "half" else math.inf
    return staging.staged(
        x, staging.Stage(FLOATS[precision] if x.is_floating_point() else x.dtype, largest, in_order, device)
    )


def precision_of(x: Tensor) -> str:
    """One that holds its values exactly: that in which one of our operations stored them, or else float32."""
    return next(name for name, dtype in FLOATS.items() if dtype == staging.staged_type(x))


def is_sharded(*tensors: Tensor) -> bool:
    return any(isinstance(tensor.device, tuple) for tensor in tensors)


def require_one_device(*tensors: Tensor) -> None:
    """tinygrad's own operation serves shards, so there is no reason to report."""
    if is_sharded(*tensors):
        raise Declined


def require_whole_rows(batch: Tensor, *weights: Tensor) -> None:
    """Only the first axis of the batch may be sharded."""
    if is_sharded(batch) and (batch.uop.axis or any(weight.uop.axis is not None for weight in weights)):
        raise Declined


@dataclass(frozen=True)
class Operation:
    """A result and its gradients, each written for speed. Higher derivatives are those of `stock`.

    `forward` and `stock` take (settings, *inputs), and `backward` takes (settings, dy, y, *inputs). Equal expressions
    are computed once, so `backward` may work out again whatever `forward` stored.
    """

    forward: Callable[..., Tensor]
    backward: Callable[..., Sequence[Tensor | None]]
    stock: Stock

    def __call__(self, settings: Any, *inputs: Tensor) -> Tensor:
        with as_stock():
            y = self.forward(settings, *inputs)
        return deferred.with_gradient(y, inputs, _Gradient(self, settings))


@dataclass(frozen=True)
class _Gradient:
    operation: Operation
    settings: Any

    def __call__(self, dy: Tensor, given: list[Tensor]) -> list[Tensor | None]:
        y, *inputs = given
        with as_stock():
            grads = self.operation.backward(self.settings, dy, y, *inputs)

        def differentiable(number: int, grad: Tensor) -> Tensor:
            higher = StockGradient(self.operation.stock, self.settings, number)
            return deferred.with_gradient(grad, [dy, *inputs], higher)

        return [None, *(None if grad is None else differentiable(number, grad) for number, grad in enumerate(grads))]

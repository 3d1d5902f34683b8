"""Muon, in the form that the airbench recipe uses (Keller Jordan and others, 2024)."""

import math

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer

from extra.kernels import newton_schulz
from extra.kernels.operations import call

__all__ = ["Muon"]


def _norm(matrix: Tensor) -> Tensor:
    return call("norm", matrix, stock=newton_schulz.stock_norm)


def orthogonalize(matrix: Tensor, steps: int) -> Tensor:
    return call("orthogonalize", matrix, steps, stock=newton_schulz.ON_STOCK_KERNELS.take)


class Muon(Optimizer):
    """An optimizer for filters and matrices that orthogonalises the step of Nesterov momentum.

        optimizer = Muon([conv.weight], lr=0.1)

    Without a `weight_decay`, each step resets a weight's norm to the root of its number of rows, which suits filters
    before a BatchNorm. With one, even of 0, it is the speedruns' Muon for transformers: weights decay as in AdamW, and
    a tall matrix takes a longer step, by the root of its rows over its columns.
    """

    def __init__(
        self, params: list[Tensor], lr: float, momentum: float = 0.6, steps: int = 3, weight_decay: float | None = None
    ) -> None:
        super().__init__(params, lr, fused=False)
        self.momentum, self.steps, self.weight_decay = momentum, steps, weight_decay
        self.velocities = [param.zeros_like().is_param_(False) for param in self.params]

    def _step(self, params: list[Tensor], grads: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        updates = []
        for velocity, grad in zip(self.velocities, grads, strict=True):
            velocity.assign(self.momentum * velocity + grad)
            direction = (grad + self.momentum * velocity).reshape(grad.shape[0], -1)
            updates.append(self.lr * orthogonalize(direction, self.steps).reshape(grad.shape))
        return updates, self.velocities

    def _apply_update(self, t: Tensor, up: Tensor) -> Tensor:
        if self.weight_decay is None:
            return t.detach() * (math.sqrt(t.shape[0]) / _norm(t.detach())) - up
        rows = int(t.shape[0])
        return t.detach() * (1 - self.lr * self.weight_decay) - up * math.sqrt(max(1, rows * rows / int(t.numel())))

"""Muon, in the form that the airbench recipe uses (Keller Jordan and others, 2024)."""

import math

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer

from extra.kernels.launch import supported
from extra.kernels.operations import call

__all__ = ["Muon"]

_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_GRAM_STEPS = 3  # each multiplies the Gram matrix's rounding errors by 12, so after these it is made afresh


def _norm(matrix: Tensor) -> Tensor:
    norm = matrix.square().sum().sqrt()
    return norm if supported(matrix) else norm.contiguous()  # or each of a GPU's threads would sum it anew


def _product(a: Tensor, b: Tensor) -> Tensor:
    """In float32, whatever the precision of the model is."""
    return call("dot", a, b, bfloat16=False)


def _factor(gram: Tensor) -> Tensor:
    a, b, c = _COEFFICIENTS
    return (a * Tensor.eye(int(gram.shape[0])) + b * gram + c * _product(gram, gram)).contiguous()


def orthogonalize(matrix: Tensor, steps: int) -> Tensor:
    """Newton-Schulz steps, which keep a matrix's singular vectors and push its singular values towards 1.

    A step multiplies the matrix by a polynomial of its Gram matrix. For a convolution's filters that is far smaller,
    so the CPU takes the steps on it alone, and multiplies the matrix once by their product. That halves the arithmetic
    but takes more kernels, which a GPU is spared.
    """
    tall = int(matrix.shape[0]) > int(matrix.shape[1])
    x = (matrix / (_norm(matrix) + 1e-7)).contiguous()
    at_once = _GRAM_STEPS if supported(x) else 1
    for done in range(0, steps, at_once):
        gram = (_product(x.T, x) if tall else _product(x, x.T)).contiguous()  # the smaller of the two
        product = factor = _factor(gram)
        for _ in range(min(at_once, steps - done) - 1):
            gram = _product(factor, _product(gram, factor).contiguous()).contiguous()
            factor = _factor(gram)
            product = _product(factor, product).contiguous()
        x = (_product(x, product) if tall else _product(product, x)).contiguous()
    return x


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

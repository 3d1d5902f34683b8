"""Newton-Schulz steps, which keep a matrix's singular vectors and push its singular values towards 1.

They are in float32, whatever the precision of the model is.
"""

from collections.abc import Callable
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels import matmul

COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Steps(NamedTuple):
    """How a backend takes them.

    A step multiplies the matrix by a polynomial of its Gram matrix. For a convolution's filters that is far smaller,
    so several steps can be taken on it alone, and the matrix multiplied once by their product. That halves the
    arithmetic, and takes more kernels. Each step multiplies the Gram matrix's rounding errors by 12.
    """

    at_once: int
    norm: Callable[[Tensor], Tensor]
    product: Callable[[Tensor, Tensor], Tensor]
    polynomial: Callable[[Tensor], Tensor] | None = None  # where one launch gives it

    def _factor(self, gram: Tensor) -> Tensor:
        return self.polynomial(gram) if self.polynomial else polynomial(gram, self.product(gram, gram)).contiguous()

    def take(self, matrix: Tensor, steps: int) -> Tensor:
        def times(a: Tensor, b: Tensor) -> Tensor:
            return self.product(a, b).contiguous()

        is_tall = int(matrix.shape[0]) > int(matrix.shape[1])
        x = (matrix / (self.norm(matrix) + 1e-7)).contiguous()
        for done in range(0, steps, self.at_once):
            gram = times(x.T, x) if is_tall else times(x, x.T)  # the smaller of the two
            product = factor = self._factor(gram)
            for _ in range(min(self.at_once, steps - done) - 1):
                gram = times(factor, times(gram, factor))
                factor = self._factor(gram)
                product = times(factor, product)
            x = times(x, product) if is_tall else times(product, x)
        return x


def polynomial(gram: Tensor, square: Tensor) -> Tensor:
    a, b, c = COEFFICIENTS
    return a * Tensor.eye(int(gram.shape[0])) + b * gram + c * square


def norm(matrix: Tensor) -> Tensor:
    return matrix.square().sum().sqrt()


def stock_norm(matrix: Tensor) -> Tensor:
    """It is stored, or each of a GPU's threads would sum it anew."""
    return norm(matrix).contiguous()


ON_STOCK_KERNELS = Steps(1, stock_norm, lambda a, b: a @ b)
ON_OUR_KERNELS = Steps(3, norm, lambda a, b: matmul.product(a, b, precision="float32"))

"""What the references share."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from extra.kernels import kinds

Array = NDArray[Any]
Arrays = Mapping[str, Array]
AT_KINKS = 0.01  # the share of values that may fall on the other side of a comparison, by rounding


class Comparison(NamedTuple):
    pointer: str
    found: Array
    expected: Array
    outliers: float = 0  # the share that may differ
    slack: Any = 0  # what each may differ by besides, where a formula magnifies rounding


def some(size: int, count: int) -> Array:
    return np.unique(np.linspace(0, size - 1, min(size, count)).round().astype(np.int64))


def shaped(array: Array, *shape: int) -> Array:
    return array[: math.prod(shape)].reshape(shape)


def _logistic(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


ACTIVATIONS: dict[int, Callable[[Array], Array]] = {
    kinds.NONE: lambda x: x,
    kinds.GELU: lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    kinds.EXACT_GELU: lambda x: 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    kinds.RELU: lambda x: np.where(x > 0, x, 0),
    kinds.SILU: lambda x: x * _logistic(x),
    kinds.QUICK_GELU: lambda x: x * _logistic(1.702 * x),
    kinds.RELU6: lambda x: np.where(x > 0, np.minimum(x, 6), 0),
    kinds.SIGMOID: _logistic,
    kinds.TANH: np.tanh,
}


def slope(x: Array, kind: int) -> Array:
    """From the left, which is tinygrad's choice at a kink."""
    step = 1e-7 * (1 + np.abs(x))
    return (ACTIVATIONS[kind](x) - ACTIVATIONS[kind](x - step)) / step

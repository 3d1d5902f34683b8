"""What the kernels share: their constants, stores, and the activations."""

import zlib
from typing import Any

import triton
import triton.language as tl

from extra.kernels import kinds

GELU, EXACT_GELU, RELU, SILU = map(tl.constexpr, (kinds.GELU, kinds.EXACT_GELU, kinds.RELU, kinds.SILU))
QUICK_GELU, RELU6, SIGMOID, TANH = map(tl.constexpr, (kinds.QUICK_GELU, kinds.RELU6, kinds.SIGMOID, kinds.TANH))
LARGEST_HALF = tl.constexpr(65504.0)
# GELU in its tanh form is x sigmoid(LINEAR x + CUBIC x^3). Beyond SATURATED it is x or 0.
LINEAR, CUBIC, SATURATED = map(tl.constexpr, (1.5957691216, 1.5957691216 * 0.044715, 7.0))


class _Sizes:
    def __init__(self, values: dict[str, Any]) -> None:
        vars(self).update({name: tl.constexpr(value) for name, value in values.items()})

    def __repr__(self) -> str:
        """Triton puts this into the names of functions."""
        return f"sizes{zlib.crc32(repr(vars(self)).encode())}"


def sizes(**values: Any) -> tl.constexpr:
    return tl.constexpr(_Sizes(values))


@triton.jit
def load(pointers: tl.tensor, mask: tl.tensor) -> tl.tensor:
    return tl.load(pointers, mask, 0).to(tl.float32)


@triton.jit
def rounded(values: tl.tensor, pointers: tl.tensor) -> tl.tensor:
    """In the pointers' type. Half precision saturates, since one infinity would turn a whole batch into NaN."""
    if pointers.dtype.element_ty == tl.float16:
        values = tl.maximum(values, -LARGEST_HALF, tl.PropagateNan.ALL)
        values = tl.minimum(values, LARGEST_HALF, tl.PropagateNan.ALL)
    return values.to(pointers.dtype.element_ty)


@triton.jit
def store(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.store(pointers, rounded(values, pointers), mask)


@triton.jit
def elements(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, operand: tl.constexpr, batch: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Where some elements of a batch of matrices lie, and whether there are any."""
    start = matrix // (batch[1] * batch[2]) * operand.batch[0] + operand.offset
    start += matrix // batch[2] % batch[1] * operand.batch[1] + matrix % batch[2] * operand.batch[2]
    at = start + rows * operand.row_stride + columns * operand.column_stride
    return at, (rows < operand.rows) & (columns < operand.columns)


@triton.jit
def multiply_add(a: tl.tensor, b: tl.tensor, total: tl.tensor, is_exact: tl.constexpr = True) -> tl.tensor:
    """On tensor cores. Float32 operands keep their accuracy by three TF32 products, or if not exact take one."""
    return tl.dot(a, b, total, input_precision="tf32x3" if is_exact else "tf32")


@triton.jit
def _logistic(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-x))


@triton.jit
def _clamped(x: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(x, -SATURATED), SATURATED)


@triton.jit
def _gate(clamped: tl.tensor) -> tl.tensor:
    return tl.where(clamped > -SATURATED, _logistic(clamped * (clamped * clamped * CUBIC + LINEAR)), 0.0)


@triton.jit
def _normal_share(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(x * 0.70710678)


@triton.jit
def activated(x: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    if kind == GELU:
        x *= _gate(_clamped(x))
    elif kind == EXACT_GELU:
        x *= _normal_share(x)
    elif kind == SILU:
        x *= _logistic(x)
    elif kind == QUICK_GELU:
        x *= _logistic(1.702 * x)
    elif kind == SIGMOID:
        x = _logistic(x)
    elif kind == TANH:
        x = 2 * _logistic(2 * x) - 1
    elif kind == RELU:
        x = tl.where(x > 0, x, 0.0)
    elif kind == RELU6:
        x = tl.where(x > 0, tl.minimum(x, 6.0), 0.0)
    return x


@triton.jit
def _slope_of_gated(t: tl.tensor) -> tl.tensor:
    share = _logistic(t)
    return share * (1 + t * (1 - share))


@triton.jit
def _slope_of_logistic(t: tl.tensor) -> tl.tensor:
    """It is even, and the smaller share keeps its digits."""
    share = _logistic(-tl.abs(t))
    return share * (1 - share)


@triton.jit
def back_through(x: tl.tensor, dy: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    """The gradient of an activation's input, from that input and the gradient of its result."""
    if kind == GELU:
        x = _clamped(x)
        share = _gate(x)
        dy *= share + share * (1 - share) * x * (x * x * (3 * CUBIC) + LINEAR)
    elif kind == EXACT_GELU:
        x = _clamped(x)
        dy *= _normal_share(x) + 0.39894228 * x * tl.exp(-0.5 * x * x)
    elif kind == SILU:
        dy *= _slope_of_gated(x)
    elif kind == QUICK_GELU:
        dy *= _slope_of_gated(1.702 * x)
    elif kind == SIGMOID:
        dy *= _slope_of_logistic(x)
    elif kind == TANH:
        dy *= 4 * _slope_of_logistic(2 * x)
    elif kind == RELU:
        dy = tl.where(x > 0, dy, 0.0)
    elif kind == RELU6:
        dy = tl.where((x > 0) & (x <= 6), dy, 0.0)
    return dy

"""A linear layer on operands that are rounded to 16-bit integers, for a frozen model. It has no gradient."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.cpu.launch import launch
from extra.kernels.matmul import product
from extra.kernels.shapes import sizes

DEEPEST = 8192  # inputs, of which a task keeps 16 rounded rows on its stack


class Settings(NamedTuple):
    rows: int
    columns: int
    depth: int
    line: int
    has_bias: bool


def _fits(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """`weight` is (inputs, outputs), as `Tensor.linear` takes it."""
    is_plain = (
        weight.ndim == 2 and x.shape[-1:] == weight.shape[:1] and (bias is None or bias.shape == weight.shape[1:])
    )
    return is_plain and sizes(weight)[0] <= DEEPEST


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    if precision == "int16" and _fits(x, weight, bias):
        return linear_int16(x, weight, bias)
    return product(x, weight, bias, precision=precision)


def linear_int16(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    rows, (depth, columns) = math.prod(sizes(x)[:-1]), sizes(weight)
    line, room = math.ceil(depth / 32) * 16, math.ceil(columns / 16) * 16
    inputs, settings = (
        [x, weight.T, x if bias is None else bias],
        Settings(rows, columns, depth, line, bias is not None),
    )
    return launch(
        "linear_int16", [(*sizes(x)[:-1], columns)], inputs, settings, scratch=room * (line + 1) + rows * line
    )[0]

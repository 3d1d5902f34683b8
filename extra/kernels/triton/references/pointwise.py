"""The reference of a formula."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from extra.kernels.triton import formula
from extra.kernels.triton.references.common import ACTIVATIONS, AT_KINKS, Array, Arrays, Comparison, slope, some

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MAX": lambda a, b: np.where(a < b, b, a),
    "CMPLT": np.less,
    "CMPNE": np.not_equal,
    "WHERE": np.where,
    "RECIPROCAL": np.reciprocal,
    "SQRT": np.sqrt,
    "ACTIVATE": lambda x, kind: ACTIVATIONS[kind](x),
    "SLOPE": lambda x, dy, kind: dy * slope(x, kind),
}


def _offsets(flat: Array, sizes: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    positions = np.unravel_index(flat, sizes) if sizes else ()
    return sum((position * stride for position, stride in zip(positions, strides, strict=True)), 0 * flat)


def _evaluated(f: formula.Formula, given: Arrays, results: Array, noise: float) -> list[Array]:
    """Each step's values, with a row for each result and a column for each term. `noise` stands for rounding."""
    rng, terms, values = np.random.default_rng(0), np.arange(math.prod(f.summed)), list[Array]()
    for step in f.steps:
        if isinstance(step, formula.Array):
            at = _offsets(results, f.kept, step.kept)[:, None] + _offsets(terms, f.summed, step.summed)
            value = given[step.pointer][step.offset + at]
        elif isinstance(step, float):
            value = np.full((len(results), len(terms)), np.float32(step))
        else:
            name, *kind = [step[0]] if isinstance(step[0], str) else step[0]
            value = _ARITHMETIC[name](*(values[number] for number in step[1:]), *kind)
            value = value * (1 + noise * rng.choice([-1, 1], value.shape))
            value = value + noise * rng.choice([-1, 1], value.shape) * bool(kind)  # far out, they keep fewer digits
        values.append(np.asarray(value, np.float64))
    return values


def pointwise(f: formula.Formula, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    results = some(math.prod(f.kept), max(2, 4096 // math.prod(f.summed)))
    exact, noisy = (_evaluated(f, given, results, noise) for noise in (0, 1e-6))
    for number, array in f.outputs:
        slack = 20 * np.abs(noisy[number] - exact[number]).sum(1) + 1e-6 * np.abs(exact[number]).sum(1)
        written = found[array.pointer][array.offset + _offsets(results, f.kept, array.kept)]
        yield Comparison(array.pointer, written, exact[number].sum(1), AT_KINKS, slack)

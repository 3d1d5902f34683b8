"""What each kernel should give, in numpy and float64, for a sample of its results that has the first and the last.

Each takes a kernel's sizes, its arrays as they were `given`, and the same as they were `found` afterwards.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from extra.kernels import kinds
from extra.kernels.triton import formula

Array = NDArray[Any]
Arrays = Mapping[str, Array]
AT_KINKS = 0.01  # the share of values that may fall on the other side of a comparison, by rounding


class Comparison(NamedTuple):
    pointer: str
    found: Array
    expected: Array
    outliers: float = 0  # the share that may differ
    slack: Any = 0  # what each may differ by besides, where a formula magnifies rounding


def bounds(pointer: str, s: Any) -> tuple[int, int] | None:
    """Of the random numbers for an input that cannot take just any."""
    if isinstance(s, formula.Formula):
        return (1, 4) if any(type(step) is tuple and step[0] == "SQRT" for step in s.steps) else None
    if pointer == "labels":
        return 0, min(s.classes, 256)
    if pointer == "numbers":
        return -2, min(s.set_images, 9)
    return {"routes": (0, 4), "variance": (1, 2), "sums": (1, 2)}.get(pointer)


def _some(size: int, count: int) -> Array:
    return np.unique(np.linspace(0, size - 1, min(size, count)).round().astype(np.int64))


def _shaped(array: Array, *shape: int) -> Array:
    return array[: math.prod(shape)].reshape(shape)


def _logistic(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


_ACTIVATIONS: dict[int, Callable[[Array], Array]] = {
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


def _slope(x: Array, kind: int) -> Array:
    """From the left, which is tinygrad's choice at a kink."""
    step = 1e-7 * (1 + np.abs(x))
    return (_ACTIVATIONS[kind](x) - _ACTIVATIONS[kind](x - step)) / step


# Convolutions


def _images(given: Arrays, pointer: str, shape: tuple[int, ...], images: Any, channels: Any) -> Array:
    """Some channels of some images. A pool's gradient is spread out by its routes."""
    count, height, width, depth = shape
    if "routes" not in given or pointer != ("dy" if "dy" in given else "x"):
        return _shaped(given[pointer], *shape)[images][..., channels].astype(np.float64)
    small, routes = (
        _shaped(given[name], count, height // 2, width // 2, depth)[images][..., channels]
        for name in (pointer, "routes")
    )
    whole = np.zeros((len(small), height, width, small.shape[-1]))
    for corner in range(4):
        whole[:, corner // 2 :: 2, corner % 2 :: 2] = np.where(routes == corner, small, 0)
    return whole


def _met(x: Array, axis: int, side: Any, tap: int, fill: float = 0) -> Array:
    """What a tap meets along one axis, for each output."""
    at = np.arange(side.outputs) * side.stride + tap * getattr(side, "dilation", 1) - side.pad
    at, rest = np.divmod(at, getattr(side, "spread", 1))
    inside = (rest == 0) & (at >= 0) & (at < side.inputs)
    return np.where(inside.reshape(-1, *[1] * (3 - axis)), x.take(at.clip(0, side.inputs - 1), axis), fill)


def _taps(x: Array, s: Any, fill: float = 0) -> Iterator[Array]:
    for row, column in itertools.product(range(s.y.taps), range(s.x.taps)):
        yield _met(_met(x, 1, s.y, row, fill), 2, s.x, column, fill)


def _tile_moments(values: Array, sums: Array, tile_rows: int) -> Iterator[Comparison]:
    tiles = _some(math.ceil(len(values) / tile_rows), 8)
    parts = [values[tile * tile_rows :][:tile_rows].astype(np.float64) for tile in tiles]
    found = sums.reshape(-1, 2, values.shape[1])[tiles]
    yield Comparison("sums", found[:, 0], np.stack([part.mean(0) for part in parts]), slack=1e-5)
    yield Comparison("sums", found[:, 1], np.stack([part.var(0) * len(part) for part in parts]), slack=1e-5)


def convolve(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images = _some(s.images, 4)
    x = _images(given, "x", (s.images, s.y.inputs, s.x.inputs, s.channels), images, slice(None))
    weight = _shaped(given["weight"], s.filters, s.y.taps * s.x.taps, s.channels).astype(np.float64)
    y: Any = sum(met @ weight[:, tap].T for tap, met in enumerate(_taps(x, s)))
    y = y + given["bias"][: s.filters] if "bias" in given else y
    if s.pool:
        corners = np.stack([y[:, corner // 2 :: 2, corner % 2 :: 2] for corner in range(4)])
        y = corners.max(0)
    shape = s.images, *y.shape[1:]
    if "y" in found:
        yield Comparison("y", found["y"].reshape(shape)[images], y)
    if "after" in found:
        yield Comparison(
            "after", found["after"].reshape(shape)[images], _ACTIVATIONS[s.activation](y), slack=0.01 * abs(y)
        )
    if "chosen" in found:
        chosen = found["chosen"].reshape(shape)[images]
        yield Comparison("y", np.select([chosen == corner for corner in range(4)], list(corners), np.nan), y)
    if "sums" in found:
        yield from _tile_moments(found["y"].reshape(-1, s.filters), found["sums"], s.block_m // (4 if s.pool else 1))


def weight_gradient(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    """For the first range and the last, from the images that they touch."""
    parts, pixels = found["parts"].reshape(-1, s.filters, s.y.taps * s.x.taps, s.channels), s.y.outputs * s.x.outputs
    filters, channels = _some(s.filters, 24), _some(s.channels, 24)
    for part in _some(len(parts), 2):
        first, skipped = divmod(part * s.span, pixels)
        images, rows = slice(first, first + s.span // pixels + 2), slice(skipped, skipped + s.span)
        x = _images(given, "x", (s.images, s.y.inputs, s.x.inputs, s.channels), images, channels)
        dy = _images(given, "dy", (s.images, s.y.outputs, s.x.outputs, s.filters), images, filters)
        sums = [dy.reshape(-1, len(filters))[rows].T @ met.reshape(-1, len(channels))[rows] for met in _taps(x, s)]
        yield Comparison("parts", parts[part, filters][..., channels], np.stack(sums, 1))


def _pooled(s: Any, given: Arrays) -> tuple[Array, Array, Array]:
    """Some images' numbers, those images, and their windows' pixels along a first axis."""
    images = _some(s.images, 3)
    x = _shaped(given["x"], s.images, s.y.inputs, s.x.inputs, s.channels)[images].astype(np.float64)
    return images, x, np.stack(list(_taps(x, s, -np.inf)))


def max_pool(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images, _, windows = _pooled(s, given)
    yield Comparison("y", found["y"].reshape(-1, *windows.shape[2:])[images], windows.max(0))


def max_pool_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    images, x, windows = _pooled(s, given)
    is_best = windows == windows.max(0)
    shares = is_best / is_best.sum(0) * _shaped(given["dy"], s.images, *windows.shape[2:])[images]
    places = np.stack(list(_taps(np.arange(x.size).reshape(x.shape), s)))
    dx = np.bincount(places.ravel(), shares.ravel(), x.size).reshape(x.shape)
    yield Comparison("dx", found["dx"].reshape(-1, *x.shape[1:])[images], dx)


def images(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    whole = _shaped(given["x"], s.set_images, s.channels, s.set_height, s.set_width)
    for image in _some(s.images, 32):
        numbers = given["numbers"][image :: s.images] if "numbers" in given else np.zeros(0, int)
        source = image if s.pick is None else numbers[s.pick]
        x = whole[source] if source >= -len(whole) else 0 * whole[0]
        x = x[..., ::-1] if s.flip is not None and numbers[s.flip] else x
        if s.shift is not None:
            margin = 16 + max(s.height, s.width)
            top, left = margin + numbers[s.shift : s.shift + 2]
            x = np.pad(x, ((0, 0), (margin, margin), (margin, margin)), "reflect")
            x = x[:, top : top + s.height, left : left + s.width]
        if s.padded is not None:
            x = np.pad((x.transpose(1, 2, 0) - np.array(s.offset)) * s.scale, ((0, 0), (0, 0), (0, s.padded - len(x))))
        yield Comparison("y", found["y"].reshape(s.images, *x.shape)[image], x.astype(np.float64))


# Matrix multiplications


def _matrix(array: Array, operand: Any, index: tuple[Any, ...], rows: Array, columns: Array) -> Array:
    start = operand.offset + np.dot(index, operand.batch)
    at = start + rows[:, None] * operand.row_stride + columns * operand.column_stride
    inside = (rows[:, None] < operand.rows) & (columns < operand.columns)
    return np.where(inside, array[np.where(inside, at, 0)], 0).astype(np.float64)


def matmul(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    parts = found["c"].reshape(-1, math.prod(s.batch), s.rows, s.columns)
    rows, columns, depth = _some(s.rows, 70), _some(s.columns, 70), np.arange(len(parts) * s.span)
    for matrix in _some(parts.shape[1], 3):
        index = np.unravel_index(matrix, s.batch)
        c = _matrix(given["a"], s.a, index, rows, depth) @ _matrix(given["b"], s.b, index, depth, columns)
        c = s.scale * c + s.diagonal * (rows[:, None] == columns)
        c = c + given["bias"][columns] if "bias" in given else c
        c = c + s.addend_scale * _matrix(given["addend"], s.addend, index, rows, columns) if "addend" in given else c
        yield Comparison(
            "c", parts[:, matrix, rows][..., columns].sum(0, np.float64), c, slack=1e-6 * len(depth) ** 0.5
        )


# BatchNorm


def tile_moments(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    return _tile_moments(_shaped(given["x"], s.rows, s.channels), found["sums"], s.tile_rows)


def moments(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    counts = np.diff([*range(0, s.rows, s.tile_rows), s.rows])[:, None]
    means, squares = _shaped(given["sums"], len(counts), 2, s.channels).astype(np.float64).transpose(1, 0, 2)
    mean = (counts * means).sum(0) / s.rows
    yield Comparison("mean", found["mean"], mean)
    yield Comparison("variance", found["variance"], (squares + counts * (means - mean) ** 2).sum(0) / s.rows)


class _Norm:
    """The values inside a norm, for some rows."""

    def __init__(self, s: Any, given: Arrays, rows: Any) -> None:
        mean, variance, weight, bias = (
            given[name][: s.channels].astype(np.float64) for name in ("mean", "variance", "weight", "bias")
        )
        self.scale = weight / np.sqrt(variance + s.eps)
        self.standard = (_shaped(given["x"], s.rows, s.channels)[rows] - mean) / np.sqrt(variance + s.eps)
        self.scaled = self.standard * weight + bias
        if "dy" in given:
            self.slope = _shaped(given["dy"], s.rows, s.channels)[rows] * _slope(self.scaled, s.activation)


def normalize(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows = _some(s.rows, 300)
    y = _ACTIVATIONS[s.activation](_Norm(s, given, rows).scaled)
    yield Comparison("y", found["y"].reshape(s.rows, -1)[rows], y)


def normalize_sums(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    sums = found["sums"].reshape(-1, 2, s.channels)
    for part in _some(len(sums), 2):
        norm = _Norm(s, given, slice(part * s.tile_rows, (part + 1) * s.tile_rows))
        expected = np.stack([(norm.slope * norm.standard).sum(0), norm.slope.sum(0)])
        near_kink = (np.abs(norm.scaled) < 1e-5) | (np.abs(norm.scaled - 6) < 1e-5)
        yield Comparison("sums", sums[part], expected, slack=np.where(near_kink.any(0), np.inf, 1e-5))


def normalize_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows = _some(s.rows, 300)
    norm = _Norm(s, given, rows)
    own = (given["dbias"] + norm.standard * given["dweight"]) / s.rows if "dweight" in given else 0
    yield Comparison("dx", found["dx"].reshape(s.rows, -1)[rows], (norm.slope - own) * norm.scale, AT_KINKS)


# Cross-entropy


def _targets(s: Any, given: Arrays) -> tuple[Array, Array, Array, Array]:
    """Some rows' numbers, their logits, each class's share of their loss, and whether they count."""
    rows = _some(s.rows, 100)
    labels = given["labels"][rows, None].astype(np.int64)
    counts = (labels != s.ignored) | (not s.ignores)
    shares = (1 - s.smoothing) * (labels == np.arange(s.classes)) + s.smoothing / s.classes
    return rows, _shaped(given["x"], s.rows, s.classes)[rows].astype(np.float64), shares * counts, counts[:, 0]


def cross_entropy(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows, x, shares, counts = _targets(s, given)
    top, total = x.max(1), np.log(np.exp(x).sum(1))
    yield Comparison("losses", found["losses"][rows], (shares * (total[:, None] - x)).sum(1), slack=1e-5)
    yield Comparison("counted", found["counted"][rows], counts.astype(np.float64))
    yield Comparison("sums", found["sums"].reshape(-1, 2)[rows], np.stack([top, total - top], 1))


def cross_entropy_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows, x, shares, _ = _targets(s, given)
    odds = np.exp(x - _shaped(given["sums"], s.rows, 2)[rows].sum(1, np.float64)[:, None])
    dx = given["dy"][rows, None] * (odds * shares.sum(1, keepdims=True) - shares)
    yield Comparison("dx", found["dx"].reshape(s.rows, -1)[rows], dx)


# Formulas

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "MUL": np.multiply,
    "MAX": lambda a, b: np.where(a < b, b, a),
    "CMPLT": np.less,
    "CMPNE": np.not_equal,
    "WHERE": np.where,
    "RECIPROCAL": np.reciprocal,
    "SQRT": np.sqrt,
    "ACTIVATE": lambda x, kind: _ACTIVATIONS[kind](x),
    "SLOPE": lambda x, dy, kind: dy * _slope(x, kind),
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
    results = _some(math.prod(f.kept), max(2, 4096 // math.prod(f.summed)))
    exact, noisy = (_evaluated(f, given, results, noise) for noise in (0, 1e-6))
    for number, array in f.outputs:
        slack = 20 * np.abs(noisy[number] - exact[number]).sum(1) + 1e-6 * np.abs(exact[number]).sum(1)
        written = found[array.pointer][array.offset + _offsets(results, f.kept, array.kept)]
        yield Comparison(array.pointer, written, exact[number].sum(1), AT_KINKS, slack)


KERNELS: dict[str, Callable[[Any, Arrays, Arrays], Iterator[Comparison]]] = {
    "convolution.convolve": convolve,
    "convolution.weight_gradient": weight_gradient,
    "pooling.max_pool": max_pool,
    "pooling.max_pool_grad": max_pool_grad,
    "images.images": images,
    "matmul.matmul": matmul,
    "norm.tile_moments": tile_moments,
    "norm.moments": moments,
    "norm.normalize": normalize,
    "norm.normalize_sums": normalize_sums,
    "norm.normalize_grad": normalize_grad,
    "loss.cross_entropy": cross_entropy,
    "loss.cross_entropy_grad": cross_entropy_grad,
    "pointwise": pointwise,
}

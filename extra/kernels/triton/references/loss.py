"""The references of softmax and cross-entropy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.kernels.triton.references.common import Array, Arrays, Comparison, shaped, some


def _some_rows(s: Any, array: Array) -> Array:
    return shaped(array, s.rows, s.classes)[some(s.rows, 100)].astype(np.float64)


def softmax(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    odds = np.exp(_some_rows(s, given["x"]))
    y = odds / odds.sum(1, keepdims=True)
    yield Comparison("y", _some_rows(s, found["y"]), np.log(y) if s.logarithmic else y, slack=1e-6)


def softmax_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    y, dy = _some_rows(s, given["y"]), _some_rows(s, given["dy"])
    dx = dy - np.exp(y) * dy.sum(1, keepdims=True) if s.logarithmic else y * (dy - (y * dy).sum(1, keepdims=True))
    yield Comparison("dx", _some_rows(s, found["dx"]), dx, slack=1e-6)


def _targets(s: Any, given: Arrays) -> tuple[Array, Array, Array, Array]:
    """Some rows' numbers, their logits, each class's share of their loss, and whether they count."""
    rows = some(s.rows, 100)
    labels = given["labels"][rows, None].astype(np.int64)
    counts = (labels != s.ignored) | (not s.ignores)
    shares = (1 - s.smoothing) * (labels == np.arange(s.classes)) + s.smoothing / s.classes
    return rows, _some_rows(s, given["x"]), shares * counts, counts[:, 0]


def cross_entropy(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows, x, shares, counts = _targets(s, given)
    top, total = x.max(1), np.log(np.exp(x).sum(1))
    yield Comparison("losses", found["losses"][rows], (shares * (total[:, None] - x)).sum(1), slack=1e-5)
    yield Comparison("counted", found["counted"][rows], counts.astype(np.float64))
    yield Comparison("sums", found["sums"].reshape(-1, 2)[rows], np.stack([top, total - top], 1))


def cross_entropy_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows, x, shares, _ = _targets(s, given)
    odds = np.exp(x - shaped(given["sums"], s.rows, 2)[rows].sum(1, np.float64)[:, None])
    dx = given["dy"][rows, None] * (odds * shares.sum(1, keepdims=True) - shares)
    yield Comparison("dx", found["dx"].reshape(s.rows, -1)[rows], dx)

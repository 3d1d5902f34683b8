"""The references of the matrix multiplication and of attention."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.kernels.triton.references.common import ACTIVATIONS, Array, Arrays, Comparison, shaped, slope, some


def _matrix(array: Array, operand: Any, index: tuple[Any, ...], rows: Array, columns: Array) -> Array:
    start = operand.offset + np.dot(index, operand.batch)
    at = start + rows[:, None] * operand.row_stride + columns * operand.column_stride
    inside = (rows[:, None] < operand.rows) & (columns < operand.columns)
    return np.where(inside, array[np.where(inside, at, 0)], 0).astype(np.float64)


def matmul(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    shape = -1, math.prod(s.batch), s.rows, s.columns
    rows, columns, depth = some(s.rows, 70), some(s.columns, 70), np.arange(max(s.a.columns, s.b.rows))
    for matrix in some(shape[1], 3):
        index = np.unravel_index(matrix, s.batch)
        c = _matrix(given["a"], s.a, index, rows, depth) @ _matrix(given["b"], s.b, index, depth, columns)
        c = s.scale * c + s.diagonal * (rows[:, None] == columns)
        c = c + given["bias"][columns] if "bias" in given else c
        c = c + s.addend_scale * _matrix(given["addend"], s.addend, index, rows, columns) if "addend" in given else c
        if "before" in given:
            c = c * slope(
                shaped(given["before"], *shape[1:])[matrix, rows][:, columns].astype(np.float64), s.activation
            )
        for name in {"c", "after"} & found.keys():
            total = found[name].reshape(shape)[:, matrix, rows][..., columns].sum(0, np.float64)
            slack = 1e-6 * len(depth) ** 0.5
            if name == "c":
                yield Comparison(name, total, c, slack=slack)
            else:
                yield Comparison(name, total, ACTIVATIONS[s.activation](c), slack=0.01 * abs(c) + 1e-4 * abs(c).max())


def _threefry(low: Array, high: Array, key: Array) -> tuple[Array, Array]:
    keys = np.array([key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA], np.uint32)
    low, high = low + keys[0], high + keys[1]
    for turn in range(1, 6):
        for by in (13, 15, 26, 6) if turn % 2 else (17, 29, 16, 24):
            low = low + high
            high = low ^ (high << by | high >> 32 - by)
        low, high = low + keys[turn % 3], high + keys[(turn + 1) % 3] + np.uint32(turn)
    return low, high


def _uniform(given: Arrays, numbers: Array, count: int) -> Array:
    start = given["counter"][:2].view(np.uint64) - np.uint64(count)
    low, high = start.view(np.uint32)[:, None]
    key = np.concatenate(_threefry(low, high, given["seed"]))
    half = (count + 1) // 2
    pair = (numbers % half).astype(np.uint32)
    early, late = _threefry(pair, pair + np.uint32(half), key)
    return (np.where(numbers < half, early, late) >> 9) / 2**23


class _Head:
    """One matrix of a batch, for some of its queries and keys."""

    def __init__(self, s: Any, given: Arrays, matrix: int, queries: Array, keys: Array) -> None:
        self._s, self._given, self._index = s, given, np.unravel_index(matrix, s.batch)
        self._matrix, self._queries = matrix, queries
        self.q, self.k = self.rows("q", queries, s.block_depth), self.rows("k", keys, s.block_depth)
        self.v = self.rows("v", keys, s.block_width)
        scores = self.q @ self.k.T * s.scale
        scores += _matrix(given["mask"], s.mask, self._index, queries, keys) if "mask" in given else 0
        self.scores = np.where(keys <= queries[:, None], scores, -np.inf) if s.causal else scores
        self.kept: Any = 1
        if s.dropout:
            numbers = (matrix * s.queries + queries[:, None]) * s.keys + keys
            drawn = _uniform(given, numbers, math.prod(s.batch) * s.queries * s.keys)
            self.kept = (drawn >= np.float32(s.dropout)) / (1 - s.dropout)

    def rows(self, name: str, rows: Array, length: int) -> Array:
        return _matrix(self._given[name], getattr(self._s, name), self._index, rows, np.arange(length))

    def compared(self, name: str, rows: Array, found: Arrays, expected: Array) -> Comparison:
        """A result has none of the operands' padding."""
        operand = getattr(self._s, name)
        written = _matrix(found[name], operand, self._index, rows, np.arange(operand.columns))
        return Comparison(name, written, expected[:, : operand.columns], slack=1e-5)

    def of_queries(self, array: Array, count: int) -> Array:
        """Each one's `count` numbers."""
        return array.reshape(-1, count, self._s.queries)[self._matrix][:, self._queries].T.astype(np.float64)

    def backward(self, means: Array) -> tuple[Array, Array]:
        """The weights after dropout, and the gradients of the products that the scores are made from."""
        weights = np.exp(self.scores - self.of_queries(self._given["sums"], 2).sum(1, keepdims=True))
        dweights = self.rows("dy", self._queries, self._s.block_width) @ self.v.T * self.kept
        return weights * self.kept, weights * (dweights - means) * self._s.scale


def _heads(s: Any, given: Arrays, queries: Array, keys: Array) -> Iterator[_Head]:
    return (_Head(s, given, matrix, queries, keys) for matrix in some(math.prod(s.batch), 3))


def attention(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    queries = some(s.queries, 40)
    for head in _heads(s, given, queries, np.arange(s.keys)):
        top = head.scores.max(1, keepdims=True)
        odds = np.exp(head.scores - top)
        total = odds.sum(1, keepdims=True)
        yield head.compared("y", queries, found, odds / total * head.kept @ head.v)
        if "sums" in found:
            yield Comparison("sums", head.of_queries(found["sums"], 2), np.hstack([top, np.log(total)]), slack=1e-5)


def query_gradient(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    queries = some(s.queries, 40)
    for head in _heads(s, given, queries, np.arange(s.keys)):
        means = (head.rows("dy", queries, s.block_width) * head.rows("y", queries, s.block_width)).sum(1, keepdims=True)
        yield Comparison("means", head.of_queries(found["means"], 1), means, slack=1e-5)
        yield head.compared("dq", queries, found, head.backward(means)[1] @ head.k)


def key_gradient(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    queries, keys = np.arange(s.queries), some(s.keys, 40)
    for head in _heads(s, given, queries, keys):
        weights, slopes = head.backward(head.of_queries(given["means"], 1))
        dy = head.rows("dy", queries, s.block_width)
        yield head.compared("dk", keys, found, slopes.T @ head.q)
        yield head.compared("dv", keys, found, weights.T @ dy)

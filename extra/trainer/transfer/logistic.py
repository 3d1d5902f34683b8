"""Logistic regression on features, with its penalty chosen on images that it was not fitted to."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.data.order import shuffled_rows
from extra.trainer.calibration import cross_entropy, fit_temperature

PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # on the squared weights, against the summed loss
FOLDS = 5
_MOST_STEPS, _TOLERANCE = 200, 1e-5


class Head(NamedTuple):
    weight: Array  # (classes, width)
    bias: Array
    trace: list[tuple[float, float]]  # the loss and the accuracy after each step

    def logits(self, features: Array) -> Array:
        found: Array = features @ self.weight.T + self.bias
        return found


def _minimize(objective: Callable[[Array], tuple[float, Array]], at: Array, stepped: Callable[[], None]) -> Array:
    """L-BFGS with a backtracking line search (Nocedal and Wright, algorithm 7.4)."""
    (value, slope), pairs = objective(at), deque[tuple[Array, Array, float]](maxlen=8)
    for _ in range(_MOST_STEPS):
        direction, shares = -slope, []
        for move, change, product in reversed(pairs):
            shares.append(np.vdot(move, direction) / product)
            direction = direction - shares[-1] * change
        if pairs:
            direction *= pairs[-1][2] / np.vdot(pairs[-1][1], pairs[-1][1])
        for (move, change, product), share in zip(pairs, reversed(shares), strict=True):
            direction += (share - np.vdot(change, direction) / product) * move
        for _ in range(20):
            new_value, new_slope = objective(at + direction)
            if new_value <= value + 1e-4 * np.vdot(slope, direction):
                break
            direction /= 2
        if (product := float(np.vdot(direction, new_slope - slope))) > 0:
            pairs.append((direction, new_slope - slope, product))
        gain, at, value, slope = value - new_value, at + direction, new_value, new_slope
        stepped()
        if gain < _TOLERANCE * value:
            break
    return at


class Problem:
    """The features are centred, given a mean square of 10 in each row, and turned to their principal axes."""

    def __init__(self, features: Array, labels: Array, classes: int, balance: bool = False) -> None:
        self._mean, self._labels = features.mean(0), labels
        centred = features - self._mean
        spread, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        kept, scale = spread > 1e-9 * spread.max(), np.sqrt(10 * len(labels) / (spread.sum() or 1))
        self._axes = (axes[:, kept] * scale).astype(np.float32)
        self._x = np.c_[centred @ self._axes, np.ones(len(labels), np.float32)]
        self._spread = np.r_[spread[kept] * scale**2, len(labels)]
        counts = np.bincount(labels, minlength=classes)
        shares = len(labels) / np.count_nonzero(counts) / counts[labels] if balance else np.ones(len(labels))
        self._shares, self._solution = shares.astype(np.float32), np.zeros((self._x.shape[1], classes), np.float32)

    def solve(self, penalty: float) -> Head:
        """Starts from the last solution, so a path of falling penalties costs little more than one."""
        rows, trace, latest = np.arange(len(self._labels)), list[tuple[float, float]](), [(0.0, 0.0)]
        penalties = np.r_[np.full(len(self._spread) - 1, penalty), 0.01].astype(np.float32)[:, None]
        unit = (1 / np.sqrt(0.1 * self._spread[:, None] / self._solution.shape[1] + penalties)).astype(np.float32)

        def objective(scaled: Array) -> tuple[float, Array]:
            logits = self._x @ (weights := scaled * unit)
            logits -= logits.max(1, keepdims=True)
            own, odds = logits[rows, self._labels], np.exp(np.maximum(logits, -40, out=logits), out=logits)
            losses = np.log(totals := odds.sum(1), dtype=np.float64) - own
            latest[0] = float(losses.mean()), float(np.mean(own == 0))
            odds *= (self._shares / totals)[:, None]
            odds[rows, self._labels] -= self._shares
            value = losses @ self._shares + np.sum(penalties * weights**2, dtype=np.float64) / 2
            return float(value), (self._x.T @ odds + penalties * weights) * unit

        self._solution = _minimize(objective, self._solution / unit, lambda: trace.append(latest[0])) * unit
        weight = (self._axes @ self._solution[:-1]).T
        return Head(weight, self._solution[-1] - weight @ self._mean, trace)


def folds_of(labels: Array, seed: int) -> Array:
    """Each row's fold, with every class spread evenly. The only image of a class is in none, and gets -1."""
    order = shuffled_rows(len(labels), seed, -3, 0, len(labels))
    folds = np.empty(len(labels), np.int64)
    folds[order[np.argsort(labels[order], kind="stable")]] = np.arange(len(labels)) % FOLDS
    return np.where(np.bincount(labels)[labels] > 1, folds, -1)


def out_of_fold(
    features: Array, labels: Array, classes: int, folds: Array, *, balance: bool = False, trusted: Array | bool = True
) -> Iterator[Array]:
    """For each of `PENALTIES`, every row's logits from a head that never saw it. Only `trusted` rows are fitted to."""
    present = np.unique(folds[folds >= 0])
    problems = [
        Problem(features[rows], labels[rows], classes, balance) for rows in ((folds != f) & trusted for f in present)
    ]
    for penalty in PENALTIES:
        logits = np.zeros((len(labels), classes), np.float32)
        for fold, problem in zip(present, problems, strict=True):
            logits[folds == fold] = problem.solve(penalty).logits(features[folds == fold])
        yield logits


class Choice(NamedTuple):
    loss: float
    penalty: float
    temperature: float
    logits: Array


def choose(path: Iterator[Array], labels: Array, judged: Array | slice) -> Choice:
    """The penalty whose held-out logits have the lowest loss in the `judged` rows, each at its best temperature."""
    best, worse = None, 0
    for penalty, logits in zip(PENALTIES, path, strict=True):
        temperature = fit_temperature(logits[judged], labels[judged])
        found = Choice(
            float(cross_entropy(logits[judged] / temperature, labels[judged]).mean()), penalty, temperature, logits
        )
        best, worse = (found, 0) if best is None or found.loss < best.loss else (best, worse + 1)
        if worse == 2:
            break
    assert best is not None
    return best

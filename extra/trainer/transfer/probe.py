"""The linear probe: a layer on frozen features, whose penalty is chosen on rows that it did not see."""

import copy
import math
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.transfer.objectives import objective_for

MOST_STEPS = 200
_TOLERANCE = 1e-5


class Head(NamedTuple):
    weight: Array  # (outputs, width)
    bias: Array

    def outputs(self, features: Array) -> Array:
        outputs: Array = features @ self.weight.T + self.bias
        return outputs


def _minimize(objective: Callable[[Array], tuple[float, Array]], at: Array, stepped: Callable[[Array], None]) -> Array:
    """L-BFGS with a backtracking line search (Nocedal and Wright, algorithm 7.4)."""
    value, slope = objective(at)
    pairs = deque[tuple[Array, Array, float]](maxlen=8)
    for _ in range(MOST_STEPS):
        direction = -slope
        shares = []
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
        gain = value - new_value
        at = at + direction
        value, slope = new_value, new_slope
        stepped(at)
        if gain < _TOLERANCE * value:
            break
    return at


class Probe:
    """The features are centred, given a mean square of 10 in each row, and turned to their principal axes.

    The penalty pulls the head towards `start`, or else towards zero.
    """

    def __init__(
        self, task: Labelled, features: Array, y: Array, balance: bool = False, start: Head | None = None
    ) -> None:
        self._task = task
        self._objective = objective_for(task)
        self._mean = features.mean(0)
        self._y = task.for_device(y)
        self._start = start
        self._offsets = start.outputs(features) if start else np.float32(0)
        centred = features - self._mean
        spread, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        kept = spread > 1e-9 * spread.max()
        scale = np.sqrt(10 * len(y) / (spread.sum() or 1))
        self._axes = (axes[:, kept] * scale).astype(np.float32)
        self._x = np.c_[centred @ self._axes, np.ones(len(y), np.float32)]
        self._spread = np.r_[spread[kept] * scale**2, len(y)]
        strata = task.strata(y)
        counts = np.bincount(strata)
        shares = len(y) / np.count_nonzero(counts) / counts[strata] if balance else np.ones(len(y))
        self._shares = shares.astype(np.float32)
        self._solution = np.zeros((self._x.shape[1], len(task.names)), np.float32)

    def _head(self, solution: Array) -> Head:
        weight = (self._axes @ solution[:-1]).T
        bias = solution[-1] - weight @ self._mean
        return Head(weight + self._start.weight, bias + self._start.bias) if self._start else Head(weight, bias)

    def solve(self, penalty: float, watch: Callable[[Head, float, float], None] | None = None) -> Head:
        """Starts from the last solution, so a path of falling penalties costs little more than one.

        After each step `watch` gets the head, the loss with its penalty, which is what falls, and the metric.
        """
        latest = [(0.0, 0.0)]
        penalties = np.r_[np.full(len(self._spread) - 1, penalty), 0.01].astype(np.float32)[:, None]
        unit = (1 / np.sqrt(self._objective.curvature * self._spread[:, None] + penalties)).astype(np.float32)

        def objective(scaled: Array) -> tuple[float, Array]:
            weights = scaled * unit
            outputs = self._x @ weights + self._offsets
            metrics = self._task.batch_metric(outputs, self._y)
            metric = math.nan if metrics is None else float(np.mean(metrics))
            losses, gradient = self._objective.loss_and_gradient(outputs, self._y, self._shares)
            value = float(losses @ self._shares + np.sum(penalties * weights**2, dtype=np.float64) / 2)
            latest[0] = value / len(self._y), metric
            return value, (self._x.T @ gradient + penalties * weights) * unit

        def stepped(scaled: Array) -> None:
            if watch:
                watch(self._head(scaled * unit), *latest[0])

        self._solution = _minimize(objective, self._solution / unit, stepped) * unit
        return self._head(self._solution)


def out_of_fold(
    task: Labelled, features: Array, y: Array, folds: Array, *, trusted: Array | bool = True, **options: Any
) -> Iterator[Array]:
    """For each of the penalties, every row's outputs from a head that never saw it. Only `trusted` rows are fitted to.

    `options` are those of `Probe`.
    """
    present = np.unique(folds[folds >= 0])
    problems = [Probe(task, features[rows], y[rows], **options) for rows in ((folds != f) & trusted for f in present)]
    for penalty in objective_for(task).penalties:
        outputs = np.zeros((len(y), len(task.names)), np.float32)
        for fold, problem in zip(present, problems, strict=True):
            outputs[folds == fold] = problem.solve(penalty).outputs(features[folds == fold])
        yield outputs


class Choice(NamedTuple):
    loss: float
    penalty: float
    outputs: Array


def choose(task: Labelled, path: Iterator[Array], y: Array, judged: Array | slice) -> Choice:
    """The penalty whose held-out outputs, once calibrated, have the lowest loss in the `judged` rows."""
    best = None
    worse = 0
    for penalty, outputs in zip(objective_for(task).penalties, path, strict=True):
        loss = float(task.losses(copy.copy(task).calibrate(outputs[judged], y[judged]), y[judged]).mean())
        worse += 1
        if best is None or loss < best.loss:
            best = Choice(loss, penalty, outputs)
            worse = 0
        if worse == 2:
            break
    assert best is not None
    return best

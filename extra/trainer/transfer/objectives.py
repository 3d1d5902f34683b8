"""What a linear probe minimises for each task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.trainer.tasks import Task

_PENALTIES = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)


class Objective(NamedTuple):
    name: str
    # From outputs, which it may overwrite, targets and weights: each row's loss, and their weighted sum's gradient.
    loss_and_gradient: Callable[[Array, Array, Array], tuple[Array, Array]]
    curvature: float  # about the second derivative of a row's loss by one output, which scales the solver's steps
    penalties: tuple[float, ...]  # on the squared weights, against the summed loss. They are tried in this order


def _multinomial(outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    outputs -= outputs.max(1, keepdims=True)
    rows = np.arange(len(y))
    own = outputs[rows, y]
    odds = np.exp(np.maximum(outputs, -40, out=outputs), out=outputs)
    totals = odds.sum(1)
    odds *= (weights / totals)[:, None]
    odds[rows, y] -= weights
    return np.log(totals, dtype=np.float64) - own, odds


def _binomial(outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    odds = np.exp(-np.minimum(np.abs(outputs), 40))
    losses = (np.log1p(odds) + np.maximum(outputs, 0) - outputs * y).sum(1, np.float64)
    return losses, (np.where(outputs > 0, 1, odds) / (1 + odds) - y) * weights[:, None]


def _squared(outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    return np.square(outputs - y, dtype=np.float64).sum(1) / 2, (outputs - y) * weights[:, None]


def objective_for(task: Task) -> Objective:
    return {
        "classes": Objective("logistic", _multinomial, 0.1 / len(task.names), _PENALTIES),
        "tags": Objective("logistic", _binomial, 0.1, _PENALTIES),
        "numbers": Objective("ridge", _squared, 1, (3000.0, 1000.0, 300.0, *_PENALTIES, 0.01, 0.003, 0.001)),
    }[task.name]

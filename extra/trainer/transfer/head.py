"""The solver for a head: a linear layer on frozen features, whose penalty is chosen on images that it did not see."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.data.groups import folds_of_groups
from extra.nets.backbone import Backbone
from extra.nets.weights import values_of
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.image_plan import ImagePlan
from extra.trainer.images import Images
from extra.trainer.inputs import by_stratum, too_few_images
from extra.trainer.plan import Solution
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.transfer.features import features_of

ENOUGH_VAL = 200  # images; with fewer, cross-validation chooses the penalty more surely
FOLDS = 5
_MOST_STEPS, _TOLERANCE = 200, 1e-5


class Head(NamedTuple):
    weight: Array  # (outputs, width)
    bias: Array

    def outputs(self, features: Array) -> Array:
        outputs: Array = features @ self.weight.T + self.bias
        return outputs


def _minimize(objective: Callable[[Array], tuple[float, Array]], at: Array, stepped: Callable[[Array], None]) -> Array:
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
        stepped(at)
        if gain < _TOLERANCE * value:
            break
    return at


class Problem:
    """The features are centred, given a mean square of 10 in each row, and turned to their principal axes.

    The penalty pulls the head towards `start`, or else towards zero.
    """

    def __init__(
        self, task: Labelled, features: Array, y: Array, balance: bool = False, start: Head | None = None
    ) -> None:
        self._task, self._mean, self._y, self._start = task, features.mean(0), task.for_device(y), start
        self._offsets = start.outputs(features) if start else np.float32(0)
        centred = features - self._mean
        spread, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        kept, scale = spread > 1e-9 * spread.max(), np.sqrt(10 * len(y) / (spread.sum() or 1))
        self._axes = (axes[:, kept] * scale).astype(np.float32)
        self._x = np.c_[centred @ self._axes, np.ones(len(y), np.float32)]
        self._spread = np.r_[spread[kept] * scale**2, len(y)]
        counts = np.bincount(strata := task.strata(y))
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
        unit = (1 / np.sqrt(self._task.curvature * self._spread[:, None] + penalties)).astype(np.float32)

        def objective(scaled: Array) -> tuple[float, Array]:
            outputs = self._x @ (weights := scaled * unit) + self._offsets
            merits = self._task.merit(outputs, self._y)
            merit = math.nan if merits is None else float(np.mean(merits))
            losses, slopes = self._task.slopes(outputs, self._y, self._shares)
            value = float(losses @ self._shares + np.sum(penalties * weights**2, dtype=np.float64) / 2)
            latest[0] = value / len(self._y), merit
            return value, (self._x.T @ slopes + penalties * weights) * unit

        def stepped(scaled: Array) -> None:
            if watch:
                watch(self._head(scaled * unit), *latest[0])

        self._solution = _minimize(objective, self._solution / unit, stepped) * unit
        return self._head(self._solution)


def folds_of(strata: Array, seed: int, groups: Array | None = None) -> Array:
    """Each row's fold, with every stratum spread evenly. The only image of a stratum is in none, and gets -1."""
    if groups is not None:
        return folds_of_groups(groups, strata, FOLDS, seed)
    folds = np.empty(len(strata), np.int64)
    folds[by_stratum(strata, seed, -3)] = np.arange(len(strata)) % FOLDS
    return np.where(np.bincount(strata)[strata] > 1, folds, -1)


def out_of_fold(
    task: Labelled, features: Array, y: Array, folds: Array, *, trusted: Array | bool = True, **options: Any
) -> Iterator[Array]:
    """For each of the penalties, every row's outputs from a head that never saw it. Only `trusted` rows are fitted to.

    `options` are those of `Problem`.
    """
    present = np.unique(folds[folds >= 0])
    problems = [Problem(task, features[rows], y[rows], **options) for rows in ((folds != f) & trusted for f in present)]
    for penalty in task.penalties:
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
    best, worse = None, 0
    for penalty, outputs in zip(task.penalties, path, strict=True):
        loss = float(task.losses(copy.copy(task).calibrate(outputs[judged], y[judged]), y[judged]).mean())
        best, worse = (Choice(loss, penalty, outputs), 0) if best is None or loss < best.loss else (best, worse + 1)
        if worse == 2:
            break
    assert best is not None
    return best


def _choose(
    plan: ImagePlan, task: Labelled, features: dict[str, Array], options: dict[str, Any]
) -> tuple[float, tuple[Array, Array] | None, Array | None]:
    """The penalty, the held-out outputs and targets that chose it, and their training rows if they are out of fold."""
    inputs, y, groups, unseen = plan.inputs, plan.inputs.train.targets, plan.inputs.train.groups, plan.inputs.unseen
    folds = np.full(len(y), -1)
    if len(unseen):
        folds[unseen] = folds_of(task.strata(y)[unseen], plan.seed, None if groups is None else groups[unseen])
    if inputs.val and (len(inputs.val) >= ENOUGH_VAL or np.sum(folds >= 0) < len(y) / 2):
        problem = Problem(task, features["train"], y, **options)
        path = (problem.solve(penalty).outputs(features["val"]) for penalty in task.penalties)
        _, penalty, outputs = choose(task, path, inputs.val.targets, slice(None))
        return penalty, (outputs, inputs.val.targets), None
    if (rows := np.flatnonzero(folds >= 0)).size:
        _, penalty, outputs = choose(task, out_of_fold(task, features["train"], y, folds, **options), y, rows)
        return penalty, (outputs[rows], y[rows]), rows
    if inputs.scored_on != "test":
        raise too_few_images(inputs.name, inputs.train, unseen)
    return 1, None, None


def _features(plan: ImagePlan, net: Backbone, splits: dict[str, Images]) -> dict[str, Array]:
    """The split that is scored is taken in float32, as `predict` takes it, so that the score is the saved model's."""
    kinds = {name: "float32" if name == plan.inputs.scored_on else plan.precision for name in splits}
    features: dict[str, Array] = {}
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in splits if kinds[name] == kind]
        features.update(zip(names, features_of(net, plan.preparation, [splits[n] for n in names], kind), strict=True))
    return features


def solve_head(plan: ImagePlan, folder: Folder) -> Solution:
    started, inputs, task, ranks, net = time.perf_counter(), plan.inputs, plan.inputs.task, plan.world, plan.model
    assert isinstance(net, Backbone) and isinstance(task, Labelled)
    goes_on = inputs.earlier and inputs.earlier.task.name == task.name
    options: Any = {"balance": plan.recipe.balance, "start": Head(**values_of(net.head)) if goes_on else None}
    splits = {"train": inputs.train, "val": inputs.val, "test": inputs.scored if inputs.scored_on == "test" else None}
    features = _features(plan, net, {name: images for name, images in splits.items() if images})
    chosen: Any = _choose(plan, task, features, options) if ranks.rank == 0 else None
    penalty, held_out, rows = ranks.first(chosen)
    history = History(_MOST_STEPS, 1, task.followed)

    def record(head: Head, *scores: float) -> None:
        if inputs.val:
            outputs, y = head.outputs(features["val"]), inputs.val.targets
            scores += task.losses(outputs, y).mean(), task.follow(task.answers(outputs, outputs), y)
        history.extend(np.array([scores]))

    head = Problem(task, features["train"], inputs.train.targets, **options).solve(penalty, record)
    head, history = ranks.first((head, history))
    net.set_head(head.weight, head.bias)
    folder.write_metrics(history.rows(), anew=True)
    plan.hooks.call_back(history.rows())
    if inputs.scored_on in features:
        scored = head.outputs(features[inputs.scored_on])
    else:
        new = " that is new to this run" * (len(inputs.unseen) < len(inputs.train))
        note(f"There is no test or val split, so each training image{new} is scored by a head fitted without it.")
        inputs, scored = replace(inputs, scored=inputs.train.take(rows), scored_on="cross-validation"), held_out[0]
    seconds = time.perf_counter() - started
    facts = {"penalty": penalty, "resumed_from_step": 0, "train_seconds": seconds}
    facts["images_per_second"] = sum(map(len, features.values())) / seconds
    return Solution(
        inputs, history, facts, f"more images, another model, or {option('mode', 'full')}", held_out, scored
    )

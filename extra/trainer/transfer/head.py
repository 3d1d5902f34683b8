"""The solver of `finetune` for a head: it takes the features, chooses the probe's penalty, and fits it."""

import math
import time
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.nets.backbone import Backbone
from extra.nets.weights import values_of
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.images.plan import ImagePlan
from extra.trainer.images.sampling import folds_of
from extra.trainer.plan import Solution
from extra.trainer.report.reporters import reporter_for
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.history import History
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.transfer.features import features_of
from extra.trainer.transfer.objectives import objective_for
from extra.trainer.transfer.probe import MOST_STEPS, Head, Probe, choose, out_of_fold

ENOUGH_VAL = 200  # images; with fewer, cross-validation chooses the penalty more surely


class _Penalty(NamedTuple):
    value: float
    held_out: tuple[Array, Array] | None = None  # the outputs and the targets that chose it
    rows: Array | None = None  # their training rows, if they are out of fold


def _choose_penalty(plan: ImagePlan, task: Labelled, features: dict[str, Array], options: dict[str, Any]) -> _Penalty:
    splits = plan.splits
    y = splits.train.targets
    positions, groups = splits.unseen
    folds = np.full(len(y), -1)
    if len(positions):
        folds[positions] = folds_of(task.strata(y)[positions], plan.seed, groups)
    rows = np.flatnonzero(folds >= 0)
    if splits.val and (len(splits.val) >= ENOUGH_VAL or len(rows) < len(y) / 2):
        probe = Probe(task, features["train"], y, **options)
        path = (probe.solve(penalty).outputs(features["val"]) for penalty in objective_for(task).penalties)
        best = choose(task, path, splits.val.targets, slice(None))
        return _Penalty(best.penalty, (best.outputs, splits.val.targets))
    if rows.size:
        best = choose(task, out_of_fold(task, features["train"], y, folds, **options), y, rows)
        return _Penalty(best.penalty, (best.outputs[rows], y[rows]), rows)
    if splits.scored_on != "test":
        raise splits.too_few()
    return _Penalty(1)


def _features(plan: ImagePlan, net: Backbone, scored: str | None) -> dict[str, Array]:
    """The split that is `scored` is taken in float32, as `predict` takes it, so that the score is the saved model's."""
    splits = {"train": plan.splits.train}
    if plan.splits.val:
        splits["val"] = plan.splits.val
    if scored:
        splits[scored] = plan.splits.scored
    precisions = {name: "float32" if name == scored else plan.precision for name in splits}
    features: dict[str, Array] = {}
    for precision in dict.fromkeys(precisions.values()):
        names = [name for name in splits if precisions[name] == precision]
        found = features_of(net, plan.preparation, [splits[name] for name in names], precision)
        features.update(zip(names, found, strict=True))
    return features


def solve_head(plan: ImagePlan, folder: Folder) -> Solution:
    started = time.perf_counter()
    splits = plan.splits
    task = splits.task
    net = plan.model
    assert isinstance(net, Backbone) and isinstance(task, Labelled)
    scored = "test" if splits.scored_on == "test" else "val" if splits.val else None
    features = _features(plan, net, scored)
    continues = splits.parent and splits.parent.task.name == task.name
    options: Any = {"balance": plan.recipe.balance, "start": Head(**values_of(net.head)) if continues else None}
    chosen: Any = _choose_penalty(plan, task, features, options) if plan.world.rank == 0 else None
    penalty: _Penalty = plan.world.first(chosen)
    history = History(MOST_STEPS, 1, reporter_for(task).metric)

    def record(head: Head, loss: float, metric: float) -> None:
        history.extend(np.array([[loss, metric, math.nan, math.nan, math.nan, time.perf_counter() - started]]))
        if splits.val:
            outputs = head.outputs(features["val"])
            y = splits.val.targets
            history.add_validation(task.losses(outputs, y).mean(), task.metric_of(task.answers(outputs, outputs), y))

    head = Probe(task, features["train"], splits.train.targets, **options).solve(penalty.value, record)
    head, history = plan.world.first((head, history))
    net.set_head(head.weight, head.bias)
    folder.write_metrics(history.rows(), anew=True)
    plan.hooks.call_back(history.rows())

    seconds = time.perf_counter() - started
    facts = {
        "penalty": penalty.value,
        "resumed_from_step": 0,
        "train_seconds": seconds,
        "images_per_second": sum(map(len, features.values())) / seconds,
    }
    remedy = f"more images, another model, or {option('mode', 'full')}"
    solution = Solution(history, facts, remedy, held_out=penalty.held_out)
    if scored:
        return solution._replace(outputs=head.outputs(features[scored]))
    assert penalty.held_out
    new = " that is new to this run" if splits.parent else ""
    note(f"There is no test or val split, so each training image{new} is scored by a head fitted without it.")
    return solution._replace(outputs=penalty.held_out[0], folded_rows=penalty.rows)

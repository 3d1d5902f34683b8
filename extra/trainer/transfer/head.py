"""`finetune` in its mode "head": a logistic classifier on frozen features."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.nets.backbone import Backbone
from extra.runtime import backend
from extra.system.files import StrPath
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import finishing
from extra.trainer.calibration import cross_entropy
from extra.trainer.evaluate import PLAIN, Logits
from extra.trainer.hooks import Callback
from extra.trainer.inputs import Inputs
from extra.trainer.labelled import Images
from extra.trainer.memory import memory_errors
from extra.trainer.plan import describe_data
from extra.trainer.run import Run, rebuild
from extra.trainer.runs import folder
from extra.trainer.runs.metrics import History, write_metrics
from extra.trainer.scoring import Answers
from extra.trainer.transfer import logistic
from extra.trainer.transfer.features import features_of

ENOUGH_VAL = 200  # images; with fewer, cross-validation chooses the penalty more surely


def _choose(inputs: Inputs, features: dict[str, Any], seed: int, balance: bool) -> tuple[logistic.Choice, Any]:
    """The penalty and the temperature, and the training rows that were judged out of fold, if any were."""
    labels, classes = inputs.train.labels, len(inputs.classes)
    folds = logistic.folds_of(labels, seed)
    if inputs.val and (len(inputs.val) >= ENOUGH_VAL or np.sum(folds >= 0) < len(labels) / 2):
        problem = logistic.Problem(features["train"], labels, classes, balance)
        path: Iterator[Array] = (problem.solve(penalty).logits(features["val"]) for penalty in logistic.PENALTIES)
        return logistic.choose(path, inputs.val.labels, slice(None)), None
    if (folds >= 0).any():
        path = logistic.out_of_fold(features["train"], labels, classes, folds, balance=balance)
        return logistic.choose(path, labels, folds >= 0), np.flatnonzero(folds >= 0)
    if inputs.scored_on != "test":
        raise DatasetError(f"{inputs.name} has one image in each class, so none is left for scoring. Add images.")
    return logistic.Choice(0, 1, 1, np.zeros(0)), None


def _features(net: Backbone, inputs: Inputs, splits: dict[str, Images], precision: str) -> dict[str, Array]:
    """The split that is scored is taken in float32, as `predict` takes it, so that the score is the saved model's."""
    kinds, found = {name: "float32" if name == inputs.scored_on else precision for name in splits}, dict[str, Array]()
    for kind in dict.fromkeys(kinds.values()):
        names = [name for name in splits if kinds[name] == kind]
        rows = features_of(net, inputs.preparation, [splits[name] for name in names], world(), kind)
        found.update(zip(names, rows, strict=True))
    return found


def fit_head(
    inputs: Inputs,
    net: Backbone,
    precision: str,
    *,
    seed: int = 0,
    out: StrPath | None = None,
    resume: bool = False,
    overwrite: bool = False,
    balance: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Run:
    started, ranks, device = time.perf_counter(), world(), backend.default_device()
    note(f"{describe_data(inputs)}; a logistic head on the features of {net.describe()}")
    identity = {"data": inputs.fingerprint, "preset": "head", "pretrained model": net.origin, "size": net.size}
    identity |= {"seed": seed, "balance": bool(balance)}
    with folder.opened(out, identity, resume, overwrite, ranks) as (path, finished, _), memory_errors(device, 1):
        if finished:
            note(f"The run in {path} is finished.")
            return rebuild(path, finished, net)
        splits = {"train": inputs.train} | ({"val": inputs.val} if inputs.val else {})
        splits |= {"test": inputs.scored} if inputs.scored_on == "test" else {}
        features = _features(net, inputs, splits, precision)
        choice, judged = ranks.first(_choose(inputs, features, seed, balance) if ranks.rank == 0 else None)  # type: ignore[misc]
        problem = logistic.Problem(features["train"], inputs.train.labels, len(inputs.classes), balance)
        head = ranks.first(problem.solve(choice.penalty))
        net.set_head(head.weight, head.bias)

        history = History(len(head.trace), 1)
        history.extend(np.array(head.trace))
        if inputs.val:
            found, labels = head.logits(features["val"]), inputs.val.labels
            history.values[-1, 2:] = cross_entropy(found, labels).mean(), np.mean(found.argmax(1) == labels)
        if inputs.scored_on in features:
            logits = head.logits(features[inputs.scored_on])
        else:
            note(
                "There is no test or val split, so each training image is scored by a head that was fitted without it."
            )
            inputs = replace(inputs, scored=inputs.train.take(judged), scored_on="cross-validation")
            logits = choice.logits[judged]

        run, seconds = Run(net, inputs.classes, inputs.preparation, PLAIN, path), time.perf_counter() - started
        run.temperature = choice.temperature
        if ranks.rank == 0:
            folder.clear(path)
            write_metrics(path, history, 0)
        for callback in callbacks:
            for row in history.rows():
                callback(row)
        facts = {"preset": "head", "seed": seed, "steps": len(history), "penalty": choice.penalty, "identity": identity}
        facts |= {"val_accuracy": history.rows()[-1].get("val_accuracy"), "resumed_from_step": 0}
        facts |= {"train_seconds": seconds, "images_per_second": sum(map(len, features.values())) / seconds}
        facts |= {"backend": device, "devices": [device], "precision": precision}
        answers = Answers.of([Logits(logits, logits)], run.temperature)
        finishing.save_model(run, ranks)
        return finishing.conclude(run, inputs, answers, history, facts, started, ranks)

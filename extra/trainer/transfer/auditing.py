"""`audit`: the likely wrong labels, the near duplicates and the leaks between the splits of a set."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import Array, Dataset
from extra.data.groups import joined
from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.runtime import backend, keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.trainer.images import Images
from extra.trainer.inputs import choose_preparation, gather_inputs
from extra.trainer.plan import frozen_precision
from extra.trainer.presets import DEFAULT_MODEL
from extra.trainer.recipe import Recipe
from extra.trainer.run import Run
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.transfer import backbones, duplicates, head
from extra.trainer.transfer.features import features_of

Finding = dict[str, Any]


def _doubted(
    task: Labelled, features: Array, y: Array, copies: list[tuple[int, int, float]], groups: Array | None
) -> Iterator[tuple[int, Finding]]:
    """The rows whose target a head that never saw them does not give."""
    pairs = [(row, twin) for row, twin, _ in copies]  # which share a fold, or one would vouch for the other's target
    folds = head.folds_of(task.strata(y), 0, None if groups is None else joined(groups, pairs))
    for row, twin in pairs:
        folds[row] = folds[twin] if min(folds[row], folds[twin]) >= 0 else folds[row]
    judged, trusted = folds >= 0, np.ones(len(y), bool)
    doubts: Iterator[tuple[int, Finding]] = iter(())
    for _ in range(2):  # the second round learns only from the targets that the first found plausible
        if len(np.unique(folds[rows := trusted & judged])) < 2:
            break
        outputs = head.choose(task, head.out_of_fold(task, features, y, folds, trusted=trusted), y, rows).outputs
        task.calibrate(outputs[rows], y[rows])
        plausible, doubts = task.doubts(outputs, y)
        trusted = plausible | ~judged
    return ((row, finding) for row, finding in doubts if judged[row])


def audit(data: Dataset, model: StrPath | Backbone | Run = DEFAULT_MODEL, *, size: int | None = None) -> list[Finding]:
    """Finds the likely mistakes in a set, the most suspect first. It changes no file, and not the model.

        for finding in audit(load("photos", size=224))[:10]:
            print(finding["issue"], finding["path"])

    Each has `issue` ("label", "duplicate" or "leak"), `path`, `split`, `row`, `label`, a `score` up to 1, and `likely`,
    which is False where the model is merely unsure. A wrong label has the `suggested` class, tags or numbers, and a
    copy has its twin as `other`, `other_split`, `other_row` and `other_label`.
    """
    parts.require_for_models("The audit")
    if not isinstance(data, Dataset):
        raise UsageError(f"`data` is a {type(data).__name__}. Give what `load` returns.")
    with turn(), keeping.keeping_kernels():
        given, side = backbones.open_backbone(model, size)
        (net := copy.copy(given)).size = side  # the caller's model stays as it is
        data = backbones.at_models_size(data, net, size is not None)
        first = replace(data, train=next(iter(data.splits.values())), val=None, test=None)
        inputs = gather_inputs(first, None, None, None, hold_out=False)
        backbones.suit(net, inputs.shape, size is not None)
        task, preparation = inputs.task, choose_preparation(inputs, Recipe(), net)
        assert isinstance(task, Labelled)
        if task.is_local:
            net.pool_patches()
        splits = {name: Images.of_split(data, name, task) for name in data.splits}
        precision = frozen_precision(Recipe(half=True), net, backend.default_device())
        features = np.concatenate(features_of(net, preparation, list(splits.values()), precision))
    places = [(name, row) for name, images in splits.items() for row in range(len(images))]
    y = np.concatenate([images.targets for images in splits.values()])

    def about(at: int) -> Finding:
        name, row = places[at]
        path = splits[name].describe(row) if name in data.paths else f"{name}[{row}]"
        return {"path": path, "split": name, "row": row, "label": task.label(y[at])}

    groups = np.concatenate(list(data.groups.values())) if data.groups.keys() == splits.keys() else None
    sides = np.repeat(np.arange(len(splits)), [len(images) for images in splits.values()])
    copies = list(
        duplicates.pairs(np.concatenate([duplicates.thumbnails(s) for s in splits.values()]), features, sides)
    )
    findings = [{"issue": "label", **about(at), **doubt} for at, doubt in _doubted(task, features, y, copies, groups)]
    for at, twin, alike in copies:
        other = {"other" if key == "path" else f"other_{key}": value for key, value in about(twin).items()}
        findings.append(
            {
                "issue": "duplicate" if sides[at] == sides[twin] else "leak",
                **about(at),
                **other,
                "score": alike,
                "likely": True,
            }
        )
    return sorted(findings, key=lambda finding: -finding["score"])

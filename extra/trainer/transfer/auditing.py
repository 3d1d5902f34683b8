"""`audit`: the likely wrong labels, the near duplicates and the leaks between the splits of a set."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import Array, Dataset
from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.runtime import backend, keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.system.world import world
from extra.trainer.calibration import probabilities
from extra.trainer.inputs import gather_inputs, normalised_for
from extra.trainer.labelled import Images
from extra.trainer.precision import choose_precision
from extra.trainer.recipe import Recipe
from extra.trainer.transfer import duplicates, logistic
from extra.trainer.transfer.backbones import DEFAULT_MODEL, open_backbone, suit
from extra.trainer.transfer.features import features_of

Finding = dict[str, Any]
_PLAINLY_WRONG = 0.05  # a label with less probability than this is left out of the second round


def _doubted(
    features: Array, labels: Array, classes: int, copies: list[tuple[int, int, float]]
) -> Iterator[tuple[int, int, float]]:
    """Rows whose label a head that never saw them does not choose, with its choice and the probability of the label."""
    folds, rows = logistic.folds_of(labels, 0), np.arange(len(labels))
    for row, twin, _ in copies:  # or a copy would vouch for the same wrong label
        folds[row] = folds[twin] if min(folds[row], folds[twin]) >= 0 else folds[row]
    if len(np.unique(folds[folds >= 0])) < 2:
        return
    trusted = np.ones(len(labels), bool)
    for _ in range(2):  # the second round learns from cleaner labels
        path = logistic.out_of_fold(features, labels, classes, folds, trusted=trusted)
        choice = logistic.choose(path, labels, trusted & (folds >= 0))
        shares = probabilities(choice.logits, choice.temperature)
        trusted = (shares[rows, labels] >= _PLAINLY_WRONG * shares.max(1)) | (folds < 0)
        if len(np.unique(folds[trusted & (folds >= 0)])) < 2:
            break
    for row in np.flatnonzero((shares.argmax(1) != labels) & (folds >= 0)).tolist():
        yield row, int(shares[row].argmax()), float(shares[row, labels[row]])


def audit(data: Dataset, model: StrPath | Backbone = DEFAULT_MODEL, *, size: int | None = None) -> list[Finding]:
    """Finds the likely mistakes in a set, the most suspect first. It changes no file.

        for finding in audit(load("photos", size=224))[:10]:
            print(finding["issue"], finding["path"])

    Each has `issue` ("label", "duplicate" or "leak"), `path`, `split`, `row`, `label` and a `score` up to 1. A wrong
    label has the `suggested` class, and a copy has its twin as `other`, `other_split`, `other_row` and `other_label`.
    """
    parts.require_for_models("The audit")
    if not isinstance(data, Dataset):
        raise UsageError(f"`data` is a {type(data).__name__}. Give what `load` returns.")
    splits = {name: Images.of(split, name, data.paths.get(name)) for name, split in data.splits.items()}
    with turn(), keeping.keeping_kernels():
        first = replace(data, train=next(iter(data.splits.values())), val=None, test=None)
        net, inputs = open_backbone(model, size), gather_inputs(first, None, None, None, hold_out=False)
        suit(net, inputs)
        preparation = normalised_for(inputs, Recipe(), net).preparation
        precision = choose_precision(Recipe(), net, backend.default_device())
        features = np.concatenate(features_of(net, preparation, list(splits.values()), world(), precision))
    places = [(name, row) for name, images in splits.items() for row in range(len(images))]
    labels = np.concatenate([images.labels for images in splits.values()])

    def about(at: int) -> Finding:
        name, row = places[at]
        path = splits[name].describe(row) if name in data.paths else f"{name}[{row}]"
        return {"path": path, "split": name, "row": row, "label": data.classes[labels[at]]}

    groups = np.repeat(np.arange(len(splits)), [len(images) for images in splits.values()])
    copies = list(
        duplicates.pairs(np.concatenate([duplicates.thumbnails(s) for s in splits.values()]), features, groups)
    )
    findings = [
        {"issue": "label", **about(at), "suggested": data.classes[better], "score": 1 - share}
        for at, better, share in _doubted(features, labels, len(data.classes), copies)
    ]
    for at, twin, alike in copies:
        other = {"other" if key == "path" else f"other_{key}": value for key, value in about(twin).items()}
        findings.append(
            {"issue": "duplicate" if groups[at] == groups[twin] else "leak", **about(at), **other, "score": alike}
        )
    return sorted(findings, key=lambda finding: -finding["score"])

"""`audit`: the likely wrong labels, the near duplicates and the leaks between the splits of a set."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from extra.data.dataset import Array, Dataset
from extra.data.groups import joined
from extra.errors import UsageError
from extra.nets.backbone import Backbone
from extra.runtime import backend, keeping, parts
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.trainer.images.modality import choose_preparation
from extra.trainer.images.rows import Images
from extra.trainer.images.sampling import folds_of
from extra.trainer.images.splits import split_images
from extra.trainer.options import FitOptions, refuse_unknown
from extra.trainer.precision import frozen_precision
from extra.trainer.presets import DEFAULT_MODEL
from extra.trainer.recipe import Recipe
from extra.trainer.report.reporters import reporter_for
from extra.trainer.run import Run
from extra.trainer.tasks.labelled import Columns, Labelled
from extra.trainer.transfer import duplicates, probe
from extra.trainer.transfer.doubts import DOUBTS
from extra.trainer.transfer.features import features_of
from extra.trainer.transfer.pretrained import Pretrained
from tinyfeed.datasets.options import SourceKeywords

Finding = dict[str, Any]
Copy = tuple[int, int, float]  # a row, its twin, and how alike they are


def _doubted(
    task: Labelled, features: Array, y: Array, copies: list[Copy], groups: Array | None
) -> Iterator[tuple[int, Finding]]:
    """The rows whose target a head that never saw them does not give."""
    pairs = [(row, twin) for row, twin, _ in copies]  # which share a fold, or one would vouch for the other's target
    folds = folds_of(task.strata(y), 0, None if groups is None else joined(groups, pairs))
    for row, twin in pairs:
        folds[row] = folds[twin] if min(folds[row], folds[twin]) >= 0 else folds[row]
    judged = folds >= 0
    trusted = np.ones(len(y), bool)
    doubts = None
    for _ in range(2):  # the second round learns only from the targets that the first found plausible
        rows = trusted & judged
        if len(np.unique(folds[rows])) < 2:
            break
        outputs = probe.choose(task, probe.out_of_fold(task, features, y, folds, trusted=trusted), y, rows).outputs
        task.calibrate(outputs[rows], y[rows])
        doubts = DOUBTS[task.name](task, outputs, y)
        trusted = doubts.plausible | ~judged
    if doubts:
        for row in np.flatnonzero(doubts.doubted & judged).tolist():
            suggested = reporter_for(task).label(doubts.suggested[row])
            yield row, {"suggested": suggested, "score": float(doubts.scores[row]), "likely": bool(doubts.likely[row])}


def findings_of(data: Any, pretrained: Pretrained) -> list[Finding]:
    if not isinstance(data, Dataset):
        raise UsageError(f"`data` is a {type(data).__name__}. Give a set's name or path, or what `load` returns.")
    with turn(), keeping.keeping_kernels():
        net = pretrained.net = copy.copy(pretrained.net)  # the caller's model stays as it is
        data = pretrained.at_its_size(data)
        first = replace(data, train=next(iter(data.splits.values())), val=None, test=None)
        of_first = split_images(first, FitOptions.of({}), needs_hold_out=False)
        task = of_first.task
        assert isinstance(task, Labelled)
        pretrained.suit(of_first.shape)
        preparation = choose_preparation(of_first, Recipe(), net)
        if isinstance(task, Columns):
            net.pool_patches()
        splits = {name: Images.of_split(data, name, task) for name in data.splits}
        precision = frozen_precision(Recipe(half=True), net, backend.default_device())
        features = np.concatenate(features_of(net, preparation, list(splits.values()), precision))
    places = [(name, row) for name, images in splits.items() for row in range(len(images))]
    y = np.concatenate([images.targets for images in splits.values()])

    def about(at: int) -> Finding:
        name, row = places[at]
        path = splits[name].describe(row) if name in data.paths else f"{name}[{row}]"
        return {"path": path, "split": name, "row": row, "label": reporter_for(task).label(y[at])}

    groups = np.concatenate(list(data.groups.values())) if data.groups.keys() == splits.keys() else None
    sides = np.repeat(np.arange(len(splits)), [len(images) for images in splits.values()])
    thumbnails = np.concatenate([duplicates.thumbnails(images) for images in splits.values()])
    copies = list(duplicates.pairs(thumbnails, features, sides))
    findings = [{"issue": "label", **about(at), **doubt} for at, doubt in _doubted(task, features, y, copies, groups)]
    for at, twin, alike in copies:
        issue = "duplicate" if sides[at] == sides[twin] else "leak"
        other = {"other" if key == "path" else f"other_{key}": value for key, value in about(twin).items()}
        findings.append({"issue": issue, **about(at), **other, "score": alike, "likely": True})
    return sorted(findings, key=lambda finding: -finding["score"])


def audit(
    data: Dataset | StrPath,
    model: StrPath | Backbone | Run = DEFAULT_MODEL,
    *,
    size: int | None = None,
    task: str | None = None,
    **load_options: Unpack[SourceKeywords],
) -> list[Finding]:
    """Finds the likely mistakes in a set, the most suspect first. It changes no file, and not the model.

        for finding in audit("photos")[:10]:
            print(finding["issue"], finding["path"])

    `data` is a `Dataset`, or a name or path for `load`, whose keywords apply too. Each finding has `issue` ("label",
    "duplicate" or "leak"), `path`, `split`, `row`, `label`, a `score` up to 1, and `likely`, which is False where the
    model is merely unsure. A wrong label has the `suggested` class, tags or numbers, and a copy has its twin as
    `other`, `other_split`, `other_row` and `other_label`.
    """
    refuse_unknown("audit", load_options, [*SourceKeywords.__annotations__, "size", "task"])
    parts.require_for_models("The audit")
    pretrained, loaded = Pretrained.with_data(model, size, data, {**load_options, "task": task})
    return findings_of(loaded, pretrained)

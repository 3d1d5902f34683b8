"""Tagging: each image has any number of tags, and the model gives a logit for each."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.progress import note
from extra.trainer.recipe import Recipe
from extra.trainer.runs.summary import jackknife_interval
from extra.trainer.tasks.calibration import temperature_where
from extra.trainer.tasks.classes import Prediction
from extra.trainer.tasks.labelled import Columns, listed, places_of, precision_recall_f1
from extra.trainer.tasks.task import Scores

FEWEST_EXAMPLES = 5  # held-out images with a tag; one that has fewer takes the threshold that suits all tags together
FEWEST_TO_IMPROVE = 25  # held-out images with a tag, and as many without it, that may change an inherited threshold
FOLDS = 5
_FARTHEST = 12  # logits, beyond which a threshold would round to 0 or 1


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits)) if isinstance(logits, np.ndarray) else logits.sigmoid()


def _steps(logits: Array, y: Array) -> tuple[Array, Array, Array]:
    """For each distinct logit of one tag, from the highest down: itself, how many reach it, and how many rightly."""
    order = np.argsort(-logits, kind="stable")
    ends = np.flatnonzero(np.r_[logits[order][1:] != logits[order][:-1], True])
    return logits[order][ends], ends + 1, np.cumsum(y[order], dtype=np.int64)[ends]


def average_precision(logits: Array, y: Array) -> float:
    """The mean, over the images that have the tag, of the precision among those that rank as high."""
    _, said, hits = _steps(logits, y)
    return float(np.diff(hits, prepend=0) @ (hits / said) / max(1, hits[-1]))


def _best_cut(logits: Array, y: Array) -> float:
    """The logit that gives the highest F1. It lies midway between two images', or else 1 below them all."""
    levels, said, hits = _steps(logits.astype(np.float64), y)
    best = np.argmax(hits / (said + hits[-1]))
    return float(levels[best] + np.r_[levels, levels[-1] - 2][best + 1]) / 2 if hits[-1] else 0


def choose_thresholds(logits: Array, y: Array) -> Array:
    """A probability for each tag."""
    own = y.sum(0) >= FEWEST_EXAMPLES
    shared = 0 if own.all() else _best_cut(logits.ravel(), y.ravel())
    cuts = [_best_cut(logits[:, tag], y[:, tag]) if own[tag] else shared for tag in range(len(own))]
    thresholds: Array = sigmoid(np.clip(cuts, -_FARTHEST, _FARTHEST))
    return thresholds


def _fit_temperature(outputs: Array, y: Array) -> float:
    """One more image in `len(y) + 2` counts as wrong in its least sure tag, or no mistake would mean certainty."""
    wanted = np.sum(outputs * y, dtype=np.float64) - np.abs(outputs).min(1).sum() / (len(y) + 2)
    return temperature_where(lambda at: float(np.sum(sigmoid(outputs / at) * outputs)), float(wanted))


def _means(said: Array, y: Array) -> Scores:
    """Over the tags that any image has or is given."""
    counts = (said & (y > 0)).sum(0), said.sum(0), y.sum(0, np.int64)
    shares = precision_recall_f1(*counts)[:, counts[1] + counts[2] > 0]
    means = (shares.sum(1) / max(1, shares.shape[1])).tolist()
    return dict(zip(("precision", "recall", "f1"), means, strict=True)) | {
        "micro_f1": float(precision_recall_f1(*np.sum(counts, 1))[2])
    }


class Tags(Columns):
    name = noun = "tags"
    metric = "mean_average_precision"
    exported = "probabilities"
    stored = ("thresholds",)
    calibrates = "the tags' thresholds"
    # A crop may cut a tag away, and smoothing would outweigh a rare one.
    suited: Mapping[str, Any] = {"crop_scale": 1, "label_smoothing": 0}
    thresholds: list[float]  # the probability from which an image gets each tag
    _inherited: Mapping[str, float] = {}  # those of the run that it continues from

    def prepare(self, y: Array) -> None:
        if not y.any():
            raise DatasetError("No training image has a tag. Tag some, or check the column of the labels.")
        self.thresholds = [0.5] * len(self.names)

    def inherit(self, parent: Self, follows_new_units: bool) -> None:
        places = places_of(self.names, parent.names).tolist()
        self._inherited = {name: parent.thresholds[at] for name, at in zip(self.names, places, strict=True) if at >= 0}
        self.thresholds = [self._inherited.get(name, 0.5) for name in self.names]
        self.temperature = parent.temperature

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        if names is None or tuple(names) == self.names:
            self.check_width(y, source)
            return y
        if not (known := (places := places_of(names, self.names)) >= 0).any():
            raise DatasetError(
                f"{source} has the tags {listed(names)}, and the run knows only {listed(self.names)}. "
                "Name the tags as in training."
            )
        if unknown := [names[place] for place in np.flatnonzero(~known & y.any(0)).tolist()]:
            note(
                f"{source} has {len(unknown)} tags that the run does not know, which are not scored: {listed(unknown)}."
            )
        own = np.zeros((len(y), len(self.names)), np.uint8)
        own[:, places[known]] = y[:, known]
        return own

    def strata(self, y: Array) -> Array:
        """Each image's rarest tag."""
        rarest = np.argsort(y.sum(0), kind="stable")
        return self._merged(np.where(y.any(1), y[:, rarest].argmax(1) + 1, 0))

    def taught(self, y: Array) -> Array:
        return np.flatnonzero(y.any(0))

    def for_device(self, y: Array) -> Array:
        return y.astype(np.float32)

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        return (outputs.softplus() - outputs * (y + recipe.label_smoothing * (0.5 - y))).sum()

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        logits = outputs.astype(np.float64)
        smoothing = recipe.label_smoothing if recipe else 0
        losses: Array = (np.logaddexp(0, logits) - logits * (y + smoothing * (0.5 - y))).sum(1)
        return losses

    def _choose_thresholds(self, logits: Array, y: Array) -> Array:
        """An inherited one stays, unless these images are enough to improve it."""
        thresholds = choose_thresholds(logits, y)
        having = y.sum(0, np.int64)
        if self._inherited and having.sum() < FEWEST_EXAMPLES:  # too few for a new tag's too
            thresholds[:] = 0.5
        for tag, name in enumerate(self.names):
            if name in self._inherited and min(having[tag], len(y) - having[tag]) < FEWEST_TO_IMPROVE:
                thresholds[tag] = self._inherited[name]
        return thresholds

    def calibrate(self, outputs: Array, y: Array) -> Array:
        if not self._inherited or len(y) >= 2 * FEWEST_TO_IMPROVE:
            self.temperature = _fit_temperature(outputs, y)
        self.thresholds = self._choose_thresholds(outputs / self.temperature, y).tolist()
        return outputs / self.temperature

    def values(self, outputs: Any) -> Any:
        return sigmoid(outputs / self.temperature)

    def said(self, outputs: Array) -> Array:
        said: Array = self.values(outputs) >= np.array(self.thresholds)
        return said

    def predictions(self, outputs: Array, top: int) -> list[list[Prediction]]:
        rows = zip(self.values(outputs), self.said(outputs), np.argsort(-outputs, kind="stable"), strict=True)
        return [[Prediction(self.names[tag], float(p[tag])) for tag in order if said[tag]] for p, said, order in rows]

    def metric_of(self, answers: Array, y: Array) -> float:
        """A tag that no image has has no average precision."""
        present = np.flatnonzero(y.any(0))
        return sum(average_precision(answers[:, tag], y[:, tag]) for tag in present) / max(1, len(present))

    def score(self, answers: Array, y: Array) -> Scores:
        """A guess has the average precision of a tag's share of the images."""
        said = self.said(answers)
        counts = y.sum(0, np.int64)
        shares = precision_recall_f1((said & (y > 0)).sum(0), said.sum(0), counts).T.tolist()
        per_tag = {
            name: {"images": int(counts[tag]), "threshold": self.thresholds[tag]}
            | {"average_precision": average_precision(answers[:, tag], y[:, tag]) if counts[tag] else None}
            | dict(zip(("precision", "recall", "f1"), shares[tag], strict=True))
            for tag, name in enumerate(self.names)
        }
        return {
            self.metric: self.metric_of(answers, y),
            **_means(said, y),
            "exact": float((said == y).all(1).mean()),
            "guessing": {self.metric: float(counts.sum() / len(y) / max(1, np.count_nonzero(counts)))},
            "per_tag": per_tag,
        }

    def _cross_validated_f1(self, answers: Array, y: Array) -> float:
        """Each fold is scored by thresholds from the others. Copies have equal answers, and so share a fold."""
        logits = answers / self.temperature
        _, firsts, kinds = np.unique(answers, axis=0, return_index=True, return_inverse=True)
        folds = np.argsort(np.argsort(firsts))[kinds] % FOLDS  # by the order in which they first occur
        said = np.zeros(y.shape, bool)
        for fold in range(FOLDS):
            own = folds == fold
            others = own if own.all() else ~own
            said[own] = sigmoid(logits[own]) >= self._choose_thresholds(logits[others], y[others])
        return float(_means(said, y)["f1"])

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        scores = self.score(answers, y)
        scores["interval"] = jackknife_interval(lambda rows: self.metric_of(answers[rows], y[rows]), len(y))
        if calibrated and len(y) >= FOLDS:  # thresholds flatter the images that chose them
            scores["cross_validated_f1"] = self._cross_validated_f1(answers, y)
        return scores

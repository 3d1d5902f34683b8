"""Tagging: each image has any number of tags, and the model gives a logit for each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import DatasetError, html_text
from extra.system.progress import note
from extra.trainer.recipe import Recipe
from extra.trainer.report import charts
from extra.trainer.tasks.base import Figure, Scores, TaskBase
from extra.trainer.tasks.calibration import temperature_where
from extra.trainer.tasks.classes import Prediction
from extra.trainer.tasks.labelled import MISTAKES, Columns, Doubts, listed, places_of, precision_recall_f1

FEWEST_EXAMPLES = 5  # held-out images with a tag; one that has fewer takes the threshold that suits all tags together
FOLDS = 5
WRONG_SHARE = 0.05  # the audit takes about so many of the images to have a wrong tag
UNSURE, LIKELY = 0.2, 0.6  # probabilities of that, from which it doubts an image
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


def _means(said: Array, y: Array) -> Scores:
    """Over the tags that any image has or is given."""
    counts = (said & (y > 0)).sum(0), said.sum(0), y.sum(0, np.int64)
    shares = precision_recall_f1(*counts)[:, counts[1] + counts[2] > 0]
    means = (shares.sum(1) / max(1, shares.shape[1])).tolist()
    return dict(zip(("precision", "recall", "f1"), means, strict=True)) | {
        "micro_f1": float(precision_recall_f1(*np.sum(counts, 1))[2])
    }


class Tags(Columns):
    name, metric, exported, noun = "tags", "mean_average_precision", "probabilities", "tags"
    stored, calibrates, curvature = ("thresholds",), "the tags' thresholds", 0.1
    thresholds: list[float]  # the probability from which an image gets each tag

    def prepare(self, y: Array, earlier: TaskBase | None) -> None:
        if not y.any():
            raise DatasetError("No training image has a tag. Tag some, or check the column of the labels.")
        known: dict[str, float] = {}
        if isinstance(earlier, Tags):  # its calibration stands unless there are new images to hold out
            known, self.temperature = dict(zip(earlier.names, earlier.thresholds, strict=True)), earlier.temperature
        self.thresholds = [known.get(name, 0.5) for name in self.names]

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        if names is None or tuple(names) == self.names:
            self._check_width(y, source)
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

    def label(self, target: Array) -> str:
        return "; ".join(self.names[tag] for tag in np.flatnonzero(target).tolist())

    def for_device(self, y: Array) -> Array:
        return y.astype(np.float32)

    def suited(self, recipe: Recipe) -> dict[str, Any]:
        """A crop may cut a tag away, and smoothing would outweigh a rare one."""
        return {"crop_scale": 1, "label_smoothing": 0}

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        return (outputs.softplus() - outputs * (y + recipe.label_smoothing * (0.5 - y))).sum()

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        logits, smoothing = outputs.astype(np.float64), recipe.label_smoothing if recipe else 0
        losses: Array = (np.logaddexp(0, logits) - logits * (y + smoothing * (0.5 - y))).sum(1)
        return losses

    def slopes(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.minimum(np.abs(outputs), 40))
        losses = (np.log1p(odds) + np.maximum(outputs, 0) - outputs * y).sum(1, np.float64)
        return losses, (np.where(outputs > 0, 1, odds) / (1 + odds) - y) * weights[:, None]

    def calibrate(self, outputs: Array, y: Array) -> Array:
        """One more image in `len(y) + 2` counts as wrong in its least sure tag, or no mistake would mean certainty."""
        wanted = np.sum(outputs * y, dtype=np.float64) - np.abs(outputs).min(1).sum() / (len(y) + 2)
        self.temperature = temperature_where(lambda at: float(np.sum(sigmoid(outputs / at) * outputs)), float(wanted))
        self.thresholds = choose_thresholds(outputs / self.temperature, y).tolist()
        return outputs / self.temperature

    def doubts(self, outputs: Array, y: Array) -> Doubts:
        """The score is the probability of a mistake, which is a slip in one tag or else another image's tags."""
        surprise = np.logaddexp(0, np.where(y > 0, -outputs, outputs).astype(np.float64) / self.temperature)
        shares = (y.sum(0) + 1) / (len(y) + 2)
        slip = np.expm1(np.minimum(surprise, 50)).mean(1)  # how much likelier each mistake makes these tags
        swap = np.exp(np.minimum((surprise + np.log(np.where(y > 0, shares, 1 - shares))).sum(1), 50))
        odds = WRONG_SHARE / (1 - WRONG_SHARE) * (slip + swap) / 2
        scores, wrong = odds / (1 + odds), (surprise > np.log(2)) & (swap > slip)[:, None]
        wrong[np.arange(len(y)), surprise.argmax(1)] = True

        def finding(row: int) -> Scores:
            score = float(scores[row])
            return {"suggested": self.label(y[row] ^ wrong[row]), "score": score, "likely": score >= LIKELY}

        return scores < LIKELY, ((row, finding(row)) for row in np.flatnonzero(scores >= UNSURE).tolist())

    def values(self, outputs: Any) -> Any:
        return sigmoid(outputs / self.temperature)

    def _said(self, outputs: Array) -> Array:
        said: Array = self.values(outputs) >= np.array(self.thresholds)
        return said

    def predictions(self, outputs: Array, top: int) -> list[list[Prediction]]:
        rows = zip(self.values(outputs), self._said(outputs), np.argsort(-outputs, kind="stable"), strict=True)
        return [[Prediction(self.names[tag], float(p[tag])) for tag in order if said[tag]] for p, said, order in rows]

    def printed(self, prediction: list[Prediction], top: int) -> tuple[list[str], Scores]:
        tags = [{"tag": name, "probability": round(probability, 6)} for name, probability in prediction]
        return [text for name, probability in prediction for text in (name, f"{probability:.1%}")], {"tags": tags}

    def follow(self, answers: Array, y: Array) -> float:
        """A tag that no image has has no average precision."""
        present = np.flatnonzero(y.any(0))
        return sum(average_precision(answers[:, tag], y[:, tag]) for tag in present) / max(1, len(present))

    def score(self, answers: Array, y: Array) -> Scores:
        """A guess has the average precision of a tag's share of the images."""
        said, counts = self._said(answers), y.sum(0, np.int64)
        shares = precision_recall_f1((said & (y > 0)).sum(0), said.sum(0), counts).T.tolist()
        per_tag = {
            name: {"images": int(counts[tag]), "threshold": self.thresholds[tag]}
            | {"average_precision": average_precision(answers[:, tag], y[:, tag]) if counts[tag] else None}
            | dict(zip(("precision", "recall", "f1"), shares[tag], strict=True))
            for tag, name in enumerate(self.names)
        }
        return {
            self.metric: self.follow(answers, y),
            **_means(said, y),
            "exact": float((said == y).all(1).mean()),
            "guessing": {self.metric: float(counts.sum() / len(y) / max(1, np.count_nonzero(counts)))},
            "per_tag": per_tag,
        }

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        """Thresholds flatter the images that chose them, so those are also scored by thresholds from the others."""
        if not calibrated or len(y) < FOLDS:
            return self.score(answers, y)
        logits, folds, said = answers / self.temperature, np.arange(len(y)) % FOLDS, np.zeros(y.shape, bool)
        for own in (folds == fold for fold in range(FOLDS)):
            said[own] = sigmoid(logits[own]) >= choose_thresholds(logits[~own], y[~own])
        return self.score(answers, y) | {"cross_validated_f1": _means(said, y)["f1"]}

    def remarks(self, scores: Scores, images: int) -> list[str]:
        fair = scores.get("cross_validated_f1")
        f1 = f"F1 {scores['f1']:.3f}" + ("" if fair is None else f", or {fair:.3f} with cross-validated thresholds")
        return [f"guessing {scores['guessing'][self.metric]:.3f}", f1, f"{scores['exact']:.1%} get exactly their tags"]

    def _table(self, scores: Scores) -> list[list[str]]:
        """The weakest tag first."""
        keys = "average_precision", "precision", "recall", "f1", "threshold"
        rows = sorted(scores["per_tag"].items(), key=lambda row: (not row[1]["images"], row[1]["average_precision"]))
        return [["Tag", "Images", "Average precision", "Precision", "Recall", "F1", "Threshold"]] + [
            [name, str(own["images"]), *("" if own[key] is None else f"{own[key]:.3f}" for key in keys)]
            for name, own in rows
        ]

    def lines(self, scores: Scores) -> Iterator[str]:
        return charts.text_table(self._table(scores))

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """Few images give even a random ranking more than the guess, so some are measured."""
        answers, y = answers[:: len(y) // 1000 + 1], y[:: len(y) // 1000 + 1]
        guesses = [self.follow(np.random.default_rng(seed).permutation(answers), y) for seed in range(10)]
        own, chance = self.follow(answers, y), float(np.mean(guesses))
        if own >= chance + np.clip(3 * np.std(guesses), 0.05 * (1 - chance), (1 - chance) / 3):
            return None
        return f"its mean average precision of {own:.3f} is near chance, which is {chance:.3f}"

    def report(self, answers: Array, y: Array, figure: Figure) -> str:
        said = self._said(answers)
        wrong, weight = np.flatnonzero((said != y).any(1)), (np.abs(self.values(answers) - y) * (said != y)).max(1)

        def caption(row: int) -> str:
            parts = (("missed", y[row] > said[row]), ("added", y[row] < said[row]))
            slips = (f"<br><b>{word}</b> {html_text(self.label(tags))}" for word, tags in parts if tags.any())
            return html_text(self.label(y[row]) or "no tags") + "".join(slips)

        mistakes = "".join(
            figure(row, caption(row)) for row in wrong[np.argsort(-weight[wrong], kind="stable")][:MISTAKES]
        )
        return f"""<h2>Each tag</h2>
<p>The weakest come first. An image gets a tag whose probability reaches its threshold.</p>
{charts.table(self._table(self.score(answers, y)), bars=2)}
<h2>The most confident mistakes</h2>{mistakes or "<p>There were none.</p>"}"""

"""Classification: each image has one class, and the model gives a logit for each."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.data.labels import class_numbers, count_classes
from extra.errors import DatasetError, UsageError
from extra.trainer.recipe import Recipe
from extra.trainer.tasks.calibration import temperature_where
from extra.trainer.tasks.labelled import Labelled, listed, places_of, precision_recall_f1
from extra.trainer.tasks.task import Scores

UNEVEN = 1.5  # classes count as uneven where the largest has over so many times the images of the smallest
LARGEST_SCORED_MATRIX = 1000  # classes, up to which a score has the confusion matrix
SURE = 0.99  # the probability of an answer that is as sure as smoothed labels ask for


class Prediction(NamedTuple):
    name: str
    probability: float


def probabilities(logits: Array, temperature: float = 1) -> Array:
    odds = np.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    shares: Array = odds / odds.sum(-1, keepdims=True)
    return shares


def fit_temperature(logits: Array, labels: Array) -> float:
    """The temperature under which held-out `labels` are likeliest.

    As in Platt's method, one more image in `len(labels) + 2` counts as wrong, with its runner-up as the true class.
    Without that, a small set with no mistake would make every answer certain.
    """
    centred = (logits - logits.max(1, keepdims=True)).astype(np.float32)
    rows = np.arange(len(labels))
    doubt = 1 / (len(labels) + 2)
    runner_up = np.partition(centred, -2, 1)[:, -2]
    wanted = np.mean((1 - doubt) * centred[rows, labels] + doubt * runner_up)
    return temperature_where(lambda at: np.einsum("nk,nk->n", probabilities(centred, at), centred).mean(), wanted)


def interval(right: int, count: int) -> list[float]:
    """Wilson's 95% interval, which stays honest for few images and for accuracies near 1."""
    z = statistics.NormalDist().inv_cdf(0.975)
    half = z * math.sqrt(right * (count - right) / count + z * z / 4)
    low, high = ((right + z * z / 2 + side) / (count + z * z) for side in (-half, half))
    return [min(max(0.0, low), right / count), max(min(1.0, high), right / count)]


class Classes(Labelled):
    name = noun = "classes"
    metric = "accuracy"
    exported = "probabilities"
    sees_all = False
    suited: Mapping[str, Any] = {}

    @property
    def scored_names(self) -> tuple[str, ...]:
        """The classes of a score's confusion matrix."""
        return self.names

    def targets(self, y: Array, origin: str) -> Array:
        return class_numbers(y, origin, error=UsageError)

    def of(self, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        train = targets["train"]
        classes = [*map(str, range(count_classes({"`train`": train}, error=UsageError)) if names is None else names)]
        for split, labels in targets.items():
            if (wrong := np.flatnonzero(labels >= len(classes))).size:
                raise UsageError(
                    f"Row {wrong[0]} of `{split}` has the label {labels[wrong[0]]}, but there are {len(classes)} "
                    "classes. Number the labels from 0, and name every class in `classes`."
                )
            if not np.isin(labels, train).any():
                raise DatasetError(
                    f"The {split} split of {source} shares no class with train: it has {classes[labels[0]]!r}, and "
                    f"train has {classes[train[0]]!r}. Label both with the same classes, or leave {split} out."
                )
        if len(classes) < 2:
            raise DatasetError(f"{source} has only the class {classes[0]!r}. Give two classes or more.")
        return type(self)(classes)

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        if names is None and y.max() >= len(self.names):
            raise UsageError(
                f"{source} has the label {y.max()}, but the run has {len(self.names)} classes. "
                "Number the labels as in training."
            )
        if names is None or tuple(names) == self.names:  # in which two classes may have one name
            return y
        table = places_of(names, self.names)
        if unknown := [names[label] for label in np.unique(y) if table[label] < 0]:
            raise DatasetError(
                f"{source} has {len(unknown)} classes that the run does not know, such as "
                f"{listed(unknown[:5])}. The run's are {listed(self.names)}.",
                "Name the classes as in training, or leave those images out.",
            )
        labels: Array = table[y]
        return labels

    def strata(self, y: Array) -> Array:
        return y

    def for_device(self, y: Array) -> Array:
        return y.astype(np.int32)

    def taught(self, y: Array) -> Array:
        return np.unique(y)

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        if y.ndim == 2:  # each class's share of a mixed image
            return outputs.cross_entropy(y, reduction="sum", label_smoothing=recipe.label_smoothing)
        return outputs.sparse_categorical_crossentropy(y, label_smoothing=recipe.label_smoothing, reduction="sum")

    def batch_metric(self, outputs: Any, y: Any) -> Any:
        return outputs.argmax(1) == y

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        centred = outputs.astype(np.float64) - outputs.max(1, keepdims=True)
        smoothing = recipe.label_smoothing if recipe else 0
        own = centred[np.arange(len(y)), y]
        losses: Array = np.log(np.exp(centred).sum(1)) - (1 - smoothing) * own - smoothing * centred.mean(1)
        return losses

    def calibrate(self, outputs: Array, y: Array) -> Array:
        self.temperature = fit_temperature(outputs, y)
        return outputs / self.temperature

    def unsmoothing(self, smoothing: float) -> float:
        if not smoothing:
            return 1
        count = len(self.names)
        taught_margin = math.log(1 + count * (1 - smoothing) / smoothing)
        sure_margin = math.log((count - 1) * SURE / (1 - SURE))
        return round(min(1, taught_margin / sure_margin), 4)

    def margin(self, outputs: Any) -> Any:
        best = np.partition(outputs, -2)[:, :-3:-1] if isinstance(outputs, np.ndarray) else outputs.largest(2)
        return best[:, :1] - best[:, 1:]

    def values(self, outputs: Any) -> Any:
        if isinstance(outputs, np.ndarray):
            return probabilities(outputs, self.temperature)
        return (outputs / self.temperature).softmax()

    def predictions(self, outputs: Array, top: int) -> list[list[Prediction]]:
        likeliest = np.argsort(-outputs, kind="stable")[:, :top]
        rows = zip(self.values(outputs), likeliest, strict=True)
        return [[Prediction(self.names[label], float(shares[label])) for label in labels] for shares, labels in rows]

    def answers(self, outputs: Array, plain: Array) -> Array:
        columns = outputs.argmax(1), plain.argmax(1), self.values(outputs).max(1)
        answers: Array = np.rec.fromarrays(columns, names="said,said_plain,probability")  # type: ignore[call-overload]
        return answers

    def counts(self, answers: Array, y: Array) -> list[Array]:
        """How many images of each class were answered rightly, and how many it has."""
        return [np.bincount(labels, minlength=len(self.names)) for labels in (y[answers["said"] == y], y)]

    def metric_of(self, answers: Array, y: Array) -> float:
        return float(np.mean(answers["said"] == y))

    def matrix(self, answers: Array, y: Array) -> Array:
        count = len(self.names)
        return np.bincount(y * count + answers["said"], minlength=count * count).reshape(count, count)

    def score(self, answers: Array, y: Array) -> Scores:
        """The balanced accuracy is the mean over the classes that have images.

        Precision, recall and F1 are means over those and any others that were answered.
        """
        right, counts = self.counts(answers, y)
        said = np.bincount(answers["said"], minlength=len(self.names))
        present = np.flatnonzero(counts)
        means = precision_recall_f1(right, said, counts)[:, said + counts > 0].mean(1)
        return {
            "accuracy": float(right.sum() / len(y)),
            "interval": interval(int(right.sum()), len(y)),
            "balanced_accuracy": float(np.mean(right[present] / counts[present])),
            "uneven_classes": bool(counts.max() > UNEVEN * counts[present].min()),
            **dict(zip(("precision", "recall", "f1"), means.tolist(), strict=True)),
            "per_class": {self.names[label]: float(right[label] / counts[label]) for label in present.tolist()},
            **({"confusion": self.matrix(answers, y).tolist()} if len(self.names) <= LARGEST_SCORED_MATRIX else {}),
        }

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        scores = {key: value for key, value in self.score(answers, y).items() if key != "per_class"}
        return scores | {"accuracy_no_tta": float(np.mean(answers["said_plain"] == y))}

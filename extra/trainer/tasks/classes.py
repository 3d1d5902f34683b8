"""Classification: each image has one class, and the model gives a logit for each."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.data.labels import class_numbers, count_classes
from extra.errors import DatasetError, UsageError, html_text
from extra.trainer.recipe import Recipe
from extra.trainer.report import charts
from extra.trainer.runs.history import Metric
from extra.trainer.tasks.base import Figure, Scores
from extra.trainer.tasks.calibration import temperature_where
from extra.trainer.tasks.labelled import MISTAKES, Doubts, Labelled, listed, places_of, precision_recall_f1

UNEVEN = 1.5  # classes count as uneven where the largest has over so many times the images of the smallest
LARGEST_SCORED_MATRIX = 1000  # classes, up to which a score has the confusion matrix
LARGEST_PRINTED_MATRIX = 30
LARGEST_MATRIX = 200  # classes; beyond that the report lists only the commonest confusions
_PLAINLY_WRONG = 0.05  # a label with less than this share of the best class's probability is not plausible
_LIKELY_WRONG = 0.02  # the audit calls a label likely wrong below this probability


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
    centred, rows = (logits - logits.max(1, keepdims=True)).astype(np.float32), np.arange(len(labels))
    doubt, runner_up = 1 / (len(labels) + 2), np.partition(centred, -2, 1)[:, -2]
    wanted = np.mean((1 - doubt) * centred[rows, labels] + doubt * runner_up)
    return temperature_where(lambda at: np.einsum("nk,nk->n", probabilities(centred, at), centred).mean(), wanted)


def interval(right: int, count: int) -> list[float]:
    """Wilson's 95% interval, which stays honest for few images and for accuracies near 1."""
    z = statistics.NormalDist().inv_cdf(0.975)
    half = z * math.sqrt(right * (count - right) / count + z * z / 4)
    low, high = ((right + z * z / 2 + side) / (count + z * z) for side in (-half, half))
    return [min(max(0.0, low), right / count), max(min(1.0, high), right / count)]


class Classes(Labelled):
    name, metric, exported, noun = "classes", "accuracy", "probabilities", "classes"
    sees_all = False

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

    def suited(self, recipe: Recipe) -> dict[str, Any]:
        return {}

    @property
    def curvature(self) -> float:
        return 0.1 / len(self.names)

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        if y.ndim == 2:  # each class's share of a mixed image
            return outputs.cross_entropy(y, reduction="sum", label_smoothing=recipe.label_smoothing)
        return outputs.sparse_categorical_crossentropy(y, label_smoothing=recipe.label_smoothing, reduction="sum")

    def merit(self, outputs: Any, y: Any) -> Any:
        return outputs.argmax(1) == y

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        centred = outputs.astype(np.float64) - outputs.max(1, keepdims=True)
        smoothing = recipe.label_smoothing if recipe else 0
        own = centred[np.arange(len(y)), y]
        losses: Array = np.log(np.exp(centred).sum(1)) - (1 - smoothing) * own - smoothing * centred.mean(1)
        return losses

    def slopes(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        outputs -= outputs.max(1, keepdims=True)
        rows = np.arange(len(y))
        own, odds = outputs[rows, y], np.exp(np.maximum(outputs, -40, out=outputs), out=outputs)
        losses = np.log(totals := odds.sum(1), dtype=np.float64) - own
        odds *= (weights / totals)[:, None]
        odds[rows, y] -= weights
        return losses, odds

    def calibrate(self, outputs: Array, y: Array) -> Array:
        self.temperature = fit_temperature(outputs, y)
        return outputs / self.temperature

    def doubts(self, outputs: Array, y: Array) -> Doubts:
        shares = self.values(outputs)
        own, best = shares[np.arange(len(y)), y], shares.argmax(1)
        likely = (own < _LIKELY_WRONG).tolist()
        return own >= _PLAINLY_WRONG * shares.max(1), (
            (row, {"suggested": self.names[best[row]], "score": 1 - float(own[row]), "likely": likely[row]})
            for row in np.flatnonzero(best != y).tolist()
        )

    def label(self, target: Array) -> str:
        return self.names[int(target)]

    def lead(self, outputs: Any) -> Any:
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

    def printed(self, prediction: list[Prediction], top: int) -> tuple[list[str], Scores]:
        rows: Any = [{"class": name, "probability": round(probability, 6)} for name, probability in prediction]
        columns = [text for name, probability in prediction for text in (name, f"{probability:.1%}")]
        return columns, rows[0] | ({"top": rows} if top > 1 else {})

    def answers(self, outputs: Array, plain: Array) -> Array:
        columns = outputs.argmax(1), plain.argmax(1), self.values(outputs).max(1)
        return np.rec.fromarrays(columns, names="said,said_plain,probability")  # type: ignore[call-overload]

    def _counts(self, answers: Array, y: Array) -> list[Array]:
        """How many images of each class were answered rightly, and how many it has."""
        return [np.bincount(labels, minlength=len(self.names)) for labels in (y[answers["said"] == y], y)]

    @property
    def followed(self) -> Metric:
        return Metric(self.metric, "accuracy", in_percent=True)

    def follow(self, answers: Array, y: Array) -> float:
        return float(np.mean(answers["said"] == y))

    def _matrix(self, answers: Array, y: Array) -> Array:
        count = len(self.names)
        return np.bincount(y * count + answers["said"], minlength=count * count).reshape(count, count)

    def score(self, answers: Array, y: Array) -> Scores:
        """The balanced accuracy is the mean over the classes that have images.

        Precision, recall and F1 are means over those and any others that were answered.
        """
        (right, counts), said = self._counts(answers, y), np.bincount(answers["said"], minlength=len(self.names))
        present, means = np.flatnonzero(counts), precision_recall_f1(right, said, counts)[:, said + counts > 0].mean(1)
        return {
            "accuracy": float(right.sum() / len(y)),
            "interval": interval(int(right.sum()), len(y)),
            "balanced_accuracy": float(np.mean(right[present] / counts[present])),
            "uneven_classes": bool(counts.max() > UNEVEN * counts[present].min()),
            **dict(zip(("precision", "recall", "f1"), means.tolist(), strict=True)),
            "per_class": {self.names[label]: float(right[label] / counts[label]) for label in present.tolist()},
            **({"confusion": self._matrix(answers, y).tolist()} if len(self.names) <= LARGEST_SCORED_MATRIX else {}),
        }

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        scores = {key: value for key, value in self.score(answers, y).items() if key != "per_class"}
        return scores | {"accuracy_no_tta": float(np.mean(answers["said_plain"] == y))}

    def remarks(self, scores: Scores, images: int) -> list[str]:
        """Results of format 1 have only the accuracy."""
        low, high = interval(round(scores["accuracy"] * images), images)
        remarks = [f"95% interval {low:.2%} to {high:.2%}"]
        if scores.get("uneven_classes"):
            remarks.append(f"balanced accuracy {scores['balanced_accuracy']:.2%}")
        if scores.get("accuracy_no_tta", scores["accuracy"]) != scores["accuracy"]:
            remarks.append(f"{scores['accuracy_no_tta']:.2%} without test-time views")
        return remarks

    def lines(self, scores: Scores) -> Iterator[str]:
        for name, accuracy in sorted(scores["per_class"].items(), key=lambda item: item[1]):
            yield f"{accuracy:8.1%}  {name}"
        yield "Means over the classes: precision {precision:.1%}, recall {recall:.1%}, F1 {f1:.1%}".format_map(scores)
        if len(self.names) <= LARGEST_PRINTED_MATRIX:
            yield "Confusion matrix. True classes run down, and predicted ones across in the same order:"
            yield from charts.text_table(
                [[name, *map(str, row)] for name, row in zip(self.names, scores["confusion"], strict=True)]
            )

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """It goes by the balanced accuracy, since always naming the largest class can score high."""
        scores, present = self.score(answers, y), len(np.unique(y))
        chance = 1 / (present if present > 1 else len(self.names))
        luck = min(3 * math.sqrt(chance * (1 - chance) / len(y)), (1 - chance) / 3)
        if (balanced := scores["balanced_accuracy"]) > chance + max(luck, min(0.6 * chance, 0.1)):
            return None
        kind = "balanced accuracy" if scores["uneven_classes"] else "accuracy"
        shown = balanced if scores["uneven_classes"] else scores["accuracy"]
        return f"its {kind} of {shown:.1%} is near chance, which is {chance:.1%}"

    def _confusions(self, answers: Array, y: Array) -> str:
        names, pairs = self.names, Counter(zip(y.tolist(), answers["said"].tolist(), strict=True))
        worst = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]][:10]
        rows = "".join(f"<tr><td>{html_text(names[a])}<td>{html_text(names[b])}<td>{count}" for (a, b), count in worst)
        table = f"<table><tr><th>Class<th>Taken for<th>Images{rows}</table>" if worst else ""
        if len(names) > LARGEST_MATRIX:
            return table
        about = "<p>True classes run down, predicted ones across. Mistakes are red, on a scale of their own.</p>"
        return f'{about}<div class="wide">{charts.confusion(names, self._matrix(answers, y))}</div>' + table * (
            len(names) > 20
        )

    def report(self, answers: Array, y: Array, figure: Figure) -> str:
        said, sure, names = answers["said"], answers["probability"], [*map(html_text, self.names)]
        wrong = np.flatnonzero(said != y)
        mistakes = "".join(
            figure(row, f"is {names[y[row]]}<br><b>{names[said[row]]}</b> {sure[row]:.0%}")
            for row in wrong[np.argsort(-sure[wrong], kind="stable")][:MISTAKES]
        )
        return f"""<h2>Accuracy of each class</h2>{charts.class_bars(self.names, *self._counts(answers, y))}
<h2>Confusion matrix</h2>{self._confusions(answers, y)}
<h2>The most confident mistakes</h2>{mistakes or "<p>There were none.</p>"}"""

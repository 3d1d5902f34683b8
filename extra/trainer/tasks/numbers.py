"""Regression: each image has one or more numbers. The model gives them in deviations from the training mean."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import DatasetError, html_text
from extra.system.progress import note
from extra.trainer.recipe import Recipe
from extra.trainer.report import charts
from extra.trainer.runs.history import Metric
from extra.trainer.tasks.base import Figure, Scores, TaskBase
from extra.trainer.tasks.labelled import MISTAKES, Columns, Doubts, Labelled, listed, places_of

RANGES = 5  # of the first column, which are the strata
UNSURE, LIKELY = 3, 5  # usual errors, from which the audit doubts a number
MOST_PLOTS = 12


class Value(NamedTuple):
    name: str
    value: float


def _errors(values: Array, y: Array) -> dict[str, Array]:
    """For each column. One that does not vary has an R² of 0, or of 1 if it is hit exactly."""
    true = y.astype(np.float64)
    squared, spread = np.square(values - true).mean(0), true.var(0)
    r2 = 1 - np.divide(squared, spread, out=(squared > 0).astype(np.float64), where=spread > 0)
    return {"mae": np.abs(values - true).mean(0), "rmse": np.sqrt(squared), "r2": r2}


def as_written(value: float) -> float:
    """The shortest decimal that is the same float32."""
    return float(str(np.float32(value)))


def _short(value: float) -> str:
    """Four digits, or all those before the point."""
    return f"{value:.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


class Numbers(Columns):
    name, metric, noun = "numbers", "r2", "numbers"
    stored, idle_fields = ("mean", "centre", "scale"), ("label_smoothing",)
    solver, curvature, penalties = "ridge", 1, (3000.0, 1000.0, 300.0, *Labelled.penalties, 0.01, 0.003, 0.001)
    mean: list[float]  # of the training images
    centre: list[float]  # a value is `centre + scale * output`
    scale: list[float]

    def prepare(self, y: Array, earlier: TaskBase | None) -> None:
        """A row of the head that is kept must keep its units."""
        self.mean, spread = y.mean(0, np.float64).tolist(), y.std(0, np.float64)
        if (constant := np.flatnonzero(np.ptp(y, axis=0) == 0)).size:
            raise DatasetError(
                f"The number {self.names[constant[0]]!r} is {y[0, constant[0]]:g} in every training image, so there is "
                "nothing to learn. Leave that column out, or add other images."
            )
        self.centre, self.scale = list(self.mean), spread.tolist()
        if isinstance(earlier, Numbers):
            for column, place in enumerate(places_of(self.names, earlier.names).tolist()):
                if place >= 0:
                    self.centre[column], self.scale[column] = earlier.centre[place], earlier.scale[place]

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        """Columns that are only numbered are taken in their order."""
        if names is None or any(all(map(str.isdecimal, own)) for own in (names, self.names)):
            self._check_width(y, source)
            return y
        if ((places := places_of(self.names, names)) < 0).any():
            raise DatasetError(
                f"{source} has the numbers {listed(names)}, and lacks the run's {self.names[places.argmin()]!r}. "
                "Name the columns as in training."
            )
        if len(names) > len(self.names):
            note(f"Of the numbers of {source}, only the run's are scored: {listed(self.names)}.")
        own: Array = y[:, places]
        return own

    def strata(self, y: Array) -> Array:
        low, high = np.quantile(y[:, 0], [0.01, 0.99])
        edges = np.linspace(low, high, RANGES + 1)[1:-1]
        return self._merged(np.searchsorted(edges, y[:, 0]))

    def taught(self, y: Array) -> Array:
        return np.arange(y.shape[1])

    def label(self, target: Array) -> str:
        pairs = zip(self.names, target.tolist(), strict=True)
        return "; ".join(f"{name} " * (len(self.names) > 1) + _short(value) for name, value in pairs)

    def for_device(self, y: Array) -> Array:
        scaled: Array = ((y - np.array(self.centre)) / self.scale).astype(np.float32)
        return scaled

    def rate_factors(self, recipe: Recipe) -> dict[str, float]:
        """The head steps by a batch's summed loss. A squared error does not level off, so a large batch overshoots."""
        return {"head_lr": min(1, 16 / recipe.images_per_step)}

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        return (outputs - y).square().sum() / 2

    def merit(self, outputs: Any, y: Any) -> Any:
        """Against the variance of all the training images."""
        return 1 - ((outputs - y) * (outputs - y)).mean(1)

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        return self.slopes(outputs, self.for_device(y), np.ones(len(y)))[0]

    def slopes(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        return np.square(outputs - y, dtype=np.float64).sum(1) / 2, (outputs - y) * weights[:, None]

    def doubts(self, outputs: Array, y: Array) -> Doubts:
        """A column's usual error is the deviation that its errors would have if the largest fifth were normal too."""
        errors = np.abs(outputs - self.for_device(y))
        sizes = errors / np.maximum(np.quantile(errors, 0.8, axis=0) / 1.28, 1e-6)
        worst, values = sizes.max(1).astype(np.float64), self.values(outputs)

        def finding(row: int) -> Scores:
            suggested = self.label(np.where(sizes[row] >= UNSURE, values[row], y[row]))
            return {
                "suggested": suggested,
                "score": float(1 - 1 / worst[row] ** 2),
                "likely": bool(worst[row] >= LIKELY),
            }

        return worst < LIKELY, ((row, finding(row)) for row in np.flatnonzero(worst >= UNSURE).tolist())

    def values(self, outputs: Any) -> Any:
        return outputs * np.array(self.scale, np.float32) + np.array(self.centre, np.float32)

    def predictions(self, outputs: Array, top: int) -> list[list[Value]]:
        return [list(map(Value, self.names, row)) for row in self.values(outputs).tolist()]

    def printed(self, prediction: list[Value], top: int) -> tuple[list[str], Scores]:
        values = {name: as_written(value) for name, value in prediction}
        return [text for name, value in prediction for text in (name, _short(value))], {"values": values}

    @property
    def followed(self) -> Metric:
        return Metric(self.metric, "R²")

    def score(self, answers: Array, y: Array) -> Scores:
        """Each is the mean over the columns. `guessing` has those of always answering the training mean."""
        own, guessing = _errors(self.values(answers), y), _errors(np.array(self.mean), y)

        def scores(places: Any) -> Scores:
            ours, theirs = ({key: float(np.mean(v[places])) for key, v in each.items()} for each in (own, guessing))
            return ours | {"guessing": theirs}

        return scores(...) | {"per_column": {name: scores(place) for place, name in enumerate(self.names)}}

    def remarks(self, scores: Scores, images: int) -> list[str]:
        guess = scores["guessing"]
        return [
            f"MAE {_short(scores['mae'])}, RMSE {_short(scores['rmse'])}",
            f"guessing the mean: R² {guess['r2']:z.3f}, MAE {_short(guess['mae'])}, RMSE {_short(guess['rmse'])}",
        ]

    def _table(self, scores: Scores) -> list[list[str]]:
        def cells(own: Scores) -> list[str]:
            return [f"{own['r2']:z.3f}", _short(own["mae"]), _short(own["rmse"])]

        header = ["Number", "R²", "MAE", "RMSE", "Guessing: R²", "MAE", "RMSE"]
        return [header, *([name, *cells(own), *cells(own["guessing"])] for name, own in scores["per_column"].items())]

    def lines(self, scores: Scores) -> Iterator[str]:
        return charts.text_table(self._table(scores))

    def near_chance(self, answers: Array, y: Array) -> str | None:
        scores = self.score(answers, y)
        ratio = np.mean([own["rmse"] / (own["guessing"]["rmse"] or 1) for own in scores["per_column"].values()])
        how = "worse" if ratio > 1 else "little better"
        return f"its R² of {scores['r2']:z.3f} is {how} than guessing the mean" if ratio > 0.975 else None

    def report(self, answers: Array, y: Array, figure: Figure) -> str:
        values, shown = self.values(answers), self.names[:MOST_PLOTS]
        plots = "".join(charts.scatter(name, y[:, place], values[:, place]) for place, name in enumerate(shown))
        mistakes = "".join(
            figure(row, f"is {html_text(self.label(y[row]))}<br><b>{html_text(self.label(values[row]))}</b>")
            for row in np.argsort(-self.losses(answers, y), kind="stable")[:MISTAKES]
        )
        first = f" These are the first {MOST_PLOTS} numbers." * (len(self.names) > MOST_PLOTS)
        return f"""<h2>Each number</h2>
<p>The errors are in its own units. Guessing answers the training images' mean.</p>
{charts.table(self._table(self.score(answers, y)))}
<h2>Predicted against true</h2><p>A right answer lies on the dashed line.{first}</p>{plots}
<h2>The largest errors</h2>{mistakes}"""

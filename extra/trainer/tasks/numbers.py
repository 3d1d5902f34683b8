"""Regression: each image has one or more numbers. The model gives them standardised."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.progress import note
from extra.trainer.recipe import Recipe
from extra.trainer.runs.summary import jackknife_interval
from extra.trainer.tasks.labelled import Columns, listed, places_of
from extra.trainer.tasks.task import Scores

RANGES = 5  # of the first column, which are the strata
# A number has new units if its spread has changed by this factor, or its mean by so many standard deviations.
# Training makes up for less, since an offset needs only the head's bias.
NEW_SCALE = 1.5
NEW_OFFSET = 10


class Value(NamedTuple):
    name: str
    value: float


def _errors(values: Array, y: Array) -> dict[str, Array]:
    """For each column. One that does not vary has an R² of 0, or of 1 if it is hit exactly."""
    true = y.astype(np.float64)
    squared = np.square(values - true).mean(0)
    spread = true.var(0)
    r2 = 1 - np.divide(squared, spread, out=(squared > 0).astype(np.float64), where=spread > 0)
    return {"mae": np.abs(values - true).mean(0), "rmse": np.sqrt(squared), "r2": r2}


class Numbers(Columns):
    name = noun = "numbers"
    metric = "r2"
    stored = ("mean", "centre", "scale")
    idle_fields = ("label_smoothing",)
    mean: list[float]  # of the training images
    centre: list[float]  # a value is `centre + scale * output`
    scale: list[float]

    def prepare(self, y: Array) -> None:
        if (constant := np.flatnonzero(np.ptp(y, axis=0) == 0)).size:
            raise DatasetError(
                f"The number {self.names[constant[0]]!r} is {y[0, constant[0]]:g} in every training image, so there is "
                "nothing to learn. Leave that column out, or add other images."
            )
        self.mean = y.mean(0, np.float64).tolist()
        self.centre = list(self.mean)
        self.scale = y.std(0, np.float64).tolist()

    def inherit(self, parent: Self, follows_new_units: bool) -> None:
        """A row of the head that is kept keeps its meaning: in the same units, or standardised in new ones."""
        for column, place in enumerate(places_of(self.names, parent.names).tolist()):
            if place < 0:
                continue
            factor = self.scale[column] / parent.scale[place]
            offset = abs(self.centre[column] - parent.centre[place]) / parent.scale[place]
            if follows_new_units and (max(factor, 1 / factor) > NEW_SCALE or offset > NEW_OFFSET):
                note(
                    f"{self.names[column]!r} was about {parent.centre[place]:.4g} ± {parent.scale[place]:.3g}, and is "
                    f"{self.centre[column]:.4g} ± {self.scale[column]:.3g}, so it is taken to have new units."
                )
            else:
                self.centre[column] = parent.centre[place]
                self.scale[column] = parent.scale[place]

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        """Columns that are only numbered are taken in their order."""
        if names is None or any(all(map(str.isdecimal, own)) for own in (names, self.names)):
            self.check_width(y, source)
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

    def for_device(self, y: Array) -> Array:
        scaled: Array = ((y - np.array(self.centre)) / self.scale).astype(np.float32)
        return scaled

    def rate_factors(self, recipe: Recipe) -> dict[str, float]:
        """The head steps by a batch's summed loss. A squared error does not level off, so a large batch overshoots."""
        return {"head_lr": min(1, 16 / recipe.images_per_step)}

    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        return (outputs - y).square().sum() / 2

    def batch_metric(self, outputs: Any, y: Any) -> Any:
        """Against the variance of all the training images."""
        return 1 - ((outputs - y) * (outputs - y)).mean(1)

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        losses: Array = np.square(outputs - self.for_device(y), dtype=np.float64).sum(1) / 2
        return losses

    def values(self, outputs: Any) -> Any:
        return outputs * np.array(self.scale, np.float32) + np.array(self.centre, np.float32)

    def predictions(self, outputs: Array, top: int) -> list[list[Value]]:
        return [list(map(Value, self.names, row)) for row in self.values(outputs).tolist()]

    def metric_of(self, answers: Array, y: Array) -> float:
        return float(_errors(self.values(answers), y)["r2"].mean())

    def score(self, answers: Array, y: Array) -> Scores:
        """Each is the mean over the columns. `guessing` has those of always answering the training mean."""
        own = _errors(self.values(answers), y)
        guessing = _errors(np.array(self.mean), y)

        def scores(places: Any) -> Scores:
            ours, theirs = ({key: float(np.mean(v[places])) for key, v in each.items()} for each in (own, guessing))
            return ours | {"guessing": theirs}

        return scores(...) | {"per_column": {name: scores(place) for place, name in enumerate(self.names)}}

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        interval = jackknife_interval(lambda rows: self.metric_of(answers[rows], y[rows]), len(y))
        return self.score(answers, y) | {"interval": interval}

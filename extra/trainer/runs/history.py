"""A run's record of its steps, which becomes metrics.jsonl."""

import math
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array


class Metric(NamedTuple):
    """The score that is followed beside the loss."""

    key: str
    title: str
    in_percent: bool = False

    def text(self, value: float, decimals: int = 1) -> str:
        """`decimals` are those of a percentage."""
        return f"{value:.{decimals}%}" if self.in_percent else f"{value:.4g}" if self.key == "loss" else f"{value:z.3f}"


class History:
    """`values` has a row for each step: its loss and `metric`, and then validation's, which are NaN for most steps.

    A step's own metric is NaN too, where the task has none for a batch.
    """

    def __init__(self, steps: int, steps_per_epoch: int, metric: Metric, validates_every: int | None = None) -> None:
        self._metric, self._every = metric, validates_every or steps_per_epoch
        self.values, self._steps_per_epoch, self._length = np.empty((steps, 4), np.float32), steps_per_epoch, 0

    def __len__(self) -> int:
        return self._length

    def extend(self, rows: Array) -> None:
        added = self.values[self._length : self._length + len(rows)]
        added[:], added[:, : rows.shape[1]] = np.nan, rows
        self._length += len(rows)

    @property
    def validated(self) -> Array:
        """The steps after which validation was scored, counted from 1."""
        ends = np.unique([*range(self._every, len(self), self._every), *[len(self)] * bool(self)])
        steps: Array = ends[~np.isnan(self.values[ends - 1, 3])] if len(ends) else np.zeros(0, np.int64)
        return steps

    @property
    def best_step(self) -> int:
        """The first step with the best validation score, or 0."""
        steps = self.validated
        sign = -1 if self._metric.key == "loss" else 1
        return int(steps[(sign * self.values[steps - 1, 3]).argmax()]) if len(steps) else 0

    @property
    def epochs_since_best(self) -> int:
        return int(np.sum(self.validated > self.best_step))

    def latest(self) -> str:
        """For the progress bar."""
        scores = self.values[max(0, len(self) - self._every) : len(self), 3]
        score = next(iter(scores[~np.isnan(scores)][::-1]), math.nan)
        return f"loss {self.values[len(self) - 1, 0]:.3f}" + f", val {self._metric.text(score)}" * (
            not math.isnan(score)
        )

    def rows(self, first: int = 0) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without those of the `first` steps."""
        train, val = f"train_{self._metric.key}", f"val_{self._metric.key}"
        return [
            {"step": at + 1, "epoch": at // self._steps_per_epoch, "loss": loss}
            | ({} if math.isnan(score) else {train: round(score, 6)})
            | (
                {}
                if math.isnan(val_score)
                else {"val_loss": val_loss, val: round(val_score, 6)} | {"val_loss": val_loss}
            )
            for at, (loss, score, val_loss, val_score) in enumerate(self.values[first : len(self)].tolist(), first)
        ]

    def loss_fell(self) -> bool:
        """Whether it ends lower than it began, by more than batches differ. A very short run shows nothing."""
        losses, count = self.values[: len(self), 0].astype(np.float64), min(10, len(self) // 4)
        if count < 3:
            return True
        noise = np.median(np.abs(np.diff(losses[len(self) // 2 :])))  # about one deviation of a batch's loss
        return bool(losses[:count].mean() - losses[-count:].mean() > 2 * noise * math.sqrt(2 / count))

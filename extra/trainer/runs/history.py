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
        if self.in_percent:
            return f"{value:.{decimals}%}"
        return f"{value:.4g}" if self.key == "loss" else f"{value:z.3f}"


class History:
    """`values` has a row for each step, in the columns below. What a step lacks is NaN, as validation is for most."""

    LOSS, SCORE, VAL_LOSS, VAL_SCORE, LR, SECONDS = range(6)

    def __init__(self, steps: int, steps_per_epoch: int, metric: Metric) -> None:
        self.values = np.full((steps, 6), np.nan, np.float32)
        self._metric = metric
        self._steps_per_epoch = steps_per_epoch
        self._length = 0
        self.validated: list[int] = []  # the steps after which validation was scored, counted from 1

    def __len__(self) -> int:
        return self._length

    def extend(self, rows: Array) -> None:
        """`rows` may have only the first columns."""
        first = self._length
        self._length += len(rows)
        self.values[first : self._length, : rows.shape[1]] = rows
        has_score = ~np.isnan(self.values[first : self._length, self.VAL_SCORE])
        self.validated += (first + 1 + np.flatnonzero(has_score)).tolist()

    def add_validation(self, loss: float, score: float) -> None:
        """For the last step."""
        self.values[self._length - 1, [self.VAL_LOSS, self.VAL_SCORE]] = loss, score
        self.validated.append(self._length)

    def val_score(self, step: int) -> float:
        return float(self.values[step - 1, self.VAL_SCORE])

    @property
    def best_step(self) -> int:
        """The first step with the best validation score, or 0."""
        best = min if self._metric.key == "loss" else max
        return best(self.validated, key=self.val_score, default=0)

    @property
    def epochs_since_best(self) -> int:
        best_step = self.best_step
        return sum(step > best_step for step in self.validated)

    def latest(self) -> str:
        """For the progress bar."""
        text = f"loss {self.values[len(self) - 1, self.LOSS]:.3f}"
        if self.validated:
            text += f", val {self._metric.text(self.val_score(self.validated[-1]))}"
        return text

    def _row(self, at: int) -> dict[str, Any]:
        loss, score, val_loss, val_score, lr, seconds = self.values[at].tolist()
        row = {
            "step": at + 1,
            "epoch": at // self._steps_per_epoch,
            "loss": loss,
            f"train_{self._metric.key}": round(score, 6),
            "lr": float(f"{lr:.6g}"),
            "seconds": round(seconds, 3),
            f"val_{self._metric.key}": round(val_score, 6),
            "val_loss": val_loss,
        }
        return {key: value for key, value in row.items() if not math.isnan(value)}

    def rows(self, first: int = 0) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without those of the `first` steps."""
        return [self._row(at) for at in range(first, len(self))]

    def loss_fell(self) -> bool:
        """Whether it ends lower than it began, by more than batches differ. A very short run shows nothing."""
        losses = self.values[: len(self), self.LOSS].astype(np.float64)
        count = min(10, len(self) // 4)
        if count < 3:
            return True
        noise = np.median(np.abs(np.diff(losses[len(self) // 2 :])))  # about one standard deviation of a batch's loss
        return bool(losses[:count].mean() - losses[-count:].mean() > 2 * noise * math.sqrt(2 / count))

"""A run's record of its steps, in memory and as metrics.jsonl."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.system.files import write_whole
from extra.trainer.runs.folder import METRICS, writing


class History:
    """`values` has a row for each step: its loss and accuracy, and then validation's, which are NaN within an epoch."""

    def __init__(self, steps: int, steps_per_epoch: int) -> None:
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
        ends = np.unique([*range(self._steps_per_epoch, len(self), self._steps_per_epoch), *[len(self)] * bool(self)])
        steps: Array = ends[~np.isnan(self.values[ends - 1, 3])] if len(ends) else np.zeros(0, np.int64)
        return steps

    @property
    def best_step(self) -> int:
        """The first step with the highest validation accuracy, or 0."""
        steps = self.validated
        return int(steps[self.values[steps - 1, 3].argmax()]) if len(steps) else 0

    @property
    def epochs_since_best(self) -> int:
        return int(np.sum(self.validated > self.best_step))

    def latest(self) -> str:
        """For the progress bar."""
        last = (
            len(self)
            if not math.isnan(self.values[len(self) - 1, 3])
            else len(self) - len(self) % self._steps_per_epoch
        )
        accuracy = self.values[last - 1, 3] if last else math.nan
        return f"loss {self.values[len(self) - 1, 0]:.3f}" + f", val {accuracy:.1%}" * (not math.isnan(accuracy))

    def rows(self, first: int = 0) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without those of the `first` steps."""
        return [
            {"step": at + 1, "epoch": at // self._steps_per_epoch, "loss": loss, "train_accuracy": round(accuracy, 6)}
            | ({} if math.isnan(val_accuracy) else {"val_loss": val_loss, "val_accuracy": round(val_accuracy, 6)})
            for at, (loss, accuracy, val_loss, val_accuracy) in enumerate(
                self.values[first : len(self)].tolist(), first
            )
        ]


def write_metrics(folder: Path, history: History, first: int) -> None:
    """Adds rows. From step 0 it writes the file anew, without what a killed run wrote after its checkpoint."""
    lines = "".join(json.dumps(row) + "\n" for row in history.rows(first)).encode()
    with writing(folder):
        if first:
            with open(folder / METRICS, "ab") as file:
                file.write(lines)
        else:
            write_whole(folder / METRICS, lines)

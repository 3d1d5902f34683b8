"""What classes, tags and numbers share: an output for each name."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.data.labels import target_rows
from extra.errors import UsageError
from extra.trainer.tasks.task import Task, described

SMALLEST_STRATUM = 10  # rows, so that a tenth of it can be held out


def places_of(names: Sequence[str], among: Sequence[str]) -> Array:
    """Each name's place among others, or -1. Letter case counts only where it tells two of those apart."""
    folded = [name.casefold() for name in among]
    places = {name: place for place, name in enumerate(folded)} if len(set(folded)) == len(folded) else {}
    places |= {name: place for place, name in enumerate(among)}
    return np.array([places.get(name, places.get(name.casefold(), -1)) for name in names], np.int64)


def listed(names: Sequence[str], most: int = 5) -> str:
    first = ", ".join(map(repr, names[:most]))
    return f"{first} and others" if len(names) > most else first


def precision_recall_f1(hits: Array, said: Array, true: Array) -> Array:
    """From counts for each class or tag. A share of nothing is 0."""
    return np.array([hits / np.maximum(said, 1), hits / np.maximum(true, 1), 2 * hits / np.maximum(said + true, 1)])


class Labelled(Task):
    idle_fields: tuple[str, ...] = ()

    @abstractmethod
    def taught(self, y: Array) -> Array:
        """The places of the names that these targets have examples of."""

    def inherit(self, parent: Self, follows_new_units: bool) -> None:
        """Takes over what the run that it continues from has learnt beside the weights. `prepare` comes first."""

    def unsmoothing(self, smoothing: float) -> float:
        """The temperature that undoes so much label smoothing."""
        return 1

    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        shape = returned.shape if isinstance(returned, type(x)) else ()
        count = len(self.names)
        if len(shape) != 2 or shape[0] != x.shape[0] or shape[1] < count:
            kind = "logits" if self.exported == "probabilities" else "values"
            raise UsageError(
                f"The model gives {described(returned)} for images of {x.shape}. Have it give {count} {kind} an image."
            )
        outputs: Tensor = returned[:, :count].float()
        return outputs


class Columns(Labelled):
    """A task whose targets have a column for each name."""

    def targets(self, y: Array, origin: str) -> Array:
        return target_rows(self.noun, y, origin, error=UsageError)

    def of(self, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        task = super().of(targets, names, source)
        for split, y in targets.items():
            task.check_width(y, f"`{split}`")
        return task

    def check_width(self, y: Array, origin: str) -> None:
        if y.shape[1] != len(self.names):
            raise UsageError(
                f"{origin} has {y.shape[1]} {self.noun} in a row, but there are {len(self.names)}: "
                f"{listed(self.names)}. Give a column for each."
            )

    @staticmethod
    def _merged(strata: Array) -> Array:
        """Small strata become one, which joins the largest if it is small too."""
        merged = np.where(np.bincount(strata)[strata] < SMALLEST_STRATUM, 0, strata + 1)
        counts = np.bincount(merged)
        return np.where(counts[merged] < SMALLEST_STRATUM, counts.argmax(), merged)

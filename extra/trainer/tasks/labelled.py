"""What classes, tags and numbers share: an output for each name, a head that can be solved for, and an audit."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from tinygrad import Tensor

from extra import augment
from extra.data.dataset import Array
from extra.data.labels import target_rows
from extra.errors import UsageError
from extra.trainer.recipe import Recipe
from extra.trainer.tasks.base import Scores
from extra.trainer.tasks.task import Task

MISTAKES = 24  # that a report shows
SMALLEST_STRATUM = 10  # rows, so that a tenth of it can be held out
Doubts = tuple[Array, Iterator[tuple[int, Scores]]]


def places_of(names: Sequence[str], among: Sequence[str]) -> Array:
    """Each name's place among others, or -1. Letter case counts only where it tells two of those apart."""
    folded = [name.casefold() for name in among]
    places = {name: place for place, name in enumerate(folded)} if len(set(folded)) == len(folded) else {}
    places |= {name: place for place, name in enumerate(among)}
    return np.array([places.get(name, places.get(name.casefold(), -1)) for name in names], np.int64)


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + " and others" * (len(names) > most)


def precision_recall_f1(hits: Array, said: Array, true: Array) -> Array:
    """From counts for each class or tag. A share of nothing is 0."""
    return np.array([hits / np.maximum(said, 1), hits / np.maximum(true, 1), 2 * hits / np.maximum(said + true, 1)])


class Labelled(Task):
    idle_fields: tuple[str, ...] = ()
    # On a head's squared weights, against the summed loss. They are tried in this order.
    penalties: tuple[float, ...] = (100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
    solver = "logistic"  # what its head is called
    is_local = False  # whether the answer often lies in a small part of the picture

    @property
    @abstractmethod
    def curvature(self) -> float:
        """About the second derivative of a row's loss by one output, which scales the solver's steps."""

    @abstractmethod
    def slopes(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's plain loss, and the gradient of their weighted sum. It may overwrite `outputs`.

        `y` is as `for_device` gives it.
        """

    @abstractmethod
    def doubts(self, outputs: Array, y: Array) -> Doubts:
        """By held-out outputs: which targets are plausible, and a finding for each that looks wrong.

        A finding has what is `suggested`, a `score` up to 1, and whether the mistake is `likely`.
        """

    @abstractmethod
    def label(self, target: Array) -> str:
        """One row's target in words."""

    @abstractmethod
    def printed(self, prediction: Any, top: int) -> tuple[list[str], Scores]:
        """One image's prediction as the columns of a line, and as the fields of JSON."""

    @abstractmethod
    def taught(self, y: Array) -> Array:
        """The places of the names that these targets have examples of."""

    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        shape, count = list(returned.shape) if isinstance(returned, type(x)) else [], len(self.names)
        if len(shape) != 2 or shape[0] != x.shape[0] or shape[1] < count:
            what, kind = (
                getattr(returned, "shape", f"a {type(returned).__name__}"),
                "logits" if self.exported == "probabilities" else "values",
            )
            raise UsageError(f"The model gives {what} for images of {x.shape}. Have it give {count} {kind} an image.")
        return returned[:, :count].float()

    def mixed(self, x: Tensor, y: Tensor, draws: Any, recipe: Recipe) -> tuple[Tensor, Tensor]:
        for wanted, mix in ((recipe.cutmix, augment.cutmix), (recipe.mixup, augment.mixup)):
            if wanted:
                x, y = mix(x, y, draws, len(self.names))
        return x, y


class Columns(Labelled):
    """A task whose targets have a column for each name."""

    is_local = True

    def targets(self, y: Array, origin: str) -> Array:
        return target_rows(self.noun, y, origin, error=UsageError)

    def of(self, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        task = super().of(targets, names, source)
        for split, y in targets.items():
            task._check_width(y, f"`{split}`")
        return task

    def _check_width(self, y: Array, origin: str) -> None:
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

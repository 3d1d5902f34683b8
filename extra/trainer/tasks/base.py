"""What the trainer asks of a task beyond the few public methods of `Task`. The defaults suit a user's own."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.trainer.recipe import Recipe
from extra.trainer.runs.history import Metric

Scores = dict[str, Any]
Figure = Callable[[int, str], str]  # draws a row's image over a caption in HTML


class TaskBase(ABC):
    """Arrays have a row for each image. The trainer knows nothing else about targets or about a model's outputs."""

    names: tuple[str, ...] = ()  # one for each of the model's outputs
    temperature: float = 1  # by which `calibrate` may have the outputs divided
    metric = "loss"
    stored: tuple[str, ...] = ()
    noun, exported = "outputs", "values"  # what the `names` are; the name of an exported model's output
    sees_all = True  # whether a run on arrays squashes a later picture to their size, and does not crop it
    calibrates: str | None = None  # what it cannot choose without held-out images
    idle_fields: tuple[str, ...] = ("mixup", "cutmix")  # of a recipe

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor: ...

    @abstractmethod
    def values(self, outputs: Any) -> Any: ...

    @abstractmethod
    def score(self, answers: Array, y: Array) -> Scores: ...

    # The targets

    def of(self, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        """A copy of itself for the targets of each split."""
        task, count = copy.copy(self), math.prod(targets["train"].shape[1:])
        task.names = tuple(map(str, self.names or names or range(count)))
        return task

    def prepare(self, y: Array, earlier: "TaskBase | None") -> None:  # noqa: B027  (most need nothing)
        """Shows it the targets that train, and the task of a run whose head it goes on with."""

    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        """The targets of another set, which may have other `names`, in this task's terms."""
        return y

    def strata(self, y: Array) -> Array:
        """Numbers the groups of rows that a hold-out, a fold and a balanced epoch each draw from evenly."""
        return np.zeros(len(y), np.int64)

    def for_device(self, y: Array) -> Array:
        """The targets as a loss takes them."""
        return y.astype(np.float32 if y.dtype.kind == "f" else np.int32)

    # Training

    def suited(self, recipe: Recipe) -> dict[str, Any]:
        """The fields that it wants otherwise than a preset for classes has them, unless the user gives them."""
        return {"flip": False, "shift": 0, "crop_scale": 1, "label_smoothing": 0}

    def rate_factors(self, recipe: Recipe) -> dict[str, float]:
        """For the rates of the presets' net, which were tuned for classes."""
        return {}

    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        """Checks what a model returned for the images `x`, and gives a float32 row for each."""
        if not isinstance(returned, type(x)) or returned.shape[:1] != x.shape[:1]:
            what = getattr(returned, "shape", f"a {type(returned).__name__}")
            raise UsageError(f"The model gives {what} for images of {x.shape}. Have it give a row for each image.")
        return returned.reshape(x.shape[0], -1).float()

    def mixed(self, x: Tensor, y: Tensor, draws: Any, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """Applies those of the recipe's augmentations that change the targets too."""
        return x, y

    def merit(self, outputs: Any, y: Any) -> Any:
        """Each row's part in the metric, if that is a mean over rows. They are Tensors or arrays, as `loss` takes."""
        return None

    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        """Each row's share of the loss that the recipe trains by, or else of the plain one, in float64."""
        total = self.loss(Tensor(outputs), Tensor(self.for_device(y)), recipe or Recipe(label_smoothing=0)).sum().item()
        return np.full(len(y), total / len(y))

    def calibrate(self, outputs: Array, y: Array) -> Array:
        """Learns from held-out images how far to trust the outputs, and returns them calibrated."""
        return outputs

    # Answers

    def lead(self, outputs: Any) -> Any:
        """A column: how far each row's outputs are from another answer. With all zeros, every image gets the views."""
        return outputs[:, :1] * 0

    def predictions(self, outputs: Array, top: int) -> list[Any]:
        """What `Run.predict` gives."""
        return list(self.values(outputs))

    def answers(self, outputs: Array, plain: Array) -> Array:
        """What `score` and `report` need of each row. `plain` is the outputs without test-time views."""
        return outputs

    @property
    def followed(self) -> Metric:
        return Metric(self.metric, self.metric.replace("_", " "))

    def _with_metric(self, scores: Scores) -> Scores:
        if self.metric not in scores:
            raise UsageError(f"The task's metric is {self.metric!r}, and its `score` gives no such key. Add it there.")
        return scores

    def follow(self, answers: Array, y: Array) -> float:
        """The metric alone, for validation."""
        return float(self._with_metric(self.score(answers, y))[self.metric])

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        """What result.json says of the score. These images may be the ones that `calibrated` it."""
        return {key: np.asarray(value).tolist() for key, value in self._with_metric(self.score(answers, y)).items()}

    def remarks(self, scores: Scores, images: int) -> list[str]:
        """What stands in brackets after the metric."""
        return []

    def in_words(self, scores: Scores, images: int, split: str) -> str:
        """A score or a result as part of a sentence."""
        remarks, metric = "; ".join(self.remarks(scores, images)), self.followed
        words = f"{metric.title} {metric.text(scores[metric.key], 2)} on {images:,} {split} images"
        return f"{words} ({remarks})" if remarks else words

    def lines(self, scores: Scores) -> Iterator[str]:
        """What the command `evaluate` prints below that."""
        return iter(())

    def near_chance(self, answers: Array, y: Array) -> str | None:
        """A clause that says so, if the answers are little better than guesses."""
        return None

    def report(self, answers: Array, y: Array, figure: Figure) -> str:
        """Its part of report.html."""
        return ""

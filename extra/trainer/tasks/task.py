"""The learning problem: its targets, its loss, its score, and how outputs become answers."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.trainer.recipe import Recipe

Scores = dict[str, Any]


class Task(ABC):
    """What a model is to learn. Derive from it and write `loss`; all else has a default.

        class Distance(Task):
            def loss(self, outputs, y, recipe):
                return (outputs - y).abs().sum()

        run = fit((x, y), model=model, task=Distance())

    `outputs` is always what the model returned, flattened to a row for each image. `metric` is the key of `score` that
    validation follows: more is better, unless it is "loss". `stored` names the attributes, as JSON can hold them, that
    are saved with a run. docs/tasks.md has an example.
    """

    names: tuple[str, ...] = ()  # one for each of the model's outputs
    temperature: float = 1  # by which `calibrate` may have the outputs divided
    metric = "loss"
    stored: tuple[str, ...] = ()
    noun = "outputs"  # what the `names` are
    exported = "values"  # the name of an exported model's output
    sees_all = True  # whether a run on arrays squashes a later picture to their size, and does not crop it
    calibrates: str | None = None  # what it cannot choose without held-out images
    idle_fields: tuple[str, ...] = ("mixup", "cutmix")  # of a recipe
    # The fields that it wants otherwise than a preset for classes has them, unless the user gives them.
    suited: Mapping[str, Any] = {"flip": False, "shift": 0, "crop_scale": 1, "label_smoothing": 0}

    def __init__(self, names: Sequence[str] = (), temperature: float = 1) -> None:
        self.names = tuple(names or self.names)
        self.temperature = temperature

    @property
    def name(self) -> str:
        """By this a saved run knows it."""
        return type(self).__name__

    # What a task of your own may override

    def targets(self, y: Array, origin: str) -> Array:
        """What `loss` and `score` get of a column that was given as `y`. `origin` names it, for an error."""
        return y

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        """The sum over a batch, or a value for each row."""

    def values(self, outputs: Any) -> Any:
        """What `Run.predict` and an exported model give. It is called with arrays, and with Tensors to export."""
        return outputs

    def score(self, answers: Array, y: Array) -> Scores:
        """What `Run.evaluate` gives for the outputs, and what result.json has."""
        return {"loss": float(self.losses(answers, y).mean())}

    # The targets

    def of(self, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        """A copy of itself for the targets of each split."""
        task = copy.copy(self)
        count = math.prod(targets["train"].shape[1:])
        task.names = tuple(map(str, self.names or names or range(count)))
        return task

    def prepare(self, y: Array) -> None:  # noqa: B027  (most need nothing)
        """Shows it the targets that train."""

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

    def rate_factors(self, recipe: Recipe) -> dict[str, float]:
        """For the learning rates of the presets' net, which were tuned for classes."""
        return {}

    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        """Checks what a model returned for the images `x`, and gives a float32 row for each."""
        if not isinstance(returned, type(x)) or returned.shape[:1] != x.shape[:1]:
            raise UsageError(
                f"The model gives {described(returned)} for images of {x.shape}. Have it give a row for each image."
            )
        return returned.reshape(x.shape[0], -1).float()

    def batch_metric(self, outputs: Any, y: Any) -> Any:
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

    def margin(self, outputs: Any) -> Any:
        """A column: how far each row's outputs are from another answer. With all zeros, every image gets the views."""
        return outputs[:, :1] * 0

    def predictions(self, outputs: Array, top: int) -> list[Any]:
        """What `Run.predict` gives."""
        return list(self.values(outputs))

    def answers(self, outputs: Array, plain: Array) -> Array:
        """What `score` needs of each row. `plain` is the outputs without test-time views."""
        return outputs

    def metric_of(self, answers: Array, y: Array) -> float:
        """The metric alone, for validation."""
        return float(self.result(answers, y, calibrated=False)[self.metric])

    def result(self, answers: Array, y: Array, calibrated: bool) -> Scores:
        """What result.json says of the score. These images may be the ones that `calibrated` it."""
        scores = self.score(answers, y)
        if self.metric not in scores:
            raise UsageError(f"The task's metric is {self.metric!r}, and its `score` gives no such key. Add it there.")
        return {key: np.asarray(value).tolist() for key, value in scores.items()}


def stored_values(task: Task) -> dict[str, Any]:
    return {name: np.asarray(getattr(task, name)).tolist() for name in task.stored}


def described(returned: Any) -> object:
    """What a model or a function of the user's returned, for an error."""
    return getattr(returned, "shape", f"a {type(returned).__name__}")

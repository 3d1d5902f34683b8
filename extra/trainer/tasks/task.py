"""The class from which a user derives a task."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from tinygrad import Tensor

from extra.data.dataset import Array
from extra.trainer.recipe import Recipe
from extra.trainer.tasks.base import Scores, TaskBase


class Task(TaskBase):
    """What a model is to learn. Derive from it and write `loss`; all else has a default.

        class Distance(Task):
            def loss(self, outputs, y, recipe):
                return (outputs - y).abs().sum()

        run = fit((x, y), model=model, task=Distance())

    `outputs` is always what the model returned, flattened to a row for each image. `metric` is the key of `score` that
    validation follows: more is better, unless it is "loss". `stored` names the attributes, as JSON can hold them, that
    are saved with a run. docs/tasks.md has an example.
    """

    def __init__(self, names: Sequence[str] = (), temperature: float = 1) -> None:
        self.names, self.temperature = tuple(names or self.names), temperature

    @property
    def name(self) -> str:
        """By this a saved run knows it."""
        return type(self).__name__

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

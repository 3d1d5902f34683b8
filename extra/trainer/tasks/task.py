"""All that the trainer asks of a task. It knows nothing else about targets or about a model's outputs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from tinygrad import Tensor

from extra.data.dataset import Array
from extra.trainer.recipe import Recipe

Scores = dict[str, Any]


class Task(ABC):
    """The targets, the loss, the metrics, and how outputs become answers. Arrays have a row for each image."""

    name: ClassVar[str]
    metric: ClassVar[str]  # what is followed beside the loss: a share, of which more is better
    exported: ClassVar[str]  # the name of an exported model's output
    noun: ClassVar[str]  # what the `names` are, in the plural

    def __init__(self, names: Sequence[str], temperature: float = 1) -> None:
        """`names` has one for each of the model's outputs, and `temperature` is what `calibrate` sets."""
        self.names, self.temperature = tuple(names), temperature

    # The targets

    @classmethod
    @abstractmethod
    def targets(cls, y: Array, origin: str) -> Array:
        """A user's column as checked targets. `origin` begins the message of an error."""

    @classmethod
    @abstractmethod
    def of(cls, targets: Mapping[str, Array], names: Sequence[str] | None, source: str) -> Self:
        """The task that the targets of each split pose."""

    @abstractmethod
    def matched(self, y: Array, names: Sequence[str] | None, source: str) -> Array:
        """The targets of another set, which may have other `names`, in this task's terms."""

    @abstractmethod
    def strata(self, y: Array) -> Array:
        """Numbers the groups of rows that a hold-out, a fold and a balanced epoch each draw from evenly."""

    @abstractmethod
    def label(self, target: Array) -> str:
        """One row's target in words."""

    @abstractmethod
    def for_device(self, y: Array) -> Array:
        """The targets in the type that a step takes."""

    # Training by steps

    @abstractmethod
    def outputs(self, returned: Any, x: Tensor) -> Tensor:
        """Checks what a model returned for the images `x`, and gives a float32 row for each."""

    @abstractmethod
    def mixed(self, x: Tensor, y: Tensor, draws: Any, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """Applies those of the recipe's augmentations that change the targets too."""

    @abstractmethod
    def loss(self, outputs: Tensor, y: Tensor, recipe: Recipe) -> Tensor:
        """The sum over a batch."""

    @abstractmethod
    def merit(self, outputs: Any, y: Any) -> Any:
        """Each row's part in `metric`, for Tensors and for arrays alike."""

    # Validation, and fitting a head

    @abstractmethod
    def losses(self, outputs: Array, y: Array, recipe: Recipe | None = None) -> Array:
        """Each row's loss in float64: the one that the recipe trains by, or else the plain one."""

    @abstractmethod
    def slopes(self, outputs: Array, y: Array, weights: Array) -> tuple[Array, Array]:
        """Each row's plain loss, and the gradient of their weighted sum. It may overwrite `outputs`."""

    @abstractmethod
    def calibrate(self, outputs: Array, y: Array) -> Array:
        """Learns from held-out images how far to trust the outputs, and returns them calibrated."""

    @abstractmethod
    def doubts(self, outputs: Array, y: Array) -> tuple[Array, Iterator[tuple[int, Scores]]]:
        """By held-out outputs: which targets are plausible, and a finding with a `score` for each that looks wrong."""

    # Answers

    @abstractmethod
    def lead(self, outputs: Any) -> Any:
        """A column: how far each row's outputs are from another answer. They are an array, or are being exported."""

    @abstractmethod
    def values(self, outputs: Any) -> Any:
        """What an exported model gives, for Tensors and for arrays alike."""

    @abstractmethod
    def predictions(self, outputs: Array, top: int) -> list[list[Any]]:
        """What `Run.predict` gives."""

    @abstractmethod
    def answers(self, outputs: Array, plain: Array) -> Array:
        """The little that `score` and `report` need of each row. `plain` is the outputs without test-time views."""

    @abstractmethod
    def score(self, answers: Array, y: Array) -> Scores:
        """What `Run.evaluate` gives."""

    @abstractmethod
    def result(self, answers: Array, y: Array) -> Scores:
        """What result.json says of the score."""

    @abstractmethod
    def in_words(self, scores: Scores, images: int, split: str) -> str:
        """A score or a result as part of a sentence."""

    @abstractmethod
    def near_chance(self, answers: Array, y: Array) -> str | None:
        """A clause that says so, if the answers are little better than guesses."""

    @abstractmethod
    def report(self, answers: Array, y: Array, figure: Callable[[int, str], str]) -> str:
        """Its part of report.html. `figure` draws a row's image over a caption in HTML."""

"""What a model may tell the trainer about itself. A model that tells it nothing gets the defaults here."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer

from extra.data.dataset import Array
from extra.data.images import Rule

Model = Callable[[Tensor], Tensor]


class Group(NamedTuple):
    """An optimizer, its highest rate, and the share of the run over which its schedule is spread."""

    optimizer: Optimizer
    rate: float
    share: float = 1


class Trainable:
    """The base class of a model that has something to tell `fit`. Override only what differs from the defaults.

    class Mine(Trainable):
        mean, std = (0.5,), (0.25,)

        def groups(self, recipe):
            return [Group(SGD(get_parameters(self), 0.1), 0.1)]
    """

    family: ClassVar[str | None] = None  # its key in `extra.nets.families`, by which a saved run rebuilds it
    recipe_fields: tuple[str, ...] = ("adam_lr", "adam_decay")  # the rates and decays that it trains by
    main_rate: ClassVar[str] = "adam_lr"  # the one of them that the option `lr` sets
    sums_loss: ClassVar[bool] = False  # whether the rates of `groups` are for a batch's summed loss, and not its mean
    takes_half: bool = False  # whether its values stay within half precision's range, so that "auto" may round them
    stateless: bool = False  # whether its first call makes no Tensor that later calls need

    size: int | None = None  # the side of the pictures that it was made for
    mean: tuple[float, ...] | None = None  # of each channel, on the 0..1 scale; None takes the training images'
    std: tuple[float, ...] | None = None
    rule: Rule | None = None  # how pictures are to be resized for it
    origin: dict[str, Any] | None = None  # where its first weights came from, such as a name and a revision

    @property
    def architecture(self) -> dict[str, Any] | None:
        """The keywords, as JSON can hold them, from which its family builds it again."""
        return None

    @property
    def smallest_side(self) -> int | None:
        """If it takes images of any size, the shortest side that it takes."""
        return None

    @property
    def needs_first_weights(self) -> bool:
        """Whether `fit` must call `initialize` before it trains."""
        return False

    @property
    def has_given_weights(self) -> bool:
        """Whether it brings weights that `initialize` will not replace, and that a run's seed so does not choose."""
        return not self.needs_first_weights

    def describe(self) -> str:
        """A few words for the line in which a run states its plan."""
        return "your model"

    def misfit(self, shape: tuple[int, ...], classes: int) -> str | None:
        """None if it can learn so many classes from CHW images of this shape; else a sentence on what it is for."""
        return None

    def training_bytes(self, height: int, width: int) -> int:
        """The most memory that each image of this size adds to a training step on a GPU, or 0 if that is not known."""
        return 0

    def initialize(self, seed: int, images: Array) -> None:
        """Sets the first weights from a seed and some normalised training images."""

    def rate_factors(self, widths: Sequence[int]) -> dict[str, float]:
        """For each rate of a preset that was tuned at these `widths`, the factor that suits it to this model."""
        return {}

    def groups(self, recipe: Any) -> list[Group] | None:
        """Its optimizers, at the rates of a `Recipe`. None has AdamW train every weight."""
        return None

    def train_only(self, active: Sequence[bool]) -> None:
        """Tells it which of its groups still train, so that it may leave the others out of the backward pass."""

    def stepper(self, length: int) -> Model | None:
        """For a model of text that keeps its keys and values: a function from one token to the logits of the next.

        It is called under a JIT, with a Tensor of the shape (1, 1), for up to `length` tokens in their order.
        """
        return None

    def trained_for(self, names: tuple[str, ...]) -> None:
        """Tells it the names of its outputs, once a run has trained or loaded it."""


def contract(model: Model) -> Trainable:
    """What the model offers. Attributes of any other model are never read, since a `size` there may mean anything."""
    return model if isinstance(model, Trainable) else Trainable()

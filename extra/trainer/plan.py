"""All that a run will do, whatever it learns from. `planning.py` decides it, once."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from extra.data.dataset import Array
from extra.errors import TrainingError
from extra.nets.contract import Model
from extra.runtime import backend, cards, internals
from extra.system.limits import usable_memory
from extra.system.options import option
from extra.system.world import World, world
from extra.trainer.hooks import Hooks
from extra.trainer.options import FitOptions
from extra.trainer.recipe import FIELDS, Recipe
from extra.trainer.runs.history import History
from extra.trainer.runs.identity import Identity
from extra.trainer.runs.saved_plan import Policy, SavedPlan
from extra.trainer.splits import Splits


class Saves(Protocol):
    def to_json(self) -> dict[str, Any]: ...


Unused = dict[str, Sequence[str]]  # by a reason, the fields of the recipe that do not apply for it
S = TypeVar("S", bound=Splits, covariant=True)
P = TypeVar("P", bound=Saves, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[S, P]):
    options: FitOptions
    policy: Policy
    splits: S
    preparation: P  # what the model expects of its input
    model: Model
    built_with: dict[str, Any]  # the keywords that the function which built the model was given
    first_weights: str | None  # a digest of them, where they were given
    recipe: Recipe
    devices: tuple[str, ...]
    precision: str
    unused: Unused = field(default_factory=dict)
    identity: Identity = field(default_factory=dict)
    world: World = field(default_factory=world)

    @property
    def hooks(self) -> Hooks:
        return self.options.hooks

    @property
    def seed(self) -> int:
        return self.options.seed

    @property
    def steps(self) -> int:
        return self.recipe.total_steps(len(self.splits.train))

    @property
    def steps_per_epoch(self) -> int:
        return len(self.splits.train) // self.recipe.images_per_step

    @property
    def fields(self) -> dict[str, Any]:
        """Those of the recipe that apply, as JSON gives them back."""
        unused = {"adapt"}.union(*self.unused.values())
        values = {name: getattr(self.recipe, name) for name in FIELDS if name not in unused}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def to_json(self) -> dict[str, Any]:
        """What a checkpoint and a model store of it."""
        saved = SavedPlan(
            recipe=self.recipe,
            asked=self.options.asked(),
            preset_family=self.recipe.preset_family,
            policy=self.policy,
            input=self.preparation.to_json(),
            precision=self.precision,
            first_weights=self.first_weights,
            identity=self.identity,
        )
        return saved.to_json() | {"built_with": self.built_with}

    @contextlib.contextmanager
    def memory_errors(self) -> Iterator[None]:
        """Turns a device's ways of running out of memory into one error, which names the batch size to try.

        The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand.
        """
        device = self.devices[0]
        try:
            with internals.largest_buffer(usable_memory()) if backend.is_cpu(device) else contextlib.nullcontext():
                yield
        except (MemoryError, OSError, RuntimeError) as error:
            if not cards.is_out_of_memory(error):
                raise
            batch = f"{self.recipe.batch_size} {self.splits.unit}"
            raise TrainingError(f"{device} ran out of memory at a batch of {batch}. {self._smaller_batch()}") from error

    def _smaller_batch(self) -> str:
        parts = self.world.size * len(self.devices)
        half = self.recipe.batch_size // parts // 2 * parts
        if not half:
            return f"Use smaller {self.splits.unit}, or a smaller model."
        remedy = f"Try {option('batch_size', half)}."
        if 2 * half == self.recipe.batch_size:
            twice = option("accumulate", 2 * self.recipe.accumulate)
            remedy += f" With {twice} as well, a step keeps its {self.recipe.images_per_step} {self.splits.unit}."
        return remedy

    def diverged(self, what: str, saved_step: int) -> TrainingError:
        saved = f"The checkpoint of step {saved_step} is intact." if saved_step else "No model was saved."
        check = "Check the images for NaN or huge values, and start" if self.splits.unit == "images" else "Start"
        remedy = f"{check} anew with a lower {option('lr')}."
        if self.precision != "float32":
            resume = f" and {option('resume', True)}" if saved_step else ""
            remedy = f"Try {option('precision', 'float32')}{resume}. If that diverges too, lower {option('lr')}."
        return TrainingError(f"Training on {self.splits.name} diverged: {what}. {saved}", remedy)


AnyPlan = Plan[Splits, Saves]


class Solution(NamedTuple):
    """What a solver leaves beside the trained model."""

    history: History
    facts: dict[str, Any]  # for result.json
    remedy: str  # what to try if the model has learnt nothing
    earlier_seconds: float = 0  # that a resumed run had trained for
    held_out: tuple[Array, Array] | None = None  # outputs and targets to calibrate by, if it has them already
    outputs: Array | None = None  # likewise those for the rows that are scored
    folded_rows: Array | None = None  # the training rows that those are for, if they come from cross-validation

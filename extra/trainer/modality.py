"""What differs between images and text. `plan` and `fit` ask a `Modality` for it, and know neither."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from extra.nets.contract import Model
from extra.trainer.feed import Feed
from extra.trainer.loop import Validation, solve_by_steps
from extra.trainer.options import FitOptions
from extra.trainer.plan import Plan, Saves, Solution, Unused
from extra.trainer.precision import choose_precision
from extra.trainer.recipe import Recipe
from extra.trainer.run import Run
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import Identity
from extra.trainer.runs.saved_plan import SavedPlan
from extra.trainer.splits import Splits

S = TypeVar("S", bound=Splits)
P = TypeVar("P", bound=Saves)


class Scored(NamedTuple):
    """A run whose model is saved, and what its data says of it."""

    run: Run
    scores: dict[str, Any]  # for result.json
    near_chance: str | None  # a clause that says so, if it is little better than guessing
    check: str  # what to look at in that case
    report: Callable[[], str]  # draws its own part of report.html


class Modality(ABC, Generic[S, P]):
    """The `data` of one call. The methods stand in the order in which a run calls them.

    `saved` is the plan of the run that is resumed, if any.
    """

    def __init__(self, data: Any, options: FitOptions) -> None:
        self.data = data
        self.options = options

    @abstractmethod
    def split(self, saved: SavedPlan | None) -> S:
        """Checks the data, and decides which rows train, which validate and which are scored."""

    @abstractmethod
    def recipe(self, splits: S) -> Recipe:
        """As it was asked for, with the widths that the model is to have."""

    @abstractmethod
    def dimensions(self, splits: S, recipe: Recipe) -> dict[str, Any]:
        """The keywords that a function which builds the model may ask for."""

    @abstractmethod
    def default_model(self) -> Any:
        """A model, or a function that builds one."""

    @abstractmethod
    def adapt(self, recipe: Recipe, splits: S, model: Model) -> Recipe:
        """Suits the fields that were not given to the data and the model."""

    @abstractmethod
    def preparation(self, splits: S, recipe: Recipe, model: Model, saved: SavedPlan | None) -> P:
        """What the model is to expect of its input."""

    def precision(self, recipe: Recipe, model: Model, devices: tuple[str, ...], saved: SavedPlan | None) -> str:
        return choose_precision(recipe, model, devices[0], saved.precision if saved else None, len(devices))

    @abstractmethod
    def ready(self, plan: Plan[S, P], saved: SavedPlan | None) -> Plan[S, P]:
        """Checks the model against the data, gives it its first weights, and reads what else the run needs."""

    @abstractmethod
    def identity(self, plan: Plan[S, P]) -> Identity:
        """What it adds to the run's identity. A value that is None is left out."""

    @abstractmethod
    def unused_fields(self, plan: Plan[S, P]) -> Unused: ...

    @abstractmethod
    def announce(self, plan: Plan[S, P]) -> None:
        """States the plan."""

    def feed(self, plan: Plan[S, P]) -> Feed:
        return Feed(plan)

    @abstractmethod
    def validation(self, plan: Plan[S, P]) -> Validation: ...

    def solve(self, plan: Plan[S, P], folder: Folder) -> Solution:
        """Trains the model."""
        return solve_by_steps(plan, self.feed(plan), self.validation(plan), folder)

    @abstractmethod
    def score(self, plan: Plan[S, P], solution: Solution, folder: Folder) -> Scored:
        """Saves the trained model, so that nothing can then lose it, and calibrates and scores it."""

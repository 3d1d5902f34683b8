"""What a call of `fit` or `finetune` asks for: as keywords for type checkers, and as one checked value."""

import difflib
import json
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tinygrad.nn.optim import Optimizer

from extra.errors import UsageError
from extra.system.files import StrPath
from extra.system.options import check_whole, option
from extra.trainer.hooks import Augment, Callback, Hooks, Loss, Schedule, gather_hooks
from extra.trainer.presets import preset
from extra.trainer.recipe import FIELDS, Recipe, RecipeKeywords, given_values, with_given
from extra.trainer.tasks import Task


class FitKeywords(RecipeKeywords, total=False):
    """The keywords of `fit`, but for `model`."""

    test: Any
    val: Any
    recipe: Recipe | str | None
    classes: Sequence[str] | None
    seed: int
    out: StrPath | None
    resume: bool
    checkpoint_every: int | None
    devices: int
    optimizer: Optimizer | Sequence[Optimizer] | None
    schedule: Schedule | None
    loss: Loss | None
    augment: Augment | None
    callbacks: Sequence[Callback]
    patience: int | None
    overwrite: bool
    task: Task | str | None
    hold_out: float | None
    tensorboard: bool


FIT_KEYWORDS = tuple(FitKeywords.__annotations__)


class UnknownKeywordError(UsageError, TypeError):
    """It is a TypeError too, as for any other Python call."""


def refuse_unknown(call: str, keywords: Collection[str], known: Collection[str]) -> None:
    for name in keywords:
        if name not in known:
            close = difflib.get_close_matches(name, known, 1, 0.7)
            hint = f"Did you mean `{close[0]}`?" if close else f"See help({call})."
            raise UnknownKeywordError(f"{call}() has no keyword `{name}`. {hint}")


def _number_between(name: str, value: Any, high: float, wanted: str) -> float | None:
    if value is None:
        return None
    if not (isinstance(value, Real) and 0 < float(value) < high):
        raise UsageError(f"{option(name)} is {value!r}. Give {wanted}.")
    return float(value)


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The keywords, checked as far as that needs no data. `of` makes it."""

    model: Any  # a model, a function that builds one, or None for the modality's own
    test: Any
    val: Any
    classes: Sequence[str] | None
    task: Task | str | None
    hold_out: float | None
    recipe: Recipe | str | None
    fields: dict[str, Any]  # of the recipe, which were given as keywords
    lr: float | None  # stands for the model's main learning rate
    hooks: Hooks
    seed: int
    devices: int
    out: StrPath | None
    resume: bool
    overwrite: bool
    checkpoint_every: int | None
    tensorboard: bool

    @classmethod
    def of(cls, keywords: Mapping[str, Any], model: Any = None) -> "FitOptions":
        """A keyword that is None counts as left out."""
        given = {name: value for name, value in keywords.items() if value is not None}
        every = given.get("checkpoint_every")
        return cls(
            model=model,
            test=given.get("test"),
            val=given.get("val"),
            classes=given.get("classes"),
            task=given.get("task"),
            hold_out=_number_between("hold_out", given.get("hold_out"), 1, "a share between 0 and 1, such as 0.1"),
            recipe=given.get("recipe"),
            fields={name: given[name] for name in FIELDS if name in given},
            lr=_number_between("lr", given.get("lr"), math.inf, "a number above 0"),
            hooks=gather_hooks(given),
            seed=check_whole("seed", given.get("seed", 0), 0),
            devices=check_whole("devices", given.get("devices", 1), 1),
            out=given.get("out"),
            resume=bool(given.get("resume")),
            overwrite=bool(given.get("overwrite")),
            checkpoint_every=None if every is None else check_whole("checkpoint_every", every, 1),
            tensorboard=bool(given.get("tensorboard")),
        )

    def __post_init__(self) -> None:
        Recipe(**self.fields)  # which refuses a wrong value
        resume = option("resume", True)
        if self.resume and self.out is None:
            raise UsageError(f"{resume} needs {option('out')}, the folder of the run to continue. Give both.")
        if self.resume and self.overwrite:
            raise UsageError(
                f"{resume} continues a run, and {option('overwrite', True)} discards it. Give one of them."
            )

    def asked(self) -> dict[str, Any]:
        """The fields that were given in any way, and `lr`, as JSON gives them back."""
        given = given_values(self.recipe) if isinstance(self.recipe, Recipe) else {}
        given |= given_values(Recipe(**self.fields))
        asked: dict[str, Any] = json.loads(json.dumps(given | {"lr": self.lr}))
        return asked

    def asked_recipe(self, presets: Mapping[str, Recipe], default: Recipe | None = None) -> Recipe:
        """The recipe that was given or named, or else the `default`, with the keywords. Nothing is adapted yet."""
        recipe = self.recipe or default or "quick"
        if not isinstance(recipe, Recipe):
            recipe = preset(str(recipe), presets)
        if recipe.preset:  # an edit of a preset has the effects that the same keyword has
            recipe = with_given(recipe.preset, **given_values(recipe))
        return with_given(recipe, **self.fields)

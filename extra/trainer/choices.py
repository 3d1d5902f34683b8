"""From a preset and keywords to a recipe, with a note on each option that was given and does not apply."""

import difflib
import inspect
import math
from collections.abc import Callable
from dataclasses import fields
from numbers import Real
from typing import Any, NamedTuple

from extra.errors import UsageError
from extra.nets.airbench import Net
from extra.nets.contract import Model, Trainable, contract
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.hooks import Hooks
from extra.trainer.presets import FINETUNING, MNIST_PRESETS, PRESETS, preset
from extra.trainer.recipe import Recipe, with_given

FIELDS = tuple(field.name for field in fields(Recipe))
_RATES = ("muon_lr", "bias_lr", "head_lr", "whiten_share", "weight_decay", "adam_lr", "adam_decay", "body_share")


class Chosen(NamedTuple):
    recipe: Recipe
    given: frozenset[str]  # the keywords, and the fields in which the user's recipe differs from the nearest preset


def _offers(model: Model | None) -> Trainable | type[Trainable]:
    return Net if model is None else contract(model)


def refuse_unknown(keywords: dict[str, Any], call: Callable[..., Any]) -> None:
    if unknown := [name for name in keywords if name not in (*FIELDS, "lr")]:
        close = difflib.get_close_matches(unknown[0], [*FIELDS, "lr", *inspect.signature(call).parameters], 1, 0.7)
        hint = f"Did you mean `{close[0]}`?" if close else "It takes its own keywords, `lr`, and the fields of Recipe."
        raise UnknownKeywordError(f"{call.__name__}() has no keyword `{unknown[0]}`. {hint}")


class UnknownKeywordError(UsageError, TypeError):
    """It is a TypeError too, as for any other Python call."""


def choose_recipe(recipe: Recipe | str, keywords: dict[str, Any], model: Model | None) -> Chosen:
    """`keywords` are fields of `Recipe`, and `lr`, which stands for the model's main rate."""
    base = recipe if isinstance(recipe, Recipe) else preset(str(recipe))
    changes = (
        {name for name in FIELDS if getattr(base, name) != getattr(known, name)}
        for known in (*PRESETS.values(), *MNIST_PRESETS.values(), *FINETUNING.values(), Recipe())
        if known.name in (base.name, "custom")
    )
    keywords = {name: value for name, value in keywords.items() if value is not None}
    given = frozenset({*min(changes, key=len), *keywords})
    if (rate := keywords.pop("lr", None)) is not None:
        if not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise UsageError(f"{option('lr')} is {rate!r}. Give a number above 0.")
        if (main := _offers(model).main_rate) in keywords:
            raise UsageError(f"`lr` stands for `{main}` here, and both were given. Give one of them.")
        keywords[main] = rate
    return Chosen(with_given(base, **keywords), given)


def note_unused(chosen: Chosen, model: Model | None, hooks: Hooks) -> None:
    read = _offers(model).recipe_fields
    whose = "the recipe's net" if model is None else "this model"
    augmentations = ("flip", "shift", "crop_scale", "color_jitter", "cutout", "mixup", "cutmix")
    for applies, names, reason in (
        (model is None, ("widths",), "a model was given"),
        (bool(_offers(model).smallest_side), ("scales",), "this model may need images of one size"),
        (not hooks.optimizers, (*_RATES, "lr"), "`optimizer` has its own rate and decay"),
        (bool(hooks.optimizers), set(_RATES) - set(read), f"{whose} trains by {', '.join(map(option, read))}"),
        (not hooks.schedule, ("warmup", "lr_shape"), "`schedule` sets the rates"),
        (not hooks.loss, ("label_smoothing", "mixup", "cutmix"), "`loss` takes the labels as they are"),
        (not hooks.augment, augmentations[2 * bool(chosen.recipe.tta) :], "`augment` replaces the recipe's"),
        (chosen.recipe.steps is None, ("epochs",), f"{option('steps')} sets the length"),
    ):
        unused = [name for name in (*FIELDS, "lr") if name in names and name in chosen.given]
        if not applies and (unused := [name for name in unused if getattr(chosen.recipe, name, True)]):
            note(f"{' and '.join(map(option, unused))} {'has' if len(unused) == 1 else 'have'} no effect: {reason}.")

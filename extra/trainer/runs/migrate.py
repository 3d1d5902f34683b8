"""Upgrades what earlier releases stored, as it is read. No other file knows of their formats.

format 1   release 0.1
format 2   release 0.2. Some files of format 2 name their task, and have the rules of release 0.3
format 3   release 0.3
format 4   release 0.4, the first to store its plan
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.data.images import DEFAULT_RULE
from extra.system.files import without_folders
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.splits import ImageSplits, statistics_of
from extra.trainer.options import FitOptions
from extra.trainer.recipe import FIELDS, Recipe
from extra.trainer.runs import identity as identities
from extra.trainer.runs.saved_plan import Policy, SavedPlan
from extra.trainer.splits import Splits

FORMAT = 4  # of the run folder and of the checkpoint
_LARGEST = 1e15  # no trained weight comes near this, but a float32 with a damaged exponent often does
_SINCE_0_3 = ("task", identities.MODEL_CODE)
_MODEL_DEFAULTS: dict[str, Any] = {
    "family": "airbench",
    "origin": None,
    "task": "classes",
    "own_task": False,
    "task_values": {},
    "temperature": 1,
    "views_threshold": None,
    "shift_threshold": None,
    "trained_on": None,
    "earlier": [],
    "built_with": {},
}


def may_lack_checksum(about: dict[str, Any]) -> bool:
    """Only a model of format 1 has none."""
    return bool(about["format"] == 1 and "architecture" in about)


def look_damaged(weights: dict[str, Array]) -> bool:
    """For a file with no checksum."""
    return not all((np.abs(array) < _LARGEST).all() for array in weights.values())


def _origin(origin: dict[str, Any] | None) -> dict[str, Any] | None:
    """A model's folder was named by its whole path."""
    return origin and origin | {"name": without_folders(origin["name"])}


def _was_never_cropped(about: dict[str, Any], result: dict[str, Any]) -> bool:
    """Release 0.2 recorded a pretrained model's rule for arrays too, though it did not apply that to them."""
    built = about["architecture"] or {}
    if "task" in about or about["input"].get("rule") != built.get("rule", {}):
        return False
    return about["input"]["shape"][1:] != [built["size"]] * 2 or result.get("dataset") == "arrays"


def upgrade_model(about: dict[str, Any], result: dict[str, Any]) -> dict[str, Any]:
    """A model's metadata with all the fields of today's, but for the plan, which `plan_of_run` gives."""
    if about["format"] == FORMAT:
        return about
    upgraded = _MODEL_DEFAULTS | about
    upgraded["origin"] = _origin(upgraded["origin"])
    if upgraded["task"] != "tokens":
        rule = about["input"].get("rule", {})
        uncropped = {"crop": None} if _was_never_cropped(about, result) else {}
        upgraded["input"] = about["input"] | {"rule": rule | uncropped}
    identity = result.get("identity", {})
    upgraded["model_code"] = identity.get(identities.MODEL_CODE, "") if "task" in identity else None
    return upgraded


class _PlanOfFormat1(SavedPlan):
    """Its checkpoint has no preparation. The statistics counted the held-out images, and only uint8 was pixels."""

    def input_for(self, splits: Splits) -> dict[str, Any]:
        assert isinstance(splits, ImageSplits)
        is_uint8 = splits.whole.x.dtype == np.uint8
        mean, std = statistics_of(splits.whole) if splits.dataset or is_uint8 else (None, None)
        rule = splits.dataset.rule if splits.dataset else DEFAULT_RULE
        return Preparation(splits.shape, "uint8" if is_uint8 else "float32", mean, std, rule).to_json()


def _is_head(identity: dict[str, Any]) -> bool:
    return identities.LENGTH not in identity


def _recipe(identity: dict[str, Any]) -> Recipe:
    """An identity left out the fields that were at their defaults. That of a head had next to none."""
    fields: dict[str, Any] = {name: identity[name] for name in FIELDS if name in identity}
    if _is_head(identity):
        mean, std, _ = identity.get("head input", (None, None, None))
        return Recipe(name="head", steps=1, batch_size=1, half=True, tta=False, mean=mean, std=std, **fields)
    return Recipe(name=identity["preset"], steps=int(identity[identities.LENGTH].split()[0]), **fields)


def _identity(old: dict[str, Any], recipe: Recipe) -> dict[str, Any]:
    identity = old | identities.of_recipe(recipe, 0)
    identity["pretrained model"] = _origin(old.get("pretrained model"))
    identity["parent run"] = identity.pop("earlier run", None)
    if "head input" in identity:
        identity["val"] = identity.pop("head input")[2] or None
    identity.pop("format", None)
    return identity


def _unrecorded(identity: dict[str, Any]) -> tuple[str, ...]:
    of_head = ("model", identities.MODEL_CODE) if _is_head(identity) else ()
    if "task" in identity:
        return of_head
    return (*_SINCE_0_3, *of_head, *(("mean", "std", "val") if _is_head(identity) else ()))


def _asked(options: FitOptions | None) -> dict[str, Any]:
    """What was asked for is not known. So the run keeps all its fields, but for those that are now given otherwise.

    A `Recipe` did not know which of its fields were given. One at its default, or one that may adapt, was not
    always obeyed, and so is taken to have been asked for from the start.
    """
    if options is None or not isinstance(options.recipe, Recipe):
        return {}
    recipe = options.recipe
    return {
        name: value
        for name, value in options.asked().items()
        if name in FIELDS
        and name not in options.fields
        and (name in recipe.adapt or getattr(recipe, name) == getattr(Recipe, name))
    }


def _plan(about: dict[str, Any], options: FitOptions | None) -> SavedPlan:
    """`about` has what a checkpoint's metadata had."""
    identity = about["identity"]
    recipe = _recipe(identity)
    policy = Policy(
        groups_copies=False,
        most_held_out_tokens=None,
        reads_at_models_size="task" in identity,
        follows_new_units=False,
        views_only_if_unsure="format" in identity,
        calibrates_without_val=False,
    )
    kind = SavedPlan if "input" in about else _PlanOfFormat1
    return kind(
        recipe=recipe,
        asked=_asked(options),
        preset_family=None,
        policy=policy,
        input=about.get("input", {}),
        precision=about.get("precision"),
        first_weights=about.get("first_weights"),
        identity=_identity(identity, recipe),
        unrecorded=_unrecorded(identity),
    )


def plan_of_checkpoint(about: dict[str, Any], tensors: Collection[str], options: FitOptions) -> SavedPlan:
    """`tensors` are the names in the checkpoint, and `options` those of the call that resumes it."""
    if about["format"] == FORMAT:
        return SavedPlan.from_json(about)
    if "precision" not in about:  # format 1 took half precision only for the presets' net
        was_half = about["identity"]["half"] and "model.whiten.conv.weight" in tensors
        about = about | {"precision": "half" if was_half else "float32"}
    return _plan(about, options)


def plan_of_run(about: dict[str, Any], result: dict[str, Any], options: FitOptions | None = None) -> SavedPlan:
    """Of a finished run. `about` is its model's metadata, as `upgrade_model` gives it."""
    if about["format"] == FORMAT:
        return SavedPlan.from_json(about)
    return _plan(
        {"identity": result["identity"], "input": about["input"], "precision": result.get("precision")}, options
    )

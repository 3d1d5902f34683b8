"""What a run on images decides for itself: its net, its recipe, its preparation and its views."""

import functools
import hashlib
import math
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.dataset import rows_per_chunk
from extra.data.images import DEFAULT_RULE, Rule
from extra.errors import TrainingError, UsageError
from extra.nets.airbench import Net
from extra.nets.contract import Model, Trainable, contract
from extra.system.options import option
from extra.system.progress import note
from extra.trainer import announcing, presets
from extra.trainer.feed import Feed
from extra.trainer.images import flips, scoring
from extra.trainer.images.feed import feed_for
from extra.trainer.images.forward import Forward
from extra.trainer.images.plan import ImagePlan, views_of
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.rows import whole_pictures
from extra.trainer.images.sampling import balanced
from extra.trainer.images.splits import ImageSplits, split_images, statistics_of
from extra.trainer.images.views import PLAIN
from extra.trainer.loop import Validation
from extra.trainer.modality import Modality, Scored
from extra.trainer.plan import Solution, Unused
from extra.trainer.recipe import AUGMENTATIONS, Recipe, setting, with_chosen, with_defaults
from extra.trainer.runs.folder import Folder
from extra.trainer.runs.identity import WHOLE_PICTURES, Identity
from extra.trainer.runs.saved_plan import SavedPlan
from extra.trainer.splits import HELD_OUT

_PROBE_PIXELS = 1 << 21  # the most that a user's augmentation is tried on


class ImageModality(Modality[ImageSplits, Preparation]):
    def split(self, saved: SavedPlan | None) -> ImageSplits:
        return split_images(self.data, self.options, saved)

    def asked_recipe(self, splits: ImageSplits) -> Recipe:
        return self.options.asked_recipe(presets.PRESETS)

    def recipe(self, splits: ImageSplits) -> Recipe:
        recipe = with_defaults(self.asked_recipe(splits), **splits.task.suited)
        if "widths" not in recipe.adapt:
            return recipe
        return with_chosen(recipe, widths=presets.widths_for(recipe.widths, min(splits.shape[1:])))

    def dimensions(self, splits: ImageSplits, recipe: Recipe) -> dict[str, Any]:
        return {"channels": splits.shape[0], "widths": recipe.widths, "classes": len(splits.task.names)}

    def default_model(self) -> Any:
        return Net.of

    def adapt(self, recipe: Recipe, splits: ImageSplits, model: Model) -> Recipe:
        offered = contract(model)
        may_choose_flip = "flip" in recipe.adapt or "flip" not in recipe.given
        if recipe.flip and may_choose_flip and not self.options.hooks.augment:
            recipe = with_chosen(recipe, flip=_flips_keep_labels(splits))
        tuned_widths = _tuned_widths(recipe)
        recipe = presets.adapted_to_images(recipe, len(splits.train), splits.shape, offered.size)
        if tuned_widths and offered.rate_factors(tuned_widths):  # the net has neither these nor those for this side
            widths = presets.widths_for(tuned_widths, min(splits.shape[1:]))
            recipe = _with_rate_factors(recipe, offered, offered.rate_factors(widths))
        return _with_rate_factors(recipe, offered, splits.task.rate_factors(recipe))

    def preparation(self, splits: ImageSplits, recipe: Recipe, model: Model, saved: SavedPlan | None) -> Preparation:
        if saved:
            return Preparation.from_json(saved.input_for(splits))
        return choose_preparation(splits, recipe, contract(model))

    def ready(self, plan: ImagePlan, saved: SavedPlan | None) -> ImagePlan:
        splits = plan.splits
        offered = contract(plan.model)
        outputs = len(splits.task.names)
        if made_for := offered.misfit(splits.shape, outputs):
            raise UsageError(
                f"{made_for}, but {splits.name} has {outputs} {splits.task.noun} of shape {splits.shape}. "
                f"Give NCHW images that fit ({option('size')} resizes them as they are loaded), or another net."
            )
        if not saved:
            _refuse_to_move_images_alone(plan)
        if offered.needs_first_weights:
            _initialize(plan)
        crops = plan.recipe.crop_scale < 1 and not plan.hooks.augment
        if crops and (not saved or WHOLE_PICTURES in saved.identity):
            return replace(plan, splits=replace(splits, uncropped=whole_pictures(splits.train)))
        return plan

    def identity(self, plan: ImagePlan) -> Identity:
        splits = plan.splits
        groups = splits.whole.groups
        return {
            "groups": None if groups is None else hashlib.sha256(groups.tobytes()).hexdigest()[:16],
            "val": splits.val.digest() if splits.val and plan.hooks.patience else None,
            "parent run": splits.parent and splits.parent.digest,
            WHOLE_PICTURES: True if splits.uncropped else None,
            **_probes(plan),
        }

    def unused_fields(self, plan: ImagePlan) -> Unused:
        unused: Unused = {"it is for text": ["context", "dropout"]} | announcing.unused_fields(plan)
        if not contract(plan.model).smallest_side:
            unused["this model may need images of one size"] = ["scales"]
        if plan.hooks.augment:
            for_views = plan.recipe.given & {"flip", "shift"} if plan.recipe.tta else ()
            unused["`augment` replaces the recipe's"] = [name for name in AUGMENTATIONS if name not in for_views]
            if views_of(plan) == PLAIN:
                unused["beside `augment`, only a `flip` or `shift` that is given adds views"] = ["tta"]
        return unused

    def announce(self, plan: ImagePlan) -> None:
        settings = announcing.settings_of(plan)
        if not plan.hooks.augment:
            settings.append(f"flips {'on' if plan.recipe.flip else 'off'}")
        if plan.splits.uncropped:
            settings.append("crops of the whole pictures")
        say_plan(plan, announcing.model_and_length(plan), settings)

    def feed(self, plan: ImagePlan) -> Feed:
        return feed_for(plan)

    def validation(self, plan: ImagePlan) -> Validation:
        forward = Forward.of(plan.model, plan.splits.task, plan.preparation)
        return Validation(plan.steps_per_epoch, functools.partial(scoring.validate, plan, forward))

    def score(self, plan: ImagePlan, solution: Solution, folder: Folder) -> Scored:
        return scoring.score(plan, solution, folder)


def _flips_keep_labels(splits: ImageSplits) -> bool:
    if splits.dataset and splits.dataset.mirror is not None:
        return splits.dataset.mirror
    return flips.keep_their_labels(splits.train, splits.task.strata(splits.train.targets))


def _tuned_widths(recipe: Recipe) -> tuple[int, ...] | None:
    """Those at which the learning rates were tuned, unless the recipe is not to adapt."""
    is_fixed = "adapt" in recipe.given and not recipe.adapt
    return recipe.preset.widths if recipe.preset and "widths" in recipe.preset.adapt and not is_fixed else None


def _with_rate_factors(recipe: Recipe, offered: Trainable, factors: dict[str, float]) -> Recipe:
    rates = {name: getattr(recipe, name) * factor for name, factor in factors.items() if name in offered.recipe_fields}
    return with_defaults(recipe, **rates)


def _refuse_to_move_images_alone(plan: ImagePlan) -> None:
    """A mask, a map or a list of points would stay behind, and the model would learn a blur."""
    recipe = plan.recipe
    moves = {"flip": recipe.flip, "shift": recipe.shift > 0, "crop_scale": recipe.crop_scale < 1}
    named = [option(name) for name, is_on in moves.items() if is_on and name in recipe.given]
    if named and plan.splits.whole.has_spatial_targets:
        raise UsageError(
            f"{' and '.join(named)} would move the images and not their targets, which have a value for each pixel or "
            "position. Leave that out, and add moved copies of both to the data."
        )


def _initialize(plan: ImagePlan) -> None:
    train = plan.splits.train
    spacing = math.ceil(len(train) / min(5000, rows_per_chunk(train.x, 1 << 24)))
    images = plan.preparation.on_host(train.images(np.arange(0, len(train), spacing)))
    if not np.isfinite(np.vdot(images, images)):
        raise TrainingError(f"The images of {plan.splits.name} hold NaN or huge values. Mend or remove those images.")
    contract(plan.model).initialize(plan.seed, images)


def _probes(plan: ImagePlan) -> dict[str, float]:
    if not (plan.hooks.loss or plan.hooks.augment):
        return {}
    task = plan.splits.task
    train = plan.splits.train
    rows = np.resize(balanced(task.strata(train.targets), 0, 0), 256)
    images = plan.preparation.batch(train.images(rows[: max(8, _PROBE_PIXELS // math.prod(plan.splits.shape))]))
    y = task.for_device(train.targets[np.resize(rows, plan.recipe.batch_size)])
    return plan.hooks.probes(plan.model, images, y, len(task.names))


def _rule(splits: ImageSplits, offered: Trainable) -> Rule:
    """The one that made the training images.

    For arrays that is unknown, so it is the model's without its crop, which would change an image of the right size.
    """
    if splits.dataset:
        return splits.dataset.rule
    rule = replace(offered.rule or DEFAULT_RULE, crop=None)
    return rule.by("squash") if splits.task.sees_all and not rule.keeps_all else rule


def choose_preparation(splits: ImageSplits, recipe: Recipe, offered: Trainable) -> Preparation:
    """It normalises by the recipe's mean and standard deviation, else the model's, else the training images'.

    Floats that come in no Dataset are taken as they are, unless they are pixels. A model of the user's own gets pixels
    of 0..1 as they are too, since that is a usual input, with which the user may go on to call it.
    """
    x = splits.train.x
    channels = splits.shape[0]
    is_own_input = splits.pixel_scale is None or (splits.pixel_scale == 255 and offered.family is None)
    as_they_are = x.dtype.kind == "f" and not splits.dataset and is_own_input
    dtype = "uint8" if splits.pixel_scale and not as_they_are else "float32"
    if as_they_are and not (recipe.mean or recipe.std):
        return Preparation(splits.shape, dtype, None, None, _rule(splits, offered))

    widened = splits.pixel_scale == 1 and x.dtype != np.uint8  # whose statistics are on the scale of 0..255
    own = ((0.0,), (1.0,)) if as_they_are else statistics_of(splits.train, 255 if widened else 1)
    models = [offered.mean, offered.std]
    if dtype != "uint8" and offered.rule and max(own[0]) > 1:  # a published model's are for pixels of 0..1
        models = [None, None]
    given = [recipe.mean, recipe.std]
    if widened and max([*(recipe.mean or ()), *(recipe.std or ()), 0]) > 1:
        given = [values and tuple(value / 255 for value in values) for values in given]
    elif recipe.mean and dtype == "uint8" and max(recipe.mean) > 1:
        raise UsageError(
            f"{option('mean')} is {recipe.mean}, but uint8 images count as 0..1. Divide `mean` and `std` by 255."
        )
    chosen = [first or second or third for first, second, third in zip(given, models, own, strict=True)]
    count = len(offered.mean) if offered.mean and channels == 1 else channels
    for name, values in zip(("mean", "std"), chosen, strict=True):
        if len(values) not in (1, count):
            raise UsageError(
                f"{option(name)} has {len(values)} values for {channels} channels. Give one for each channel."
            )
    mean, std = (values * (count // len(values)) for values in chosen)
    return Preparation(splits.shape, dtype, mean, std, _rule(splits, offered))


def _say_what_is_scored(plan: ImagePlan) -> None:
    splits = plan.splits
    share = plan.options.hold_out
    if splits.train is splits.whole:
        if share:
            note(f"{option('hold_out')} has no effect: there is a val split.")
        if splits.scored_on == "val":
            note("There is no test split, so the model is scored on val.")
        return
    held = f"{len(splits.whole) - len(splits.train):,} images, {100 * (share or HELD_OUT):g}% of "
    held += "each class" if splits.task.noun == "classes" else "the images"
    if splits.parent:
        held += ", of those that the earlier run was not trained on"
    if splits.scored_on == "hold-out":
        note(f"There is no test split, so a hold-out is scored: {held}.")
    elif share:
        note(f"A validation split is held out of train: {held}.")
    else:
        need = option("patience") if plan.hooks.patience else f"Choosing {splits.task.calibrates}"
        note(f"{need} needs a validation split, so one is held out of train: {held}.")


def say_plan(plan: ImagePlan, what: str, settings: list[str]) -> None:
    splits = plan.splits
    mean = plan.preparation.mean
    views = views_of(plan)
    shape = " x ".join(map(str, splits.shape))
    data = f"{len(splits.train):,} images of {shape} in {len(splits.task.names)} {splits.task.noun}"
    normalised = "not normalised"
    if mean:
        normalised = f"mean {setting(mean)}; std {setting(plan.preparation.std)}"
    viewed = "no test-time views" if views == PLAIN else f"{len(views.each)} test-time views"
    announcing.say(plan, data, what, [*settings, normalised, viewed])
    _say_what_is_scored(plan)

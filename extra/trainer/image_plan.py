"""The plan of a run on images: its net, its preparation, its views and its rates."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import rows_per_chunk
from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import backend
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import announcing, presets
from extra.trainer.forward import Forward
from extra.trainer.hooks import Hooks
from extra.trainer.images import Images, whole_pictures
from extra.trainer.inputs import Inputs, balanced, choose_preparation, preparation_of_format_1
from extra.trainer.plan import (
    Plan,
    check_batch,
    check_model,
    choose_devices,
    choose_precision,
    first_weights_of,
    frozen_precision,
)
from extra.trainer.preparation import Preparation
from extra.trainer.recipe import AUGMENTATIONS, Recipe, with_given
from extra.trainer.runs.identity import (
    WHOLE_PICTURES,
    as_it_began,
    identity_of,
    identity_of_head,
    predates_0_3,
    predates_format_3,
)
from extra.trainer.views import PLAIN, Views

_PROBE_PIXELS = 1 << 21  # the most that a user's augmentation is tried on


@dataclass(frozen=True, kw_only=True)
class ImagePlan(Plan):
    inputs: Inputs
    preparation: Preparation
    views: Views
    whole_pictures: Images | None = None  # the training images uncropped, where random crops are cut from those

    def validation(self) -> Callable[[], tuple[float, float]]:
        return functools.partial(self._validate, Forward.of(self.model, self.inputs.task, self.preparation))

    def _validate(self, forward: Forward) -> tuple[float, float]:
        """The loss is the one that is trained, and the images are scored plainly, with no test-time views."""
        task, images, size = self.inputs.task, self.inputs.val, forward.batch_size
        assert images
        mine, total, answers = images.share(self.world), np.zeros(1), []
        for number, piece in enumerate(mine.pieces(size)):
            outputs, y = forward(piece), mine.targets[number * size :][:size]
            with np.errstate(invalid="ignore"):
                if self.hooks.loss:
                    loss = self.hooks.summed_loss(*(Tensor(a, self.devices[0]) for a in (outputs, task.for_device(y))))
                    total += loss.item()
                else:
                    total += task.losses(outputs, y, self.recipe).sum()
                answers.append(task.answers(outputs, outputs))
        if not np.isfinite(mean := self.world.total(total)[0] / len(images)) or task.metric == "loss":
            return mean, mean
        gathered = np.concatenate([part for parts in self.world.gather(answers) for part in parts])
        return mean, task.follow(gathered, images.targets)


def _ready_model(model: Model | None, inputs: Inputs, preparation: Preparation, recipe: Recipe, seed: int) -> Model:
    """The recipe's net, unless a model is given. Weights that were loaded or trained stay as they are."""
    shape, outputs = inputs.shape, len(inputs.task.names)
    if model is None:
        architecture = {"channels": shape[0], "widths": recipe.widths, "classes": outputs}
        model = families.build(families.RECIPES_FAMILY, architecture, seed % 2**32)
    offered = contract(model)
    if made_for := offered.misfit(shape, outputs):
        raise UsageError(
            f"{made_for}, but {inputs.name} has {outputs} {inputs.task.noun} of shape {shape}. "
            f"Give NCHW images that fit ({option('size')} resizes them as they are loaded), or another net."
        )
    if offered.needs_first_weights:
        spacing = math.ceil(len(inputs.train) / min(5000, rows_per_chunk(inputs.train.x, 1 << 24)))
        images = preparation.on_host(inputs.train.images(np.arange(0, len(inputs.train), spacing)))
        if not np.isfinite(np.vdot(images, images)):
            raise TrainingError(f"The images of {inputs.name} hold NaN or huge values. Mend or remove those images.")
        offered.initialize(seed, images)
    return model


def _say(plan: ImagePlan, what: str, settings: Sequence[str]) -> None:
    inputs, mean, std = plan.inputs, plan.preparation.mean, plan.preparation.std
    shape = " x ".join(map(str, inputs.shape))
    data = f"{len(inputs.train):,} images of {shape} in {len(inputs.task.names)} {inputs.task.noun}"
    normalised = f"mean {announcing.listed(mean)}; std {announcing.listed(std)}" if mean else "not normalised"
    views = f"{len(plan.views.each)} test-time views" if plan.views != PLAIN else "no test-time views"
    announcing.say(plan, data, what, [*settings, normalised, views])
    share = "each class" if inputs.task.noun == "classes" else "the images"
    held = f"{len(inputs.val or ()):,} images, a tenth of {share}"
    held += ", of those that the earlier run was not trained on" * (len(inputs.unseen) < len(inputs.whole))
    if inputs.scored_on == "val":
        note("There is no test split, so the model is scored on val.")
    elif inputs.scored_on == "hold-out" and inputs.val:
        note(f"There is no test split, so a hold-out is scored: {held}.")
    elif inputs.train is not inputs.whole:
        need = option("patience") if plan.hooks.patience else f"Choosing {inputs.task.calibrates}"
        note(f"{need} needs a validation split, so one is held out of train: {held}.")


def _say_steps(plan: ImagePlan, given: frozenset[str], own_model: bool) -> None:
    recipe, augment = plan.recipe, plan.hooks.augment
    others = (
        (True, ["context", "dropout"], "it is for text"),
        (not contract(plan.model).smallest_side, ["scales"], "this model may need images of one size"),
        (augment, AUGMENTATIONS, "`augment` replaces the recipe's"),
        (
            augment and plan.views == PLAIN,
            ["tta"],
            "beside `augment`, only a `flip` or `shift` that is given adds views",
        ),
    )
    unused = announcing.unused_fields(plan, own_model, others)
    settings = announcing.settings_of(plan, unused, [] if augment else [f"flips {'on' if recipe.flip else 'off'}"])
    _say(
        plan, announcing.model_and_length(plan), settings + ["crops of the whole pictures"] * bool(plan.whole_pictures)
    )
    announcing.say_unused(recipe, given - {"flip", "shift"} if recipe.tta else given, unused)  # these set the views


def _views(recipe: Recipe, hooks: Hooks, given: frozenset[str]) -> Views:
    """A model is shown only the flips and shifts that it was trained on. Of `augment`, only the user can say that."""
    shift, flip = (bool(getattr(recipe, name)) and (name in given or not hooks.augment) for name in ("shift", "flip"))
    return Views.of(shift, flip) if recipe.tta else PLAIN


def _probes(hooks: Hooks, model: Model, inputs: Inputs, preparation: Preparation, batch_size: int) -> dict[str, float]:
    if not (hooks.loss or hooks.augment):
        return {}
    task, train = inputs.task, inputs.train
    rows = np.resize(balanced(task.strata(train.targets), 0, 0), 256)
    images = preparation.batch(train.images(rows[: max(8, _PROBE_PIXELS // math.prod(inputs.shape))]))
    return hooks.probes(model, images, task.for_device(train.targets[np.resize(rows, batch_size)]), len(task.names))


def plan_steps(
    inputs: Inputs,
    recipe: Recipe | str = "quick",
    keywords: dict[str, Any] | None = None,
    model: Model | None = None,
    hooks: Hooks = Hooks(),  # noqa: B008  (it is frozen)
    seed: int = 0,
    devices: int = 1,
    earlier: dict[str, Any] | None = None,
) -> ImagePlan:
    """A run that trains by gradient steps. One that is resumed keeps all that it began with, which `earlier` holds."""
    check_model(model, hooks, "images")
    earlier, offered = earlier or {}, contract(model or (lambda x: x))
    chosen = presets.choose_recipe(recipe, keywords or {}, offered.main_rate if model else families.RECIPES_RATE)
    suited = {name: value for name, value in inputs.task.suited(chosen.recipe).items() if name not in chosen.given}
    recipe = presets.adapted(
        with_given(chosen.recipe, **suited), len(inputs.train), inputs.shape, inputs.flips, offered.size
    )
    if (began := earlier.get("identity")) and predates_format_3(began) and began.get("preset") == recipe.name:
        recipe = as_it_began(recipe, began, presets.revised_fields(chosen))
    check_batch(recipe, inputs, world().size * devices)
    preparation = choose_preparation(inputs, recipe, offered)
    if "seconds" in earlier:  # a checkpoint
        saved = earlier.get("input")
        preparation = Preparation.from_json(saved) if saved else preparation_of_format_1(inputs)
        was_half = recipe.half and (model is None or offered.takes_half)
        earlier = {"precision": "half" if was_half else "float32"} | earlier  # format 1 names none
    used, first_weights = choose_devices(devices), first_weights_of(model, earlier)
    net = _ready_model(model, inputs, preparation, recipe, seed)
    if not predates_0_3(earlier.get("identity")):
        recipe = presets.with_rates_for(contract(net), recipe, chosen, min(inputs.shape[1:]))
    factors = inputs.task.rate_factors(recipe).items()
    rates: Any = {name: getattr(recipe, name) * by for name, by in factors if name in contract(net).recipe_fields}
    recipe = replace(recipe, **{name: rate for name, rate in rates.items() if name not in chosen.given})
    crops = recipe.crop_scale < 1 and not hooks.augment and (not began or WHOLE_PICTURES in began)
    whole = whole_pictures(inputs.train) if crops else None
    probes = _probes(hooks, net, inputs, preparation, recipe.batch_size)
    plan = ImagePlan(
        inputs=inputs,
        preparation=preparation,
        model=net,
        recipe=recipe,
        views=_views(recipe, hooks, chosen.given),
        hooks=hooks,
        seed=seed,
        devices=used,
        precision=choose_precision(recipe, net, used[0], earlier.get("precision"), devices),
        identity=identity_of(inputs, recipe, net, seed, hooks, probes, whole is not None),
        whole_pictures=whole,
        first_weights=first_weights,
    )
    _say_steps(plan, chosen.given, model is not None)
    return plan


def plan_head(
    inputs: Inputs, keywords: dict[str, Any], model: Backbone, hooks: Hooks, seed: int, solver: str
) -> ImagePlan:
    """A run that fits a linear head on a frozen model's features."""
    recipe, device = Recipe(name="head", batch_size=1, half=True, **keywords), backend.default_device()
    plan = ImagePlan(
        inputs=inputs,
        preparation=choose_preparation(inputs, recipe, contract(model)),
        model=model,
        recipe=recipe,
        views=PLAIN,
        hooks=hooks,
        seed=seed,
        devices=(device,),
        precision=frozen_precision(recipe, model, device),
        identity=identity_of_head(inputs, recipe, model, seed),
    )
    settings = ["a penalty that is chosen on held-out images", *["balance True"] * bool(recipe.balance)]
    _say(plan, f"a {solver} head on the features of {contract(model).describe()}", settings)
    return plan

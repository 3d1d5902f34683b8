"""What a run will do. It is decided once, from what was asked for, and printed before anything trains."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array, rows_per_chunk
from extra.errors import TrainingError, UsageError
from extra.kernels.precision import bfloat16_gain, bfloat16_pays, int16_pays
from extra.nets import families, weights
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import backend, cards, fallbacks, internals
from extra.system.limits import usable_memory
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import World, world
from extra.trainer import presets
from extra.trainer.hooks import Hooks
from extra.trainer.images import Images, whole_pictures
from extra.trainer.inputs import Inputs, balanced, choose_preparation, preparation_of_format_1
from extra.trainer.preparation import Preparation
from extra.trainer.recipe import FIELDS, Recipe, with_given
from extra.trainer.runs.history import History
from extra.trainer.runs.identity import (
    WHOLE_PICTURES,
    as_it_began,
    identity_of,
    identity_of_head,
    predates_0_3,
    predates_format_3,
)
from extra.trainer.views import PLAIN, Views

_RATES = "muon_lr", "bias_lr", "head_lr", "whiten_share", "weight_decay", "adam_lr", "adam_decay", "body_share"
_AUGMENTATIONS = "flip", "shift", "crop_scale", "color_jitter", "cutout", "mixup", "cutmix"
_SAID_IN_WORDS = "name widths epochs steps batch_size tta half adapt mean std precision flip"
_SAID_IF_ON = "warmup", "balance", "scales", "accumulate", "clip_norm", "average", *_AUGMENTATIONS[2:]
_PROBE_PIXELS = 1 << 21  # the most that a user's augmentation is tried on


@dataclass(frozen=True, kw_only=True)
class Plan:
    inputs: Inputs
    preparation: Preparation
    model: Model
    recipe: Recipe
    views: Views
    hooks: Hooks
    seed: int
    devices: tuple[str, ...]
    precision: str
    identity: dict[str, Any]
    first_weights: str | None = None  # a digest of them, where they were given
    whole_pictures: Images | None = None  # the training images uncropped, where random crops are cut from those
    world: World = field(default_factory=world)

    @contextlib.contextmanager
    def memory_errors(self) -> Iterator[None]:
        """Turns a device's ways of running out of memory into one error, which names the batch size to try.

        The system would grant a CPU buffer that cannot fit and kill us later, so one is refused beforehand.
        """
        device, parts = self.devices[0], self.world.size * len(self.devices)
        try:
            with internals.largest_buffer(usable_memory()) if backend.is_cpu(device) else contextlib.nullcontext():
                yield
        except (MemoryError, OSError, RuntimeError) as error:
            if not cards.is_out_of_memory(error):
                raise
            size = self.recipe.batch_size
            half = size // parts // 2 * parts
            remedy = f"Try {option('batch_size', half)}." if half else "Use smaller images, or a smaller model."
            raise TrainingError(f"{device} ran out of memory at a batch of {size} images. {remedy}") from error

    def diverged(self, what: str, saved_step: int) -> TrainingError:
        saved = f"The checkpoint of step {saved_step} is intact." if saved_step else "No model was saved."
        remedy = f"Check the images for NaN or huge values, and start anew with a lower {option('lr')}."
        if self.precision != "float32":
            resume = f" and {option('resume', True)}" * bool(saved_step)
            remedy = f"Try {option('precision', 'float32')}{resume}. If that diverges too, lower {option('lr')}."
        return TrainingError(f"Training on {self.inputs.name} diverged: {what}. {saved}", remedy)


class Solution(NamedTuple):
    """What a solver leaves beside the trained model."""

    inputs: Inputs  # the plan's, unless the solver chose other images to score
    history: History
    facts: dict[str, Any]  # for result.json
    remedy: str  # what to try if the model has learnt nothing
    held_out: tuple[Array, Array] | None = None  # outputs and targets to calibrate by, if it has them already
    scored: Array | None = None  # likewise the outputs for the images that are scored
    earlier_seconds: float = 0  # that a resumed run had trained for


def _obstacle(precision: str, model: Model, device: str, devices: int) -> str | None:
    if precision == "bfloat16" and not backend.is_cpu(device):
        return f"bfloat16 is for our CPU kernels, and this is {device}"
    if precision == "bfloat16" and devices > 1:
        return "sharded Tensors stay on tinygrad's own kernels"
    if precision == "half" and not contract(model).takes_half:
        return "this model takes only float32 images"
    return backend.why_no_half(device) if precision == "half" else None


def choose_precision(recipe: Recipe, model: Model, device: str, earlier: str | None = None, devices: int = 1) -> str:
    """Under "auto", a resumed run goes on in the precision that it had `earlier`, where this device has that."""
    wanted, on_cpu = recipe.precision, backend.is_cpu(device)
    if wanted == "auto" and earlier:
        wanted = earlier
    elif wanted == "auto" and on_cpu:
        wanted = "bfloat16" if all(world().gather(bfloat16_pays())) else "float32"
    elif wanted == "auto":
        wanted = "half" if recipe.half else "float32"
    if obstacle := next(filter(None, world().gather(_obstacle(wanted, model, device, devices))), None):
        if recipe.precision != "auto":
            note(f"{option('precision', wanted)} has no effect: {obstacle}.")
        elif wanted == "half" and not on_cpu and contract(model).takes_half and internals.has_half(device):
            note(f"This run is in float32 and not in half precision: {obstacle}.")
        return "float32"
    if wanted == "bfloat16" and bfloat16_gain() < 1:
        note(f"This CPU is slower in bfloat16 than with {option('precision', 'float32')}.")
    return wanted


def frozen_precision(recipe: Recipe, net: Backbone, device: str) -> str:
    """For a pass that only takes features. Where bfloat16 does not pay, "auto" may still round to integers."""
    chosen = choose_precision(recipe, net, device)
    may_round = (recipe.precision, chosen) == ("auto", "float32") and backend.is_cpu(device) and net.has_wide_layers
    return "int16" if may_round and all(world().gather(int16_pays())) else chosen


def _check_batch(recipe: Recipe, inputs: Inputs, parts: int) -> None:
    size, times = recipe.batch_size, f", accumulated {recipe.accumulate} times," * (recipe.accumulate > 1)
    if recipe.images_per_step > len(inputs.train):
        raise UsageError(
            f"A batch of {size}{times} is larger than the {len(inputs.train)} training images of {inputs.name}. "
            f"Give a smaller {option('batch_size')}."
        )
    if size % parts:
        raise UsageError(
            f"{parts} ranks or devices cannot share a batch of {size}. Give a multiple of {parts}, "
            f"such as {option('batch_size', max(1, size // parts) * parts)}."
        )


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
    if offered.has_given_weights and (tensors := get_parameters(model)):
        Tensor.realize(*tensors)  # random first weights are drawn now, from the user's stream and not from the run's
    if offered.needs_first_weights:
        spacing = math.ceil(len(inputs.train) / min(5000, rows_per_chunk(inputs.train.x, 1 << 24)))
        images = preparation.on_host(inputs.train.images(np.arange(0, len(inputs.train), spacing)))
        if not np.isfinite(np.vdot(images, images)):
            raise TrainingError(f"The images of {inputs.name} hold NaN or huge values. Mend or remove those images.")
        offered.initialize(seed, images)
    return model


def _unused(plan: Plan, own_model: bool) -> list[tuple[Sequence[str], str]]:
    """The fields that do not apply to this run, each with the reason."""
    offered, hooks = contract(plan.model), plan.hooks
    whose, read = "this model" if own_model else "the recipe's net", offered.recipe_fields
    others, no_views = [name for name in _RATES if name not in read], hooks.augment and plan.views == PLAIN
    table = (
        (own_model, ["widths"], "a model was given"),
        (not offered.smallest_side, ["scales"], "this model may need images of one size"),
        (hooks.optimizers, [*_RATES, "lr"], "`optimizer` has its own rate and decay"),
        (not hooks.optimizers, others, f"{whose} trains by {', '.join(map(option, read))}"),
        (hooks.schedule, ["warmup", "lr_shape"], "`schedule` sets the rates"),
        (hooks.loss, ["label_smoothing", "mixup", "cutmix"], "`loss` takes the labels as they are"),
        (True, plan.inputs.task.idle_fields, f"it does not apply to these {plan.inputs.task.noun}"),
        (hooks.augment, _AUGMENTATIONS, "`augment` replaces the recipe's"),
        (no_views, ["tta"], "beside `augment`, only a `flip` or `shift` that is given adds views"),
        (plan.recipe.steps, ["epochs"], f"{option('steps')} sets the length"),
    )
    return [(names, reason) for holds, names, reason in table if holds]


def _listed(values: Any) -> str:
    return ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in np.atleast_1d(values).tolist())


def _say(plan: Plan, what: str, settings: Sequence[str]) -> None:
    """The first line is the data and the length, and the second all else that moves the run's numbers."""
    inputs, mean, std = plan.inputs, plan.preparation.mean, plan.preparation.std
    shape = " x ".join(map(str, inputs.shape))
    counts = {"devices": len(plan.devices), "ranks": plan.world.size}
    shared = [f"{count} {name}" for name, count in counts.items() if count > 1]
    data = f"{len(inputs.train):,} images of {shape} in {len(inputs.task.names)} {inputs.task.noun}"
    note("; ".join([data, what, *shared]))
    normalised = f"mean {_listed(mean)}; std {_listed(std)}" if mean else "not normalised"
    views = f"{len(plan.views.each)} test-time views" if plan.views != PLAIN else "no test-time views"
    seed = f"seed {plan.seed}" + ", which does not choose the weights that were given" * bool(plan.first_weights)
    note("; ".join([*settings, normalised, views, f"precision {plan.precision}", seed]))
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


def _say_steps(plan: Plan, given: frozenset[str], own_model: bool) -> None:
    recipe, hooks, unused = plan.recipe, plan.hooks, _unused(plan, own_model)
    steps, per_epoch = recipe.total_steps(len(plan.inputs.train)), len(plan.inputs.train) // recipe.images_per_step
    said = {*_SAID_IN_WORDS.split(), *(name for names, _ in unused for name in names)}
    said |= {name for name in _SAID_IF_ON if getattr(recipe, name) == getattr(Recipe, name)}
    settings = [f"{name} {_listed(getattr(recipe, name))}" for name in FIELDS if name not in said]
    settings += [] if hooks.augment else [f"flips {'on' if recipe.flip else 'off'}"]
    own = {"optimizer": hooks.optimizers, "schedule": hooks.schedule, "loss": hooks.loss, "augmentation": hooks.augment}
    settings += [f"your {name}" for name, hook in own.items() if hook]
    settings += [f"patience {hooks.patience}"] if hooks.patience else []
    settings += ["crops of the whole pictures"] if plan.whole_pictures else []
    length = f"batch {recipe.batch_size}; {steps} steps ({steps / per_epoch:.3g} epochs)"
    _say(plan, f"{contract(plan.model).describe()}; {length}", settings)
    for names, reason in unused:
        idle = [name for name in (*FIELDS, "lr") if name in names and name in given and getattr(recipe, name, True)]
        if idle := [name for name in idle if not (name in ("flip", "shift") and recipe.tta)]:  # these set the views
            note(f"{' and '.join(map(option, idle))} {'has' if len(idle) == 1 else 'have'} no effect: {reason}.")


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
) -> Plan:
    """A run that trains by gradient steps. One that is resumed keeps all that it began with, which `earlier` holds."""
    if isinstance(model, type) or not (model is None or callable(model)):
        raise UsageError(f"`model` is {model!r}. Give an instance of your model, which is called as model(images).")
    hooks.check_optimizers(model)
    earlier, offered = earlier or {}, contract(model or (lambda x: x))
    chosen = presets.choose_recipe(recipe, keywords or {}, offered.main_rate if model else families.RECIPES_RATE)
    suited = {name: value for name, value in inputs.task.suited(chosen.recipe).items() if name not in chosen.given}
    recipe = presets.adapted(
        with_given(chosen.recipe, **suited), len(inputs.train), inputs.shape, inputs.flips, offered.size
    )
    if (began := earlier.get("identity")) and predates_format_3(began) and began.get("preset") == recipe.name:
        recipe = as_it_began(recipe, began, presets.revised_fields(chosen))
    _check_batch(recipe, inputs, world().size * devices)
    preparation = choose_preparation(inputs, recipe, offered)
    if "seconds" in earlier:  # a checkpoint
        saved = earlier.get("input")
        preparation = Preparation.from_json(saved) if saved else preparation_of_format_1(inputs)
        earlier = {"precision": "half" if recipe.half else "float32"} | earlier  # format 1 names none
    used, given_weights = backend.devices(devices, world().local_size), model is not None and offered.has_given_weights
    if devices > 1 and backend.is_cpu(used[0]):
        fallbacks.say_all_is_stock(fallbacks.SHARDED)
    net = _ready_model(model, inputs, preparation, recipe, seed)
    if not predates_0_3(earlier.get("identity")):
        recipe = presets.with_rates_for(contract(net), recipe, chosen, min(inputs.shape[1:]))
    factors = inputs.task.rate_factors(recipe).items()
    rates: Any = {name: getattr(recipe, name) * by for name, by in factors if name in contract(net).recipe_fields}
    recipe = replace(recipe, **{name: rate for name, rate in rates.items() if name not in chosen.given})
    crops = recipe.crop_scale < 1 and not hooks.augment and (not began or WHOLE_PICTURES in began)
    whole = whole_pictures(inputs.train) if crops else None
    first_weights = weights.digest(net) if given_weights else None
    if first_weights not in (None, earlier.get("first_weights", first_weights)):
        note("The model's weights are not those that this run started from. It goes on from the checkpoint's.")
    probes = _probes(hooks, net, inputs, preparation, recipe.batch_size)
    plan = Plan(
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
        first_weights=earlier.get("first_weights", first_weights),
    )
    _say_steps(plan, chosen.given, model is not None)
    return plan


def plan_head(inputs: Inputs, keywords: dict[str, Any], model: Backbone, hooks: Hooks, seed: int, solver: str) -> Plan:
    """A run that fits a linear head on a frozen model's features."""
    recipe, device = Recipe(name="head", batch_size=1, half=True, **keywords), backend.default_device()
    plan = Plan(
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

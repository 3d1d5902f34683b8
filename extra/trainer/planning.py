"""`plan`: from what was asked for to all that a run will do."""

from dataclasses import replace

from extra.errors import UsageError
from extra.graph import fallbacks
from extra.nets import weights
from extra.nets.contract import Model, contract
from extra.runtime import backend
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import announcing, building
from extra.trainer.modality import Modality, P, S
from extra.trainer.options import FitOptions
from extra.trainer.plan import Plan
from extra.trainer.recipe import Recipe, with_given
from extra.trainer.runs.identity import identity_of
from extra.trainer.runs.saved_plan import Policy, SavedPlan
from extra.trainer.splits import Splits


def plan(modality: Modality[S, P], saved: SavedPlan | None = None) -> Plan[S, P]:
    """A run that is resumed keeps what its `saved` plan holds."""
    options = modality.options
    devices = _choose_devices(options.devices)
    splits = modality.split(saved)
    if saved and saved.identity["data"] != splits.fingerprint:
        saved = None  # it may not fit these data, and the folder will refuse them
    recipe = modality.recipe(splits)

    given = modality.default_model() if options.model is None else options.model
    dimensions = modality.dimensions(splits, saved.restore(recipe, options) if saved else recipe)
    model, built_with = building.build(given, dimensions, options.seed)
    building.check_is_untrained(model, options.seed)
    options.hooks.check_optimizers(model)
    first_weights = None if building.is_builder(given) else _first_weights(model, saved)

    recipe = modality.adapt(_with_lr(recipe, options, model), splits, model)
    if saved:
        recipe = saved.restore(recipe, options)

    planned = Plan(
        options=options,
        policy=saved.policy if saved else Policy(),
        splits=splits,
        preparation=modality.preparation(splits, recipe, model, saved),
        model=model,
        built_with=built_with,
        first_weights=first_weights,
        recipe=recipe,
        devices=devices,
        precision=modality.precision(recipe, model, devices, saved),
    )
    planned = replace(planned, unused=modality.unused_fields(planned))
    if "batch_size" in planned.fields:
        _check_batch(recipe, splits, world().size * len(devices))
    planned = modality.ready(planned, saved)
    identity = identity_of(splits, recipe, model, options, modality.identity(planned))
    modality.announce(planned)
    announcing.say_unused(planned)
    return replace(planned, identity=identity)


def _choose_devices(count: int) -> tuple[str, ...]:
    devices = backend.devices(count, world().local_size)
    if count > 1 and backend.is_cpu(devices[0]):
        fallbacks.say_all_is_stock(fallbacks.SHARDED)
    return devices


def _first_weights(model: Model, saved: SavedPlan | None) -> str | None:
    """A digest of the weights that the run began with, if the model brought them."""
    digest = None
    if contract(model).has_given_weights:
        building.draw_weights(model)
        digest = weights.digest(model)
    if saved is None:
        return digest
    if digest and saved.first_weights and digest != saved.first_weights:
        note("The model's weights are not those that this run started from. It continues from the checkpoint's.")
    return saved.first_weights


def _with_lr(recipe: Recipe, options: FitOptions, model: Model) -> Recipe:
    if options.lr is None:
        return recipe
    main_rate = contract(model).main_rate
    if main_rate in options.fields:
        raise UsageError(f"{option('lr')} stands for {option(main_rate)} here, and both were given. Give one.")
    return with_given(recipe, **{main_rate: options.lr})


def _check_batch(recipe: Recipe, splits: Splits, parts: int) -> None:
    """`parts` is the number of ranks and devices that share a batch."""
    size = recipe.batch_size
    if recipe.images_per_step > len(splits.train):
        times = f", accumulated {recipe.accumulate} times," if recipe.accumulate > 1 else ""
        raise UsageError(
            f"A batch of {size}{times} is larger than the {len(splits.train)} training {splits.unit} of "
            f"{splits.name}. Give a smaller {option('batch_size')}."
        )
    if size % parts:
        raise UsageError(
            f"{parts} ranks or devices cannot share a batch of {size}. Give a multiple of {parts}, "
            f"such as {option('batch_size', max(1, size // parts) * parts)}."
        )

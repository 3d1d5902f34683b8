"""The lines in which a run states its plan, and names the options that do not apply to it."""

from collections.abc import Sequence

from extra.nets.contract import contract
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.plan import AnyPlan, Unused
from extra.trainer.recipe import FIELDS, Recipe, setting

_RATES = [name for name in FIELDS if name.endswith(("_lr", "_decay", "_share"))]
_SAID_IN_WORDS = "name widths epochs steps batch_size tta half mean std precision flip context"
_SAID_IF_ON = (
    "warmup hold balance scales accumulate clip_norm average dropout color_jitter crop_scale cutout mixup cutmix"
)


def say(plan: AnyPlan, data: str, what: str, settings: Sequence[str]) -> None:
    """The first line is the data and the length, and the second all else that moves the run's numbers."""
    counts = {"devices": len(plan.devices), "ranks": plan.world.size}
    note("; ".join([data, what, *(f"{count} {name}" for name, count in counts.items() if count > 1)]))
    seed = f"seed {plan.seed}"
    if plan.first_weights:
        seed += ", which does not choose the weights that were given"
    note("; ".join([*settings, f"precision {plan.precision}", seed]))


def unused_fields(plan: AnyPlan) -> Unused:
    """Those that do not apply to a run by gradient steps, whatever its modality."""
    task = plan.splits.task
    unused: Unused = {f"it does not apply to these {task.noun}": task.idle_fields}
    unused["a model was given"] = [name for name in ("widths", "dropout") if name not in plan.built_with]
    if plan.hooks.optimizers:
        unused["`optimizer` has its own rate and decay"] = _RATES
    else:
        read = contract(plan.model).recipe_fields
        whose = "the recipe's net" if plan.options.model is None else "this model"
        unused[f"{whose} trains by {', '.join(map(option, read))}"] = [name for name in _RATES if name not in read]
    if plan.hooks.schedule:
        unused["`schedule` sets the rates"] = ["warmup", "hold", "lr_shape"]
    if plan.hooks.loss:
        unused["`loss` takes the labels as they are"] = ["label_smoothing", "mixup", "cutmix"]
    if plan.recipe.steps and "steps" in plan.recipe.given:
        unused[f"{option('steps')} sets the length"] = ["epochs"]
    return unused


def model_and_length(plan: AnyPlan) -> str:
    length = f"{plan.steps} steps ({plan.steps / plan.steps_per_epoch:.3g} epochs)"
    return f"{contract(plan.model).describe()}; batch {plan.recipe.batch_size}; {length}"


def settings_of(plan: AnyPlan) -> list[str]:
    """The fields that apply, and then the user's own parts."""
    recipe = plan.recipe
    hooks = plan.hooks
    left_out = set(_SAID_IN_WORDS.split())
    left_out |= {name for name in _SAID_IF_ON.split() if getattr(recipe, name) == getattr(Recipe, name)}
    settings = [f"{name} {setting(value)}" for name, value in plan.fields.items() if name not in left_out]
    own = {"optimizer": hooks.optimizers, "schedule": hooks.schedule, "loss": hooks.loss, "augmentation": hooks.augment}
    settings += [f"your {name}" for name, hook in own.items() if hook]
    if hooks.patience:
        settings.append(f"patience {hooks.patience}")
    return settings


def say_unused(plan: AnyPlan) -> None:
    """Of the fields that were given and are not off, each is named once, as the user named it."""
    names = {name: name for name in FIELDS if name in plan.recipe.given and getattr(plan.recipe, name)}
    if plan.options.lr:
        names[contract(plan.model).main_rate] = "lr"
    for reason, fields in plan.unused.items():
        idle = [option(names.pop(name)) for name in fields if name in names]
        if idle:
            note(f"{' and '.join(idle)} {'has' if len(idle) == 1 else 'have'} no effect: {reason}.")

"""The lines in which a run states its plan, and names the options that do not apply to it."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from extra.nets.contract import contract
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.plan import Plan
from extra.trainer.recipe import FIELDS, Recipe

Unused = tuple[object, Sequence[str], str]  # whether some fields do not apply, their names, and the reason
_RATES = [
    "muon_lr",
    "bias_lr",
    "head_lr",
    "embedding_lr",
    "whiten_share",
    "weight_decay",
    "adam_lr",
    "adam_decay",
    "body_share",
]
_SAID_IN_WORDS = "name widths epochs steps batch_size tta half adapt mean std precision flip context"
_SAID_IF_ON = (
    "warmup hold balance scales accumulate clip_norm average dropout color_jitter crop_scale cutout mixup cutmix"
)


def listed(values: Any) -> str:
    return ", ".join(f"{v:.4g}" if isinstance(v, float) else str(v) for v in np.atleast_1d(values).tolist())


def say(plan: Plan, data: str, what: str, settings: Sequence[str]) -> None:
    """The first line is the data and the length, and the second all else that moves the run's numbers."""
    counts = {"devices": len(plan.devices), "ranks": plan.world.size}
    note("; ".join([data, what, *(f"{count} {name}" for name, count in counts.items() if count > 1)]))
    seed = f"seed {plan.seed}" + ", which does not choose the weights that were given" * bool(plan.first_weights)
    note("; ".join([*settings, f"precision {plan.precision}", seed]))


def unused_fields(plan: Plan, own_model: bool, others: Sequence[Unused]) -> list[Unused]:
    """Those that do not apply to a run by gradient steps, with the `others` that its kind of data knows of."""
    hooks, read = plan.hooks, contract(plan.model).recipe_fields
    whose, idle_rates = "this model" if own_model else "the recipe's net", [name for name in _RATES if name not in read]
    table: list[Unused] = [
        (own_model, ["widths"], "a model was given"),
        (hooks.optimizers, [*_RATES, "lr"], "`optimizer` has its own rate and decay"),
        (not hooks.optimizers, idle_rates, f"{whose} trains by {', '.join(map(option, read))}"),
        (hooks.schedule, ["warmup", "hold", "lr_shape"], "`schedule` sets the rates"),
        (hooks.loss, ["label_smoothing", "mixup", "cutmix"], "`loss` takes the labels as they are"),
        (True, plan.inputs.task.idle_fields, f"it does not apply to these {plan.inputs.task.noun}"),
        *others,
        (plan.recipe.steps, ["epochs"], f"{option('steps')} sets the length"),
    ]
    return [row for row in table if row[0]]


def model_and_length(plan: Plan) -> str:
    length = f"{plan.steps} steps ({plan.steps / plan.steps_per_epoch:.3g} epochs)"
    return f"{contract(plan.model).describe()}; batch {plan.recipe.batch_size}; {length}"


def settings_of(plan: Plan, unused: Sequence[Unused], others: Sequence[str] = ()) -> list[str]:
    """The fields that apply, then the `others`, and then the user's own parts."""
    recipe, hooks = plan.recipe, plan.hooks
    said = {*_SAID_IN_WORDS.split(), *(name for _, names, _ in unused for name in names)}
    said |= {name for name in _SAID_IF_ON.split() if getattr(recipe, name) == getattr(Recipe, name)}
    own = {"optimizer": hooks.optimizers, "schedule": hooks.schedule, "loss": hooks.loss, "augmentation": hooks.augment}
    return [
        *(f"{name} {listed(getattr(recipe, name))}" for name in FIELDS if name not in said),
        *others,
        *(f"your {name}" for name, hook in own.items() if hook),
        *[f"patience {hooks.patience}"] * bool(hooks.patience),
    ]


def say_unused(recipe: Recipe, given: Collection[str], unused: Sequence[Unused]) -> None:
    for _, names, reason in unused:
        if idle := [n for n in (*FIELDS, "lr") if n in names and n in given and getattr(recipe, n, True)]:
            note(f"{' and '.join(map(option, idle))} {'has' if len(idle) == 1 else 'have'} no effect: {reason}.")

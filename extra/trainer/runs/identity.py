"""What decides a run's weights. A run goes on from a checkpoint only if all of it is the same."""

import functools
import hashlib
import json
import types
from dataclasses import asdict
from typing import Any

from tinygrad.nn.optim import Optimizer
from tinygrad.nn.state import get_state_dict

from extra.nets.contract import Model, contract
from extra.trainer.hooks import Hooks
from extra.trainer.inputs import Inputs
from extra.trainer.recipe import Recipe
from extra.trainer.schedule import factor

# The fields of format 1, which every identity has. Later ones are named only where they are not at their defaults.
_ALWAYS = (
    "widths batch_size muon_lr bias_lr head_lr whiten_share adam_lr weight_decay label_smoothing flip shift tta half"
)
_NEVER = "name", "adapt", "steps", "epochs", "precision"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _numbers(owner: object) -> dict[str, Any]:
    return {
        key: value for key, value in getattr(owner, "__dict__", {}).items() if isinstance(value, int | float | tuple)
    }


def _code(function: Any) -> object:
    """The names and constants in a function. They tell most edits, and are the same in every process."""
    if isinstance(function, functools.partial):
        plain = [
            value for value in (*function.args, *function.keywords.values()) if isinstance(value, int | float | str)
        ]
        return _code(function.func), plain
    code = function if isinstance(function, types.CodeType) else getattr(function, "__code__", None)
    if code is None:
        return type(function).__name__
    kept = (value for value in code.co_consts if isinstance(value, int | float | types.CodeType))
    return code.co_names, [_code(value) if isinstance(value, types.CodeType) else value for value in kept]


def _optimizer(optimizer: Optimizer, model: Model) -> str:
    settings = {"lr": f"{optimizer.lr.item():.6g}"} | {k: v for k, v in _numbers(optimizer).items() if k != "device"}
    held = set(optimizer.params)
    names = [name for name, tensor in get_state_dict(model).items() if tensor in held]
    listed = ", ".join(f"{key}={value}" for key, value in settings.items() if not isinstance(value, tuple))
    return f"{type(optimizer).__name__}({listed}) on weights {_digest(names)[:8]}"


def identity_of(inputs: Inputs, recipe: Recipe, model: Model, seed: int, hooks: Hooks) -> dict[str, Any]:
    """As JSON gives it back. The length of the run counts, however it was stated."""
    usual = asdict(Recipe())
    fields = {
        key: value
        for key, value in asdict(recipe).items()
        if key in _ALWAYS.split() or (key not in _NEVER and value != usual[key])
    }
    optional = {
        "pretrained model": contract(model).origin,
        "optimizer": [_optimizer(optimizer, model) for optimizer in hooks.optimizers],
        "schedule": hooks.schedule and _digest([f"{factor(hooks.schedule, at / 64):.6g}" for at in range(64)]),
        "loss": hooks.loss and _digest(_code(hooks.loss)),
        "augment": hooks.augment and _digest(_code(hooks.augment)),
        "patience": hooks.patience,
        "val": hooks.patience and inputs.val and inputs.val.digest(),
    }
    found = {
        "data": inputs.fingerprint,
        "preset": recipe.name,
        **fields,
        "epochs or steps": f"{recipe.total_steps(len(inputs.train))} steps",
        "seed": seed,
        "model": _digest([(name, tensor.shape) for name, tensor in get_state_dict(model).items()]),
    }
    identity: dict[str, Any] = json.loads(json.dumps(found | {key: value for key, value in optional.items() if value}))
    return identity

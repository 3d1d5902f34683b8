"""What decides a run's weights. A run is resumed only if all of it is the same."""

import dis
import functools
import hashlib
import json
import math
import types
from collections.abc import Collection, Iterator
from dataclasses import asdict
from typing import Any

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer
from tinygrad.nn.state import get_state_dict

from extra.nets.contract import Model, contract
from extra.trainer.options import FitOptions
from extra.trainer.recipe import Recipe
from extra.trainer.splits import Splits
from extra.trainer.tasks import is_own
from extra.trainer.tasks.tokens import NextToken

Identity = dict[str, Any]
MODEL_CODE = "model code"
WHOLE_PICTURES = "crops of whole pictures"
LENGTH = "epochs or steps"
_NOT_COMPARED = ("name", "adapt", "steps", "epochs", "precision")  # of a recipe's fields
_PROBES = ("loss value", "augment value")
_WORDS = {
    "data": "the data (its images, labels or classes)",
    "model": "the model (its weights' names or shapes)",
    MODEL_CODE: "the model (its code or settings)",
    "groups": "the groups of the data",
    "val": "the validation split",
    "task code": "the task (its code or settings)",
    "parent run": "the run that it continues from",
    WHOLE_PICTURES: "whether the pictures' files can be read again for the random crops",
} | {name: f"`{name.split()[0]}`" for name in ("schedule", "loss", "augment", *_PROBES)}


def _differs(key: str, before: Identity, now: Identity) -> bool:
    """A probe's value may be rounded otherwise on another backend, and counts only where both have one."""
    if key in _PROBES:
        return key in before and key in now and not math.isclose(before[key], now[key], rel_tol=2e-5)
    return bool(before.get(key) != now.get(key))


def differences(before: Identity, now: Identity, ignored: Collection[str] = ()) -> list[str]:
    """In words."""
    words = dict(_WORDS)
    if now.get("task") == NextToken.name:
        words["data"] = "the text (its tokens)"
    found = []
    for key in now | before:
        if key not in ignored and _differs(key, before, now):
            was, has = ("not given" if each.get(key) is None else each[key] for each in (before, now))
            found.append(words.get(key, f"{key} (was {was}, is {has})"))
    return list(dict.fromkeys(found))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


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


def _is_users(thing: Any) -> bool:
    return (getattr(thing, "__module__", None) or "").partition(".")[0] not in ("extra", "tinygrad", "builtins")


def _own_parts(part: Any, seen: set[int]) -> Iterator[object]:
    """The code of each layer of the user's own, and the plain attributes that it reads and does not set."""
    if isinstance(part, list | tuple | dict):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from _own_parts(inner, seen)
    elif isinstance(part, types.FunctionType):
        yield _code(part) if _is_users(part) else part.__name__
    elif callable(part) and hasattr(part, "__dict__") and not isinstance(part, type | Tensor) and id(part) not in seen:
        seen.add(id(part))
        if _is_users(call := type(part).__call__) and isinstance(call, types.FunctionType):
            used = {
                (step.opname == "STORE_ATTR", step.argval)
                for step in dis.get_instructions(call)
                if "ATTR" in step.opname
            }
            read = sorted(name for stores, name in used if (True, name) not in used)
            yield _code(call), [value for name in read if isinstance(value := vars(part).get(name), int | float | str)]
        yield from _own_parts(vars(part), seen)


def model_code(model: Model) -> str | None:
    """A digest that tells most edits of a user's model which leave its weights' shapes alone. Our nets have none."""
    parts = list(_own_parts(model, set()))
    return _digest(parts)[:16] if parts else None


def _task_code(task: object) -> str:
    """Its own methods that decide the weights, and its plain attributes."""
    methods = [_code(method) for name in ("targets", "loss") if _is_users(method := getattr(type(task), name))]
    plain = {name: value for name in dir(task) if isinstance(value := getattr(task, name, None), int | float)}
    return _digest([methods, plain])[:16]


def _optimizer(optimizer: Optimizer, model: Model) -> str:
    numbers = {key: value for key, value in vars(optimizer).items() if isinstance(value, int | float)}
    held = set(optimizer.params)
    names = [name for name, tensor in get_state_dict(model).items() if tensor in held]
    listed = ", ".join(f"{key}={value}" for key, value in ({"lr": f"{optimizer.lr.item():.6g}"} | numbers).items())
    return f"{type(optimizer).__name__}({listed}) on weights {_digest(names)[:8]}"


def _as_json(values: Identity) -> Identity:
    """As JSON gives them back, and without those that are None."""
    loaded: Identity = json.loads(json.dumps({key: value for key, value in values.items() if value is not None}))
    return loaded


def of_recipe(recipe: Recipe, rows: int) -> Identity:
    """The length of a run on so many rows counts, however it was stated."""
    fields = {name: value for name, value in asdict(recipe).items() if name not in _NOT_COMPARED}
    return _as_json({"preset": recipe.name, **fields, LENGTH: f"{recipe.total_steps(rows)} steps"})


def identity_of(splits: Splits, recipe: Recipe, model: Model, options: FitOptions, more: Identity) -> Identity:
    """`more` is what the modality adds."""
    hooks = options.hooks
    return _as_json(
        {
            "data": splits.fingerprint,
            "hold_out": options.hold_out,
            "task": splits.task.name,
            "task code": _task_code(splits.task) if is_own(splits.task) else None,
            "seed": options.seed,
            **of_recipe(recipe, len(splits.train)),
            "model": _digest([(name, tensor.shape) for name, tensor in get_state_dict(model).items()]),
            "pretrained model": contract(model).origin,
            MODEL_CODE: model_code(model),
            "optimizer": [_optimizer(optimizer, model) for optimizer in hooks.optimizers] or None,
            "schedule": hooks.schedule and _digest([f"{hooks.rate_factor(at / 64):.6g}" for at in range(64)]),
            "loss": hooks.loss and _digest(_code(hooks.loss)),
            "augment": hooks.augment and _digest(_code(hooks.augment)),
            "patience": hooks.patience,
            **more,
        }
    )

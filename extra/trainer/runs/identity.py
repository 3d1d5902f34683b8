"""What decides a run's weights. A run goes on from a checkpoint only if all of it is the same."""

import dis
import functools
import hashlib
import json
import math
import types
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer
from tinygrad.nn.state import get_state_dict

from extra.nets.contract import Model, contract
from extra.trainer.hooks import Hooks
from extra.trainer.inputs import Inputs, Problem
from extra.trainer.recipe import Recipe
from extra.trainer.runs.files import FORMAT
from extra.trainer.tasks import is_own
from extra.trainer.tasks.tokens import NextToken

MODEL_CODE, WHOLE_PICTURES = "model code", "crops of whole pictures"
# The fields of format 1, which every identity has. Later ones are named only where they are not at their defaults.
_ALWAYS = (
    "widths batch_size muon_lr bias_lr head_lr whiten_share adam_lr weight_decay label_smoothing flip shift tta half"
)
_NEVER = "name", "adapt", "steps", "epochs", "precision"
_LENGTH = "epochs or steps"
_PROBES = "loss value", "augment value"
_SINCE_0_3 = "task", MODEL_CODE, "head input", *_PROBES
_WORDS = {
    "data": "the data (its images, labels or classes)",
    "model": "the model (its weights' names or shapes)",
    MODEL_CODE: "the model (its code or settings)",
    "groups": "the groups of the data",
    "val": "the validation split",
    "task code": "the task (its code or settings)",
    "earlier run": "the run that it goes on from",
    WHOLE_PICTURES: "whether the pictures' files can be read again for the random crops",
    "head input": "`mean`, `std` or the validation split",
} | {name: f"`{name.split()[0]}`" for name in ("schedule", "loss", "augment", *_PROBES)}


def predates_0_3(identity: dict[str, Any] | None) -> bool:
    """Such a run goes on under the rules that it began with."""
    return identity is not None and "task" not in identity


def predates_format_3(identity: dict[str, Any] | None) -> bool:
    """Such a run gives every image all the test-time views, and keeps its values where a preset was revised."""
    return identity is not None and "format" not in identity


def as_it_began(recipe: Recipe, identity: dict[str, Any], names: Iterable[str]) -> Recipe:
    """The recipe with these fields as the run of this identity had them."""
    began = asdict(Recipe()) | identity
    fields: Any = {name: int(began[_LENGTH].split()[0]) if name == "steps" else began[name] for name in names}
    return replace(recipe, **fields)


def takes_groups(identity: dict[str, Any] | None) -> bool:
    """A run that began without groups keeps the hold-out that it drew then."""
    return identity is None or "groups" in identity


def differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """In words. A probe's value may be rounded otherwise on another backend, and counts only where both have one."""

    def differs(key: str) -> bool:
        if key in _PROBES:
            return key in before and key in now and not math.isclose(before[key], now[key], rel_tol=2e-5)
        is_newer = key == "format" or (key in _SINCE_0_3 and predates_0_3(before))
        return before.get(key) != now.get(key) and not is_newer

    named = _WORDS | ({"data": "the text (its tokens)"} if now.get("task") == NextToken.name else {})
    words = (
        named.get(key) or f"{key} (was {before.get(key, 'not given')}, is {now.get(key, 'not given')})"
        for key in filter(differs, now | before)
    )
    return list(dict.fromkeys(words))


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


def _as_json(inputs: Problem, recipe: Recipe, seed: int, fields: dict[str, Any], optional: dict[str, Any]) -> Any:
    common = {"data": inputs.fingerprint, "task": inputs.task.name, "preset": recipe.name, "seed": seed}
    common["format"] = FORMAT  # in which the run began
    optional |= {
        "task code": is_own(inputs.task) and _task_code(inputs.task),
        "earlier run": inputs.earlier and inputs.earlier.digest,
    }
    if (groups := inputs.groups) is not None:
        common["groups"] = hashlib.sha256(groups.tobytes()).hexdigest()[:16]
    return json.loads(json.dumps(common | fields | {key: value for key, value in optional.items() if value}))


def identity_of_head(inputs: Inputs, recipe: Recipe, model: Model, seed: int) -> dict[str, Any]:
    offered, val = contract(model), inputs.val and not inputs.dataset and inputs.val.digest()
    fields = {"pretrained model": offered.origin, "size": offered.size, "balance": bool(recipe.balance)}
    identity: dict[str, Any] = _as_json(inputs, recipe, seed, fields, {"head input": [recipe.mean, recipe.std, val]})
    return identity


def identity_of(
    inputs: Problem,
    recipe: Recipe,
    model: Model,
    seed: int,
    hooks: Hooks,
    probes: dict[str, float],
    whole_pictures: bool = False,
) -> dict[str, Any]:
    """As JSON gives it back. The length of the run counts, however it was stated."""
    usual = asdict(Recipe())
    fields = {
        key: value
        for key, value in asdict(recipe).items()
        if key in _ALWAYS.split() or (key not in _NEVER and value != usual[key])
    }
    fields[_LENGTH] = f"{recipe.total_steps(len(inputs.train))} steps"
    fields["model"] = _digest([(name, tensor.shape) for name, tensor in get_state_dict(model).items()])
    optional = {
        "pretrained model": contract(model).origin,
        MODEL_CODE: model_code(model),
        "optimizer": [_optimizer(optimizer, model) for optimizer in hooks.optimizers],
        "schedule": hooks.schedule and _digest([f"{hooks.rate_factor(at / 64):.6g}" for at in range(64)]),
        "loss": hooks.loss and _digest(_code(hooks.loss)),
        "augment": hooks.augment and _digest(_code(hooks.augment)),
        "patience": hooks.patience,
        WHOLE_PICTURES: whole_pictures,
        "val": hooks.patience and inputs.val_digest(),
    }
    identity: dict[str, Any] = _as_json(inputs, recipe, seed, fields | probes, optional)
    return identity

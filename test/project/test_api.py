"""What a released program may rely on. Lines of api.txt may be added, and may gain keywords, but never go."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import datasets
from extra.trainer import run
from test.processes import tinyfeed

MODULES = "datasets", *(f"extra.{name}" for name in ("augment", "errors", "nets", "nn", "optim", "trainer", "utils"))
MODULES += ("datasets.photos",)
COMMANDS = "train", "train-cifar", "train-mnist", "evaluate", "predict", "fetch", "info", "show", "verify", "clean"
COMMANDS += "finetune", "audit", "export", "run", "doctor"


def signature(function):
    found = inspect.signature(function)
    parameters = [parameter.replace(annotation=parameter.empty) for parameter in found.parameters.values()]
    return str(inspect.Signature(parameters))


def members(name, kind):
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        yield f"{name}: {', '.join(inspect.signature(kind).parameters)}"
    for member, value in vars(kind).items():
        if not member.startswith("_") and isinstance(value, property):
            yield f"{name}.{member}"
        elif not member.startswith("_") and inspect.isroutine(value):
            yield f"{name}.{member}{signature(getattr(kind, member))}"


def surface():
    returned = datasets.module.Loaders, datasets.module.Batches, datasets.module.Split, run.Prediction
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if not callable(value):
                yield f"{full} = {value}"
            elif inspect.isclass(value) and issubclass(value, BaseException):
                yield f"{full} is a {', '.join(base.__name__ for base in value.__bases__)}"
            elif value in (datasets.Dataset, run.Run):  # which users are given, and do not make
                yield from members(full, value)
            else:
                yield full + signature(value)
                yield from members(full, value) if inspect.isclass(value) else ()
    for kind in returned:
        yield from members(kind.__name__, kind)
    for command in COMMANDS:
        flags = re.findall(r"(?<![\w-])--[a-z-]+", tinyfeed(command, "--help").stdout.partition("\n\n")[0])
        yield " ".join(["tinyfeed", command, *flags]).strip()


def test_the_public_names_and_signatures():
    assert list(surface()) == Path(__file__).with_name("api.txt").read_text().splitlines()


def test_each_public_call_shows_its_use():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if callable(value) and not (inspect.isclass(value) and issubclass(value, BaseException)):
                assert "(" in value.__doc__.partition("\n\n")[2], name

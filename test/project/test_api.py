"""What a released program may rely on: the public calls, and the members that the manual or a script shows.

Lines of api.txt may be added, and may gain keywords. One that goes needs an upgrade step in the changelog.
"""

import ast
import contextlib
import dataclasses
import functools
import importlib
import inspect
import re
from pathlib import Path

import datasets
from extra.trainer import run
from extra.trainer.tasks import classes, numbers
from test.support.processes import ROOT, tinyfeed

MODULES = "datasets", *(f"extra.{name}" for name in ("augment", "errors", "nets", "nn", "optim", "trainer", "utils"))
MODULES += ("extra.cli.training",)
COMMANDS = "train", "train-cifar", "train-mnist", "evaluate", "predict", "fetch", "info", "show", "verify", "clean"
COMMANDS += "finetune", "audit", "export", "run", "doctor", "train-gpt", "generate", "compare"
SHOWN = "".join(path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")))


def signature(function):
    found = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in found.parameters.values()
        if parameter.name[0] != "_"
    ]
    return str(inspect.Signature(parameters))


def is_error(value):
    return inspect.isclass(value) and issubclass(value, BaseException)


def is_shown(member):
    """As code: an attribute, a keyword, or a name of its own."""
    return member[0] != "_" and re.search(rf"[.`]{member}\b|\b{member}=|def {member}\(", SHOWN) is not None


def members(name, kind):
    if dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        yield f"{name}: {', '.join(name for name in inspect.signature(kind).parameters if name[0] != '_')}"
    for member, value in vars(kind).items():
        if is_shown(member) and isinstance(value, property | functools.cached_property):
            yield f"{name}.{member}"
        elif is_shown(member) and inspect.isroutine(value):
            yield f"{name}.{member}{signature(getattr(kind, member))}"


def surface():
    returned = datasets.module.Loaders, datasets.module.Batches, datasets.module.Split, classes.Prediction
    returned += (numbers.Value,)
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            value, full = getattr(module, name), f"{module.__name__}.{name}"
            if isinstance(value, dict):
                yield f"{full} has {', '.join(value)}"
            elif not callable(value):
                yield f"{full} = {value}"
            elif is_error(value):
                yield f"{full} is a {', '.join(base.__name__ for base in value.__bases__)}"
            elif value in (datasets.Dataset, datasets.Tokens, run.Run):  # which users are given, and do not make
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


def shows_use(name, doc):
    """Whether a line of the docstring, after its first paragraph, is Python that calls the name."""
    for line in doc.partition("\n\n")[2].splitlines():
        for code in (line.strip(), f"{line.strip()} ..."):  # the line may open a block
            with contextlib.suppress(SyntaxError):
                calls = [node.func for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call)]
                if name in [ast.unparse(call).rpartition(".")[2] for call in calls]:
                    return True
    return False


def test_each_public_call_shows_its_use():
    assert not shows_use("load", "Loads.\n\nIt reads a set (of any kind), as fetch() does. Call load() to get it.")
    public = [(name, getattr(m, name)) for m in map(importlib.import_module, MODULES) for name in m.__all__]
    calls = [(name, value) for name, value in public if callable(value) and not is_error(value)]
    made_by = {"Dataset": "load", "Run": "load_run", "Task": "fit", "Tokens": "fetch_shakespeare"}
    assert [name for name, value in calls if not shows_use(made_by.get(name, name), value.__doc__)] == []

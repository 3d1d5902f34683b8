"""Datasets, a loader and fast training for tinygrad.

    from tinyfeed import load, fit

    run = fit(load("sample"), epochs=2)

Every public name of `datasets` and of `extra`'s public modules is here, and its module is imported when the name is
first used. `tinyfeed.datasets` is always ours, also where Hugging Face's package has the name `datasets`.
"""

import ast
import functools
import importlib
import importlib.util
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # in a clone, the link `datasets` beside this file is for type checkers too
    from extra import augment as augment
    from extra import errors as errors
    from extra import nets as nets
    from extra import nn as nn
    from extra import optim as optim
    from extra import trainer as trainer
    from extra import utils as utils
    from extra.augment import *
    from extra.cli.training import *
    from extra.errors import *
    from extra.nets import *
    from extra.nn import *
    from extra.optim import *
    from extra.trainer import *
    from extra.utils import *

    from . import datasets as datasets
    from .datasets import *

    __version__: str

_HERE = Path(__file__).resolve().parent
_ROOT = _HERE if (_HERE / "extra").is_dir() else _HERE.parent  # the wheel has the three folders in here
__path__ = [str(folder) for folder in dict.fromkeys([_ROOT, _HERE])]

_EXTRA = ("nn", "errors", "trainer", "nets", "augment", "optim", "utils")
MODULES = ("tinyfeed.datasets", *(f"extra.{name}" for name in _EXTRA), "extra.cli.training")  # with public names


@functools.cache
def _public_names(module: str) -> list[str]:
    """The module's `__all__`, read from its source so that one name does not cost the import of them all."""
    path = _ROOT.joinpath(*module.removeprefix("tinyfeed.").split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    assigned = {ast.unparse(n.targets[0]): n.value for n in ast.parse(source).body if isinstance(n, ast.Assign)}
    return list(ast.literal_eval(assigned["__all__"]))


def _all_names() -> list[str]:
    return sorted({name for module in MODULES for name in _public_names(module)})


if not TYPE_CHECKING:  # or a type checker would take any name for one of ours

    def __getattr__(name: str) -> object:
        if name == "__all__":
            return _all_names()
        if name == "__version__":
            return importlib.import_module("extra.system.version").VERSION
        if name == "datasets":
            return importlib.import_module("tinyfeed.datasets")
        if name in _EXTRA:
            return importlib.import_module(f"extra.{name}")
        for module in MODULES:
            if name in _public_names(module):
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module 'tinyfeed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_all_names(), *_EXTRA, "datasets", "__version__"]


def _datasets_is_ours() -> bool:
    """Whether the bare name is. The first answer stands."""
    if "tinyfeed.datasets" in sys.modules:
        return sys.modules["tinyfeed.datasets"].__name__ == "datasets"
    spec = importlib.util.find_spec("datasets")
    return bool(spec and spec.origin and Path(spec.origin).resolve().parent == _ROOT / "datasets")


class _SameDatasets(Loader):
    """Where our `datasets` has that name, `tinyfeed.datasets` and its files are the very same modules."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_inside = name.split(".")[:2] == ["tinyfeed", "datasets"]
        return ModuleSpec(name, self) if is_inside and _datasets_is_ours() else None

    def exec_module(self, module: ModuleType) -> None:
        del sys.modules[module.__name__]
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("tinyfeed."))


class _AfterTinygrad:
    """Has our choice of device in place before the first Tensor is made, though this module imports no tinygrad."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "tinygrad" or "extra.runtime" in sys.modules:  # then our own import of it is under way
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, _AfterTinygrad))
        if (spec := next(filter(None, others), None)) and isinstance(loader := spec.loader, SourceFileLoader):

            def execute(module: ModuleType) -> None:
                SourceFileLoader.exec_module(loader, module)
                importlib.import_module("extra.runtime.backend")

            loader.exec_module = execute  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _SameDatasets())
if "tinygrad" in sys.modules:
    importlib.import_module("extra.runtime.backend")
else:
    sys.meta_path.insert(0, _AfterTinygrad())

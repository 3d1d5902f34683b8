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
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

# In the wheel this file is tinyfeed/__init__.py. In a clone, this line makes it a package all the same.
__path__ = [str(_ROOT := Path(__file__).resolve().parent)]

_EXTRA = "nn", "errors", "trainer", "nets", "augment", "optim", "utils"
_MODULES = "datasets", "datasets.photos", "datasets.flags", *(f"extra.{name}" for name in _EXTRA)


@functools.cache
def _public_names(module: str) -> list[str]:
    """The module's `__all__`, read from its source so that one name does not cost the import of them all."""
    path = _ROOT.joinpath(*module.split("."))
    source = (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
    assigned = {ast.unparse(n.targets[0]): n.value for n in ast.parse(source).body if isinstance(n, ast.Assign)}
    return list(ast.literal_eval(assigned["__all__"]))


def _import(module: str) -> ModuleType:
    """Our `datasets` is imported under that name where it has it, so that both spellings give the same objects."""
    if module.partition(".")[0] == "datasets":
        spec = importlib.util.find_spec("datasets")
        if not (spec and spec.origin and Path(spec.origin).resolve().parent == _ROOT / "datasets"):
            module = f"tinyfeed.{module}"
    return importlib.import_module(module)


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return sorted({name for module in _MODULES for name in _public_names(module)})
    if name == "__version__":
        return _import("extra.system.version").VERSION
    if name == "datasets":
        return _import(name)
    if name in _EXTRA:
        return _import(f"extra.{name}")
    for module in _MODULES:
        if name in _public_names(module):
            return getattr(_import(module), name)
    raise AttributeError(f"module 'tinyfeed' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_EXTRA, "datasets", "__version__"]


class _AfterTinygrad:
    """Has our choice of device in place before the first Tensor is made, though this module imports no tinygrad."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "tinygrad" or "extra.runtime" in sys.modules:  # then our own import of it is under way
            return None
        others = (finder.find_spec(name, None) for finder in sys.meta_path if not isinstance(finder, _AfterTinygrad))
        if (spec := next(filter(None, others), None)) and isinstance(loader := spec.loader, SourceFileLoader):

            def execute(module: ModuleType) -> None:
                SourceFileLoader.exec_module(loader, module)
                _import("extra.runtime.backend")

            loader.exec_module = execute  # type: ignore[method-assign]
        return spec


if "tinygrad" in sys.modules:
    _import("extra.runtime.backend")
elif __name__ != "__main__":
    sys.meta_path.insert(0, _AfterTinygrad())

if __name__ == "__main__":  # python -m tinyfeed, in a clone or an editable install
    importlib.import_module("tinyfeed.examples.cli").main()

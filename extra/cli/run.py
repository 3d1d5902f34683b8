"""usage: tinyfeed run [--precision auto|float32|bfloat16] (SCRIPT | -m MODULE) [ARG...]

Run any tinygrad script, unedited, on tinyfeed's kernels for the CPU or the GPU, and with GPU=1 and its kin working.
The script runs in this process, so it gets the signals, and its exit status is the command's.
-m runs a module or a package, as `python -m` does.

--precision bfloat16 rounds the operands of matrix multiplications and convolutions. auto takes bfloat16 or half on a
GPU, and bfloat16 on a CPU that is faster for it. The default is float32.

TINYFEED_PROFILE=1 prints where the time went, and which operations stayed on stock kernels.
TINYFEED_ACCELERATE=0 leaves all of them there."""

import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NoReturn

ROOT = str(Path(__file__).resolve().parents[2])
WORKERS_NEED = "extra", "extra.errors", "extra.runtime", "extra.system"  # tinygrad's compile workers import these


def refuse(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def take_precision(words: list[str]) -> str:
    """Removes the option from the front of `words`. All after the script is the script's."""
    precision = "float32"
    while words and words[0].partition("=")[0] == "--precision":
        _, equals, precision = words.pop(0).partition("=")
        if words and not equals:
            precision = words.pop(0)
        if precision not in ("auto", "float32", "bfloat16"):
            refuse(f"--precision is {precision!r}. Give auto, float32 or bfloat16.")
    return precision


def is_ours(folder: str) -> bool:
    """Whether a folder named `extra` is that of a copy of tinyfeed."""
    return Path(folder, "system/version.py").is_file()


def providers(module: str, folders: Iterable[str]) -> list[str]:
    """Of these folders named `extra`, those that are not tinyfeed's and have code for a module such as "extra.nn"."""

    def has_code(folder: str) -> bool:
        if module == "extra":
            return Path(folder, "__init__.py").is_file()
        path = Path(folder, *module.split(".")[1:])
        return path.with_suffix(".py").is_file() or any(path.rglob("*.py"))

    return [folder for folder in folders if has_code(folder) and not is_ours(folder)]


class TheirExtraFirst:
    """The order of `sys.path` is not enough: a folder with no __init__.py loses to a module anywhere on it."""

    def find_spec(self, name: str, path: Iterable[str] | None, target: object = None) -> ModuleSpec | None:
        if name.rpartition(".")[0] != "extra":
            return None
        return PathFinder.find_spec(name, providers(name, path or ()))


def prepare(precision: str, home: str) -> None:
    """Turns our kernels on, and leaves imports as Python has them for a program that starts in the folder `home`.

    Our folder comes after the others, so that the program's own modules and Hugging Face's `datasets` win.
    """
    inherited = [entry for entry in sys.path if entry not in (ROOT, os.path.join(ROOT, "examples"))]
    path = sorted([ROOT, *inherited], key=lambda entry: is_ours(os.path.join(entry, "extra")))
    if not sys.flags.safe_path:
        path.insert(0, home)
    extras = [os.path.join(entry, "extra") for entry in path]
    if any(providers(module, extras) for module in WORKERS_NEED):
        os.environ["PARALLEL"] = "0"  # a worker gets the program's path, and would not find our modules by it

    sys.path[:] = [ROOT]
    importlib.import_module("extra.runtime")  # ours, even if another `extra` has that name
    sys.path[:] = path
    importlib.import_module("tinygrad")  # the program's, which may be a checkout's
    sys.path[:] = [ROOT, *inherited]
    from extra.nn import accelerate

    accelerate(precision)
    sys.path[:] = path
    give_up_names(extras)


def give_up_names(extras: list[str]) -> None:
    """A name that another `extra` has too is the program's from now on. Our modules keep what they have imported."""
    loaded = [module for module in sys.modules if module.partition(".")[0] == "extra"]
    for module in loaded:
        if providers(module, extras):
            del sys.modules[module]
            parent, _, name = module.rpartition(".")
            if parent in sys.modules:
                vars(sys.modules[parent]).pop(name, None)
    sys.meta_path.insert(0, TheirExtraFirst())


def find_module(name: str) -> ModuleSpec | None:
    """This imports the packages above the module. An error in their own code is raised as it is."""
    if "" in name.split("."):
        return None
    try:
        return importlib.util.find_spec(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def run_module(precision: str, words: list[str]) -> None:
    if not words:
        refuse("-m names no module. Give one, as in `tinyfeed run -m examples.beautiful_mnist`.")
    name = words[0]
    prepare(precision, os.getcwd())
    sys.argv[:] = ["-m", *words[1:]]  # as Python has it until the module is found
    spec = find_module(name)
    if spec is None:
        refuse(
            f"there is no module {name!r} in this folder or on Python's path. "
            "Give its name as `import` takes it, or the path of its file without -m."
        )
    if spec.submodule_search_locations is not None and not find_module(f"{name}.__main__"):
        refuse(f"{name!r} is a package with no __main__.py. Give one of its modules.")
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_script(precision: str, words: list[str]) -> None:
    script = words[0]
    if not os.path.exists(script):
        refuse(f"there is no script {script!r}. Give the path of a Python file, or -m and the name of a module.")
    prepare(precision, os.path.dirname(os.path.realpath(script)))
    sys.argv[:] = words
    runpy.run_path(script, run_name="__main__")


def run() -> None:
    words = sys.argv[1:]
    precision = take_precision(words)
    if not words or words[0] in ("-h", "--help"):
        print(__doc__)
        sys.exit(0 if words else 2)
    if words[0] == "-m":
        run_module(precision, words[1:])
    elif words[0].startswith("-m"):
        run_module(precision, [words[0].removeprefix("-m"), *words[1:]])
    else:
        run_script(precision, words)

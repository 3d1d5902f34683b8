"""`tinyfeed run` starts a script or a module as `python` does, also in a checkout that has an `extra` of its own."""

import sys
from pathlib import Path

import pytest
import tinygrad

from test.fake_cuda.running import COMPILED, on_stand_in
from test.support.needs import some_slow, triton
from test.support.processes import CLI, ROOT, refusal, run, tinyfeed
from test.support.sources import write

BARE = {"PYTHONPATH": None}
TELLS = b"""
import sys
print(__name__, __package__, __spec__.name, sys.argv, sys.path[0], vars(sys.modules["__main__"]) is globals())
sys.exit(7)
"""
EXAMPLE = """
import extra.lr_scheduler
from examples.helpers import owner
from extra import training
from extra.datasets import fetch_mnist
from extra.datasets.imagenet import owner as imagenet
from extra.models.resnet import owner as resnet
from tinygrad import Tensor

print(extra.lr_scheduler.owner, owner, training.owner, fetch_mnist, imagenet, resnet)
%s
Tensor.realize(*(Tensor([1, 2, 3] * size).cumsum() for size in range(1, 9)))  # enough to start the compile workers
print((Tensor([[1 + 2**-10]]) @ Tensor([[1.0]])).item())
"""
THEIRS = b"owner = fetch_mnist = 'theirs'"
LAYOUT = "examples/__init__", "examples/helpers", "extra/lr_scheduler", "extra/training", "extra/models/resnet"
LAYOUT += "extra/datasets/__init__", "extra/datasets/imagenet"


def checkout(*others):
    """With tinygrad's layout. Its example also imports these other modules of its `extra`."""
    files = {f"{name}.py": THEIRS for name in (*LAYOUT, *(f"extra/{other}" for other in others))}
    modules = [f"extra/{other}".removesuffix("/__init__").replace("/", ".") for other in others]
    lines = [f"import {module}; print({module}.owner)" for module in modules]
    files["examples/net.py"] = (EXAMPLE % "\n".join(lines)).encode()
    return write("checkout", files).absolute()


def assert_runs_as_under_python(*words, cwd, env, command=(sys.executable, CLI)):
    """The last line shows that our kernels ran, since they round to bfloat16. Stock tinygrad may have no clang."""
    *expected, exact = run(sys.executable, *words, cwd=cwd, env=env | {"DEV": "PYTHON"}).stdout.splitlines()
    *found, rounded = run(*command, "run", "--precision", "bfloat16", *words, cwd=cwd, env=env).stdout.splitlines()
    assert found == expected and expected[0].split() == ["theirs"] * 6
    assert (float(exact), float(rounded)) == (1 + 2**-10, 1)


@pytest.mark.parametrize("start", some_slow(["-m pack", "-m pack.part", "-malone"], "-m pack.part", "-malone"))
def test_a_module_starts_as_under_python(start):
    write(".", dict.fromkeys(["alone.py", "pack/part.py", "pack/__main__.py"], TELLS))
    write(".", {"pack/__init__.py": b"import sys; print(sys.argv)"})
    words = *start.split(), "a b", "--precision", "-m"
    expected = run(sys.executable, *words, status=7, env=BARE).stdout
    assert "__main__" in expected
    assert tinyfeed("run", "--precision=float32", *words, status=7, env=BARE).stdout == expected


MISTAKES = {
    "": "-m names no module",
    "absent.part": "no module 'absent.part'",
    "pack.absent": "no module 'pack.absent'",
    "alone.py": "without -m",
    ".alone": "no module '.alone'",
    "pack": "a package with no __main__.py",
}


@pytest.mark.parametrize("name", some_slow(list(MISTAKES), "pack.absent", "alone.py", ".alone", "pack"))
def test_a_module_that_cannot_run_is_refused(name):
    write(".", {"alone.py": b"", "pack/__init__.py": b""})
    assert MISTAKES[name] in refusal("run", "-m", *name.split(), env=BARE)


@pytest.mark.slow
def test_a_failed_import_in_the_modules_package_keeps_its_traceback():
    write("pack", {"__init__.py": b"import pac", "part.py": b""})
    assert "No module named 'pac'" in tinyfeed("run", "-m", "pack.part", status=1, env=BARE).stderr


WAYS = {
    "PYTHONPATH=.": (["examples/net.py"], "."),
    "-m": (["-m", "examples.net"], None),
    "ours first on the path": (["examples/net.py"], f"{ROOT}:."),
}


@pytest.mark.parametrize("way", some_slow(list(WAYS), "PYTHONPATH=.", "ours first on the path"))
def test_an_example_runs_from_its_checkout(way):
    words, path = WAYS[way]
    assert_runs_as_under_python(*words, cwd=checkout(), env={"PYTHONPATH": path})


@pytest.mark.slow
@pytest.mark.parametrize(
    "names",
    ["utils augment nn", "errors system runtime/__init__ graph/__init__ kernels/__init__ kernels/matmul", "__init__"],
)
@pytest.mark.parametrize("way", ["PYTHONPATH=.", "-m"])
def test_a_name_that_both_extras_have_is_the_checkouts(way, names):
    """With no cache, so that the kernels are compiled."""
    words, path = WAYS[way]
    env = {"PYTHONPATH": path, "CACHELEVEL": 0, "PARALLEL": 2}
    assert_runs_as_under_python(*words, cwd=checkout(*names.split()), env=env)


@pytest.mark.slow
def test_a_checkouts_folder_of_code_needs_no_init_and_one_of_data_hides_nothing():
    folder = checkout("nets/mine", "graph/mine")
    code = b"from extra.nets import mine; from extra.graph.mine import owner; from extra.data import order; "
    write(folder, {"extra/data/table.csv": b"", "mine.py": code + b"print(mine.owner, owner, order.__name__)"})
    assert tinyfeed("run", "mine.py", cwd=folder, env=BARE).stdout == "theirs theirs extra.data.order\n"


@pytest.mark.slow
def test_a_module_gets_the_tinygrad_of_its_checkout():
    folder = checkout()
    (folder / "tinygrad").symlink_to(Path(tinygrad.__file__).parent)
    write(folder, {"examples/where.py": b"import tinygrad; print(tinygrad.__path__[0])"})
    assert tinyfeed("run", "-m", "examples.where", cwd=folder, env=BARE).stdout == f"{folder / 'tinygrad'}\n"


@pytest.mark.slow
@triton
def test_triton_compiles_beside_an_extra_that_is_a_regular_package():
    code = b"from tinygrad import Tensor; x = Tensor.ones(64, 64).contiguous(); (x @ x).realize()"
    write("mine", {"extra/__init__.py": b"", "script.py": code})
    done = on_stand_in(CLI, "run", "mine/script.py", env=COMPILED | {"CACHELEVEL": 0, "PARALLEL": 0})
    assert "portable" not in done.stderr and done.launches["triton"] > 0

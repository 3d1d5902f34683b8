"""Installs the project in new environments, which borrow this one's dependencies, and uses it from another folder."""

import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from test.examples.test_run_command import assert_runs_as_under_python, checkout
from test.support.processes import ROOT, run
from test.support.runs import SMALL, result
from test.support.sources import write

OFFLINE = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
BARE = {"PYTHONPATH": None}


@pytest.fixture
def clone():
    for name in ("datasets", "extra", "examples", "tinyfeed"):
        shutil.copytree(ROOT / name, Path("clone", name), symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, "clone")
    return Path("clone").absolute()


def wheel(clone):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, clone)
    [built] = Path().glob("*.whl")
    names = set(zipfile.ZipFile(built).namelist())
    files = [path for folder in ("datasets", "extra") for path in (ROOT / folder).rglob("*") if path.is_file()]
    wanted = {f"tinyfeed/{path.relative_to(ROOT)}" for path in files if "__pycache__" not in path.parts}
    assert {
        "tinyfeed/extra/py.typed",
        "tinyfeed/extra/kernels/cpu/convolution/conv.c",
        "tinyfeed/datasets/sample/sample.npz",
    } <= wanted
    assert wanted <= names and all(name.startswith("tinyfeed") for name in names)
    return [built]


def git_url(clone):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init"], ["add", "."], ["commit", "-m", "all"]):
        run("git", *identity, *command, cwd=clone)
    return [f"git+{clone.as_uri()}"]


def editable(clone):
    return ["-e", clone]


PROGRAM = """
from tinyfeed import PRESETS, Net, audit, fetch_mnist, finetune, fit, load, load_run, loaders, nn, training_command
from tinyfeed import fitt  # wrong
import tinyfeed

data = load("sample", size=8)
run = fit(data, recipe=PRESETS["quick"], epochs=2, lr=0.1, widths=[16], model=Net.of, hold_out=0.1)
name: str = run.classes[0] + load_run("run").generate("a", 3) + tinyfeed.datasets.load("sample").name
finetune("photos", mode="full", epochs=2, label_column="breed").predict("a.png", top=2)
layer = nn.Linear(2, 3)
tinyfeed.lod("sample")  # wrong
load("sample", sise=8)  # wrong
fit(data, epoch=2)  # wrong
fit(data, epochs="two")  # wrong
finetune("photos", label_colum="breed")  # wrong
audit("photos", epochs=2)  # wrong
loaders("sample", sise=8)  # wrong
fetch_mnist(tensor=True)  # wrong
training_command("", data=None, preset=PRESETS)  # wrong
run.predcit("a.png")  # wrong
count: int = run.path  # wrong
"""


def assert_is_typed():
    """A type checker finds each mistake in a user's program and no other, though Hugging Face has `datasets`."""
    Path("program.py").write_text(PROGRAM)
    checker = sys.executable, "-m", "mypy", "--strict", "--python-executable", "env/bin/python", "program.py"
    said = run(*checker, status=1, env=BARE).stdout
    wrong = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"^program\.py:(\d+): error", said, re.MULTILINE))) == wrong, said


def install(way, clone):
    """Gives the new environment's site-packages."""
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    [site] = Path("env/lib").glob("python*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run("env/bin/python", "-m", "pip", "install", "--ignore-installed", *OFFLINE, *way(clone), env=BARE)
    return site


@pytest.mark.slow
@pytest.mark.parametrize("way", [wheel, git_url, editable])
def test_an_install_works_and_breaks_no_neighbour(way, clone):
    site = install(way, clone)
    code = "from datasets import fetch_mnist, DatasetError; import tinyfeed.datasets as ours; "
    code += "import tinyfeed, extra.datasets, extra.trainer; assert tinyfeed.fit is extra.trainer.fit; "
    code += "assert tinyfeed.fetch_mnist is extra.datasets.fetch_mnist is fetch_mnist; "
    run("env/bin/python", "-c", code + "assert ours.DatasetError is DatasetError", env=BARE)

    write(site, {"datasets/__init__.py": b"owner = 'Hugging Face'"})
    write("tinygrad-checkout", {"extra/lr_scheduler.py": b"owner = 'tinygrad'"})
    code = "import datasets, extra.lr_scheduler as theirs, extra.nn; from tinyfeed.datasets import load; "
    code += "import tinyfeed, extra.datasets; assert tinyfeed.load is extra.datasets.fetch_mnist.__globals__['load']; "
    code += "print(datasets.owner, theirs.owner, len(load('sample').classes))"
    said = run(Path("env/bin/python").absolute(), "-c", code, cwd="tinygrad-checkout", env=BARE).stdout
    assert said == "Hugging Face tinygrad 10\n"
    run("env/bin/tinyfeed", *SMALL, "--steps", 30, "--flip", "--out", "run", env=BARE)
    assert result("run")["accuracy"] > 0.5
    if way is not git_url:  # which installs the wheel
        assert_is_typed()


@pytest.mark.slow
@pytest.mark.parametrize("way", [wheel, editable])
def test_an_install_runs_the_examples_of_a_tinygrad_checkout(way, clone):
    site = install(way, clone)
    folder = checkout("utils", "nn", "runtime/__init__")
    scripts = Path("env/bin").absolute()
    command = [scripts / "tinyfeed"]
    assert_runs_as_under_python("examples/net.py", command=command, cwd=folder, env={"PYTHONPATH": "."})
    assert_runs_as_under_python("-m", "examples.net", command=command, cwd=folder, env=BARE)

    (site / "z-tinygrad.pth").write_text(str(folder))  # an editable install of the checkout, which comes after ours
    for start in (command, [scripts / "python", "-m", "tinyfeed"]):
        said = run(*start, "run", folder / "examples/net.py", env=BARE).stdout
        assert said.split()[:-1] == ["theirs"] * 9

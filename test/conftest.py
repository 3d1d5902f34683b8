import atexit
import gc
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from test.support import hub_server
from test.support.server import Server

os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))  # compiled kernels are shared by all the tests
# No test sees the user's settings, token or downloads. The hub's cache would follow XDG_CACHE_HOME, from its import on.
for _name in os.environ.keys() - {"TINYFEED_TEST_DEV"}:
    if _name.startswith(("TINYFEED_", "HF_", "HUGGING", "TRANSFORMERS_", "KERAS_")) or _name.lower().endswith("_proxy"):
        del os.environ[_name]
os.environ["HF_HOME"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["HF_HOME"], ignore_errors=True)
# The README's command installs with --no-compile, since most of PyTorch is never imported. The rest is compiled once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ["TINYFEED_OFFLINE"] = os.environ["TINYFEED_STRICT"] = "1"
os.environ["POCL_EXTRA_BUILD_FLAGS"] = "-w"  # or, with a cold cache, PoCL counts its compiler's warnings on stderr
for _flag in ("GPU", "METAL", "CUDA", "NV", "AMD", "CL", "CPU", "CLANG"):
    os.environ.pop(_flag, None)
os.environ["DEV"] = os.environ.get("TINYFEED_TEST_DEV", "CPU")  # a test of another backend names it
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("PARALLEL", "0")  # the cores are taken, so processes that compile would only cost their start
gc.set_threshold(50_000)  # tinygrad makes millions of small objects, and PyTorch's make each collection long


def pytest_addoption(parser):
    parser.addoption(
        "--no-skips", action="store_true", help="fail a test that lacks something, in place of skipping it"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips") and "with no GPU" not in report.longrepr[2]:
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]}, and --no-skips is given"
    return report


@pytest.fixture(autouse=True)
def _own_surroundings(tmp_path, tmp_path_factory, monkeypatch):
    """Each test has an empty cache, home folder and working folder, and no network."""
    monkeypatch.setenv("TINYFEED_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plain_kernels(request):
    """tinygrad's own kernels compile far sooner if they are not unrolled, which gains nothing on a few pixels."""
    from tinygrad import Context

    with Context(NOOPT=int(not request.node.get_closest_marker("slow"))):
        yield


@pytest.fixture
def ran(monkeypatch):
    """On the CPU, the names of our kernels as they run outside a JIT, and "stock" for each of tinygrad's."""
    from tinygrad import Context
    from tinygrad.engine import realize

    from extra.graph.profile import OURS

    names, usual = [], realize.track_stats

    def after_each(context, call, *others):
        if call.src[0].op.name == "PROGRAM":
            names.append(name if (name := call.src[0].arg.name) in OURS else "stock")
        usual(context, call, *others)

    monkeypatch.setattr(realize, "track_stats", after_each)
    with Context(DEV="CPU"):
        yield names


@pytest.fixture
def portable(monkeypatch):
    """Gives the CPU the portable backend, which is otherwise for GPUs."""
    from tinygrad import Context

    from extra.kernels import choice

    monkeypatch.setattr(choice, "CPU", choice.PORTABLE)
    with Context(DEV="CPU"):
        yield


@pytest.fixture
def cache():
    return Path(os.environ["TINYFEED_CACHE"])


@pytest.fixture
def server(monkeypatch):
    """A loopback server that stands in for all the mirrors."""
    with Server() as running:
        monkeypatch.setenv("TINYFEED_MIRRORS", running.url("good"))
        monkeypatch.setenv("TINYFEED_OFFLINE", "0")
        monkeypatch.setattr("extra.system.download.PAUSE", 0.01)
        yield running


@pytest.fixture
def hub(tmp_path):
    """A loopback hub that serves the folders in `models`, to a process that is started with `env`."""
    with Server(handler=hub_server.Handler) as server:
        server.models, server.COMMIT = {}, "c0ffee" * 6 + "0123"
        server.env = {"HF_ENDPOINT": server.base, "HF_HUB_CACHE": tmp_path / "hub"}
        yield server

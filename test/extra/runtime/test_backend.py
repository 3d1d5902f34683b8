import platform
import shutil
from pathlib import Path

import pytest

from extra.runtime import backend
from extra.system import limits
from test.support.needs import HAS_GPU, gcc, opencl
from test.support.processes import NO_CHOICE, python, refusal, run
from test.support.sources import write

SUM = "print(Device.DEFAULT, (Tensor([1, 2]) + 1).tolist())"
OURS_FIRST, OURS_LAST = (
    "import datasets; from tinygrad import *; " + SUM,
    "from tinygrad import *; import datasets; " + SUM,
)
no_gpu = pytest.mark.skipif(HAS_GPU, reason="is about a machine with no GPU")


@no_gpu
@pytest.mark.parametrize("code", [OURS_FIRST, OURS_LAST], ids=["ours first", "tinygrad first"])
@pytest.mark.parametrize(
    ("env", "device"),
    [
        ({}, "CPU"),
        ({"GPU": 0}, "CPU"),
        ({"CLANG": 1}, "CPU"),
        ({"CPU": 1, "CLANG": 1}, "CPU"),
        pytest.param({"GPU": 1}, "CL", marks=opencl),
        pytest.param({"CL": 1}, "CL", marks=opencl),
        ({"DEV": "CPU", "CUDA": 1, "METAL": 1}, "CPU"),
    ],
    ids=str,
)
def test_variables_choose_the_backend(code, env, device):
    assert python(code, env=NO_CHOICE | env).stdout == f"{device} [2, 3]\n"


@no_gpu
@pytest.mark.parametrize(
    ("env", "message"),
    [
        *(
            ({name: 1}, f"{name}=1 is set, but the {name} backend does not open")
            for name in ("METAL", "CUDA", "NV", "AMD")
        ),
        ({"GPU": 1, "OCL_ICD_VENDORS": "."}, "no GPU backend opens"),
        ({"CL": 1, "CLANG": 1}, "CL=1 and CLANG=1 ask for different backends"),
    ],
    ids=str,
)
def test_an_absent_backend_is_an_error(env, message):
    assert message in refusal("train-mnist", "--data", "sample", env=NO_CHOICE | env)
    assert not Path("runs").exists()


def test_gpu_takes_the_best_that_opens(monkeypatch):
    for name in NO_CHOICE:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GPU", "1")
    monkeypatch.setattr(backend, "_worth_trying", lambda *_: True)
    monkeypatch.setattr(backend, "_why_broken", lambda _: None)
    order = ["METAL", "CUDA", "NV", "AMD", "CL"]
    for best in range(5):
        monkeypatch.setattr(backend, "_why_absent", lambda name, best=best: name not in order[best:] and "absent")
        assert backend._choose() == order[best]


@pytest.mark.skipif(platform.system() != "Linux", reason="ziglang is not installed on macOS")
@pytest.mark.parametrize(
    "case", ["no clang", "a failing clang", pytest.param("CC=gcc", marks=gcc), "an unwritable cache"]
)
def test_a_compiler_is_found(case, tmp_path):
    (write("bin", {"clang" if case == "a failing clang" else "other": b"#!/bin/sh\nexit 1\n"}) / "file").touch()
    run("chmod", "-R", "+x", "bin")
    cache = tmp_path / ("bin/file/cache" if case == "an unwritable cache" else "cache")
    env = {"PATH": tmp_path / "bin", "CC": shutil.which("gcc") if case == "CC=gcc" else None, "TMPDIR": tmp_path}
    code = "from extra import nn; from tinygrad import Tensor; print(nn.gelu(Tensor([9.0]) + 1).item())"
    assert python(code, env=NO_CHOICE | env | {"CPU": 1, "XDG_CACHE_HOME": cache, "CACHEDB": None}).stdout == "10.0\n"
    assert list(tmp_path.glob("tinyfeed-*/*.db" if case == "an unwritable cache" else "cache/tinygrad/*.db"))


def test_no_compiler_at_all(tmp_path):
    code = "import sys; sys.modules['ziglang'] = None; " + OURS_FIRST
    assert "needs clang" in python(code, env=NO_CHOICE | {"CPU": 1, "PATH": tmp_path, "CC": None}, status=1).stderr


def test_the_compile_cache_goes_by_cpu_features_and_compiler(tmp_path):
    def cache(flags):
        (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\nexec "{backend.compiler.prepare()}" "$@" {flags}\n')
        wrapper.chmod(0o755)
        code = "from extra.runtime import compile_cache, compiler; compiler.prepare(); print(compile_cache.path())"
        return python(code, env={"CC": wrapper, "CACHEDB": tmp_path / "cache.db"}).stdout

    older = "-march=core2" if platform.machine() == "x86_64" else "-mcpu=cortex-a53"
    assert cache("") == cache("") and len({cache(""), cache(older), cache("-w -D__clang_major__=1")}) == 3


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"a/b/cpu.max": b"max 100000", "a/cpu.max": b"250000 100000"}, 3),
        ({"cpu/c/cpu.cfs_quota_us": b"100000\n", "cpu/c/cpu.cfs_period_us": b"100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": b"-1\n", "cpu/cpu.cfs_period_us": b"100000\n", "cpu.max": b"9900000 100000"}, 8),
    ],
)
def test_cores_follow_the_affinity_and_the_cgroups(files, cores, tmp_path, monkeypatch):
    write("sys/fs/cgroup", files | {"a/memory.max": b"1000\n"})
    write("proc/self", {"cgroup": b"4:cpu,cpuacct:/c\n0::/a/b\n"})
    monkeypatch.setattr(limits, "affinity", lambda: set(range(8)))
    monkeypatch.delenv("NUM_CPU_THREADS", raising=False)
    assert (limits.usable_cores(tmp_path), limits.usable_memory(tmp_path)) == (cores, 1000)

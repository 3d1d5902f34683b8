"""Which NVRTC is taken, and what is said of a driver that fails. Small libraries stand in for NVIDIA's."""

import sys
from pathlib import Path

import pytest

from extra.runtime import nvidia
from test.support.needs import HAS_GPU, gcc
from test.support.processes import NO_CHOICE, python, refusal, run, tinyfeed

OLD, NEW = (61, 75, 80, 90), (75, 80, 90, 120)
needs_stand_ins = pytest.mark.skipif(HAS_GPU or sys.platform != "linux", reason="is about a Linux machine with no GPU")


@pytest.mark.parametrize(
    ("driver", "card", "choices", "best"),
    [
        ((12, 4), "sm_90", [((12, 9), NEW), ((12, 4), OLD)], 1),
        ((13, 0), "sm_90", [((12, 2), OLD), ((12, 9), NEW)], 1),
        ((12, 6), "sm_90", [((12, 9), NEW), ((12, 1), OLD), ((12, 4), OLD)], 2),
        ((12, 4), "sm_90", [((13, 0), NEW), ((12, 9), NEW)], 1),
        ((13, 0), "sm_90", [((12, 9), NEW), ((13, 1), NEW)], 1),
        ((13, 0), "sm_61", [((13, 0), NEW), ((12, 4), OLD)], 1),
        ((12, 8), "sm_120", [((12, 4), OLD), ((12, 9), NEW)], 1),
        ((12, 4), "sm_90", [((12, 4), OLD, "no headers"), ((12, 9), NEW)], 1),
        (None, "sm_90", [((12, 9), NEW), ((13, 0), NEW)], 0),
    ],
)
def test_the_nvrtc_that_serves_the_card_and_is_nearest_to_the_driver_is_best(driver, card, choices, best):
    listed = [nvidia.Nvrtc(Path(), None if more else Path(), (), version, known) for version, known, *more in choices]
    assert nvidia.best(listed, driver, card) is listed[best]


def library(name, source):
    Path("lib").mkdir(exist_ok=True)
    Path("source.c").write_text(source)
    run("gcc", "-shared", "-fPIC", "source.c", "-o", f"lib/{name}")


def with_driver(version):
    """One that has been updated with no restart since, and so does not start."""
    library(
        "libcuda.so.1",
        f"int cuDriverGetVersion(int *v) {{ *v = {version}; return 0; }} int cuInit(int f) {{ return 803; }}"
        'int cuGetErrorString(int status, const char **text) { *text = "the driver is of two versions"; return 0; }',
    )
    return NO_CHOICE | {"LD_LIBRARY_PATH": Path("lib").resolve(), "CUDA_PATH": Path.cwd(), "NVRTC_PATH": None}


@gcc
@needs_stand_ins
@pytest.mark.slow
@pytest.mark.parametrize(("driver", "taken"), [(12020, "the system's"), (13000, "pip's")])
def test_the_systems_nvrtc_is_taken_where_it_matches_the_driver(driver, taken):
    library(
        "libnvrtc.so.12",
        "int nvrtcVersion(int *major, int *minor) { *major = 12, *minor = 2; return 0; }"
        "int nvrtcGetNumSupportedArchs(int *n) { *n = 1; return 0; }"
        "int nvrtcGetSupportedArchs(int *known) { *known = 80; return 0; }",
    )
    Path("include").mkdir()
    Path("include/cuda_fp16.h").touch()
    code = """
    import ctypes
    from tinygrad.runtime.support import compiler_cuda
    from extra.runtime import nvidia
    nvidia.install()
    compiler = compiler_cuda.NVRTCCompiler("sm_80")
    compiler_cuda.nvrtc.nvrtcVersion(major := ctypes.c_int(), minor := ctypes.c_int())
    if minor.value == 2:
        print("the system's")
    elif compiler.compile('extern "C" __global__ void k() {}').startswith(b"\\x7fELF"):
        print("pip's")
    """
    assert python(code, env=with_driver(driver)).stdout == f"{taken}\n"


@gcc
@needs_stand_ins
@pytest.mark.slow
def test_a_gpu_that_does_not_open_is_passed_over_with_its_reason():
    env, reason = with_driver(12040), "the CUDA backend does not open (CUDA Error 803, the driver is of two versions)"
    command = "train-mnist", "--data", "sample", "--size", 8, "--steps", 2
    assert f"CPU is used, since {reason}. Check the GPU's driver" in tinyfeed(*command, env=env).stderr
    assert "CUDA" not in tinyfeed(*command, env=env | {"CPU": 1}).stderr + tinyfeed(*command, env=NO_CHOICE).stderr
    assert reason in refusal(*command, env=env | {"GPU": 1, "OCL_ICD_VENDORS": "."})
    assert reason in tinyfeed("doctor", env=env).stdout.splitlines()[-1]

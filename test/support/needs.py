"""Marks for the tests that need something a machine may lack."""

import ctypes
import ctypes.util
import importlib.util
import platform
import shutil
import sys
from pathlib import Path

import pytest


def _has_opencl():
    count = ctypes.c_uint32()
    library = ctypes.util.find_library("OpenCL")
    return bool(library) and ctypes.CDLL(library).clGetPlatformIDs(0, None, ctypes.byref(count)) == 0 < count.value


_HAS_DRIVER = platform.system() == "Darwin" or Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists()
HAS_GPU = _HAS_DRIVER or Path("/dev/dri").exists()
HAS_OPENCL = _has_opencl()

# Hugging Face's `datasets` has the name of ours, and timm wants torchvision, so .ci/run installs them apart.
YARDSTICKS = Path(sys.prefix, "yardsticks")


def yardstick(name):
    reason = f"needs {name}, as .ci/run installs it in {YARDSTICKS}"
    return pytest.mark.skipif(not (YARDSTICKS / name).exists(), reason=reason)


opencl = pytest.mark.skipif(not HAS_OPENCL, reason="needs an OpenCL driver, such as Debian's pocl-opencl-icd")
any_gpu = pytest.mark.skipif(
    not (HAS_OPENCL or _HAS_DRIVER),
    reason="needs a GPU, or an OpenCL driver such as Debian's pocl-opencl-icd",
)
triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton, from the `cuda` extra")
qemu = pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="needs Debian's qemu-user")
gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


def some_slow(cases, *slow):
    """The cases of a test, of which the `slow` ones are costly variants of the others."""
    assert set(slow) < set(cases)
    return [pytest.param(case, marks=[pytest.mark.slow] * (case in slow)) for case in cases]

"""Marks for the tests that need something a machine may lack."""

import ctypes
import ctypes.util
import platform
import shutil
from pathlib import Path

import pytest


def _has_opencl():
    count = ctypes.c_uint32()
    library = ctypes.util.find_library("OpenCL")
    return bool(library) and ctypes.CDLL(library).clGetPlatformIDs(0, None, ctypes.byref(count)) == 0 < count.value


_HAS_DRIVER = platform.system() == "Darwin" or Path("/dev/nvidiactl").exists() or Path("/dev/kfd").exists()
HAS_GPU = _HAS_DRIVER or Path("/dev/dri").exists()
HAS_OPENCL = _has_opencl()

opencl = pytest.mark.skipif(not HAS_OPENCL, reason="needs an OpenCL driver, such as Debian's pocl-opencl-icd")
any_gpu = pytest.mark.skipif(
    not (HAS_OPENCL or _HAS_DRIVER),
    reason="needs a GPU, or an OpenCL driver such as Debian's pocl-opencl-icd",
)
gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")

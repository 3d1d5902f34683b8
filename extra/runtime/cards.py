"""Which of a machine's GPUs this process may use, and their memory. They are counted without opening any."""

import contextlib
import ctypes
import errno
import functools
import os
import re
from pathlib import Path
from typing import Any

from tinygrad import Context, Device

from extra.errors import BackendError, TinyfeedError
from extra.runtime import internals, parts
from extra.system.world import local_rank

# CUDA's driver obeys its variable. tinygrad's own drivers, NV and AMD, do not.
_VISIBLE = {"NV": ("CUDA_VISIBLE_DEVICES",), "AMD": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")}
_KERNEL_INTERFACES = {"NV": "NVK", "AMD": "KFD"}
_OUT_OF_MEMORY = re.compile(r"out.of.(\w+.)?(memory|resources)|allocation.fail|buffer of size .* too large", re.I)


def through_driver(backend: str | None) -> contextlib.AbstractContextManager[object]:
    """To be held while trying a backend that the user did not name.

    Where the kernel's driver fails, tinygrad run as root would next unbind the card from it, and may reset the card.
    """
    if backend in _KERNEL_INTERFACES and parts.is_present("helpers.Target"):
        return Context(DEV=f"{_KERNEL_INTERFACES[backend]}+{backend}")
    return contextlib.nullcontext()


def _count(backend: str) -> int:
    if backend == "CUDA":
        driver, count = parts.find("runtime.autogen.cuda"), ctypes.c_int()
        with contextlib.suppress(AttributeError):  # there is no driver, as opening the backend will say
            driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count))
        return count.value
    if backend == "CL":
        internals.has_opencl_gpu()
        return len(getattr(parts.find("runtime.ops_cl.CLDevice"), "device_ids", None) or ())
    if backend == "NV":
        return len(list(Path("/dev").glob("nvidia[0-9]*")))
    if backend == "AMD":
        return sum(int(path.read_text()) != 0 for path in Path("/sys/class/kfd/kfd/topology/nodes").glob("*/gpu_id"))
    return 1


@functools.cache
def visible(backend: str) -> list[int]:
    """The numbers by which tinygrad knows them."""
    cards = list(range(max(1, _count(backend))))
    for variable in (name for name in _VISIBLE.get(backend, ()) if name in os.environ):
        listed = os.environ[variable].split(",")
        if not all(word.strip().isdecimal() and int(word) < len(cards) for word in listed):
            raise BackendError(
                f"{variable}={os.environ[variable]} names no card that the {backend} backend can use.",
                f"Give it numbers below {len(cards)}, or set CPU=1.",
            )
        cards = [cards[int(word)] for word in listed]
    return cards


def own(backend: str, count: int = 1, ranks_here: int = 1) -> tuple[str, ...]:
    """This process's devices. The ranks of a machine take its cards in turn, and share them if there are too few."""
    alone = count == 1 and local_rank() == 0 and backend not in _VISIBLE
    if alone or backend not in ("CUDA", "NV", "AMD", "CL", "METAL"):
        numbers = list(range(count))
    else:
        cards = visible(backend)
        stride = ranks_here if count * ranks_here <= len(cards) else 1
        numbers = [cards[(local_rank() + turn * stride) % len(cards)] for turn in range(count)]
    return tuple(f"{backend}:{number}" if number else backend for number in numbers)


@parts.or_else(parts.nothing)
def memory(device: str) -> int | None:
    """The bytes that the card has, on the backends that say."""
    backend, size, largest = device.split(":")[0], ctypes.c_uint64(), ctypes.c_uint64(1 << 62)
    opened: Any = Device[device]
    if backend == "CUDA":
        parts.find("runtime.autogen.cuda").cuDeviceTotalMem_v2(ctypes.byref(size), opened.cu_device)
    elif backend == "CL":
        cl = parts.find("runtime.autogen.opencl")
        for question, answer in ((cl.CL_DEVICE_GLOBAL_MEM_SIZE, size), (cl.CL_DEVICE_MAX_MEM_ALLOC_SIZE, largest)):
            cl.clGetDeviceInfo(opened.cl_dev, question, 8, ctypes.byref(answer), None)
    elif backend == "METAL":
        size.value, largest.value = opened.sysdevice.recommendedMaxWorkingSetSize(), opened.sysdevice.maxBufferLength()
    return min(size.value, 2 * largest.value) or None  # a JIT's working memory is one buffer


def is_out_of_memory(error: Exception) -> bool:
    """Each backend says so in a way of its own."""
    said = isinstance(error, MemoryError) or getattr(error, "errno", 0) == errno.ENOMEM
    return not isinstance(error, TinyfeedError) and bool(said or _OUT_OF_MEMORY.search(str(error)))

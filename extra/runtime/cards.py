"""Which of a machine's GPUs this process may use. They are counted without opening any."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

from tinygrad import Context

from extra.errors import BackendError
from extra.runtime import internals, parts
from extra.system.world import local_rank

# CUDA's driver obeys its variable. tinygrad's own drivers, NV and AMD, do not.
_VISIBLE = {"NV": ("CUDA_VISIBLE_DEVICES",), "AMD": ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")}
_KERNEL_INTERFACES = {"NV": "NVK", "AMD": "KFD"}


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

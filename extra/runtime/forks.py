"""Gives a forked process CPU buffers of its own, or an error where the backend cannot survive a fork."""

import ctypes
import functools
import gc
import mmap
import os
import types
from typing import Any

from tinygrad import Device

from extra.errors import BackendError
from extra.runtime import parts, patches

_SURVIVORS = {"CPU", "DISK", "NPY", "NULL", "PYTHON"}
_MAP_FIXED = 0x10  # on Linux and macOS; Python's mmap module does not name it
_PIECE = 1 << 24  # bytes that are copied at a time
_lost: set[str] = set()  # backends whose drivers or threads belong to an ancestor of this process


@parts.or_else(set)
def opened_devices() -> set[str]:
    return Device._opened_devices


def check_backend() -> None:
    if _lost and (backend := Device.DEFAULT.split(":")[0]) in _lost:
        raise BackendError(
            f"This process was forked after its parent had opened the {backend} backend, which cannot survive a fork.",
            'Start workers with multiprocessing.get_context("spawn"), use threads, or set CPU=1 with tinygrad 0.14.',
        )


def _make_private(memory: mmap.mmap) -> None:
    """Puts private pages with the same content in the place of shared ones. Every address stays valid."""
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
    remap.restype = ctypes.c_void_p
    address, flags = ctypes.addressof(ctypes.c_char.from_buffer(memory)), mmap.MAP_ANON | mmap.MAP_PRIVATE | _MAP_FIXED
    for at in range(0, len(memory), _PIECE):
        content = memory[at : at + _PIECE]
        if remap(address + at, len(content), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0) != address + at:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        memory[at : at + _PIECE] = content


def _cannot_fork_the_cpu() -> None:
    _SURVIVORS.discard("CPU")


@functools.cache
@parts.or_else(_cannot_fork_the_cpu)
def keep_buffers_private() -> None:
    """tinygrad maps CPU buffers as shared memory, so a forked child would compute in its parent's."""
    module = parts.find("runtime.ops_cpu")
    patches.put("runtime.ops_cpu.mmap", types.SimpleNamespace(**vars(module.mmap) | {"MAP_SHARED": mmap.MAP_PRIVATE}))
    if devices := [Device[name] for name in opened_devices() if name.split(":")[0] == "CPU"]:
        for device in devices:
            device.synchronize()
        kind = module.HCQBuffer
        buffers: list[Any] = [found for found in gc.get_objects() if type(found) is kind and found.owner in devices]
        for memory in {buffer.meta for buffer in buffers if isinstance(buffer.meta, mmap.mmap)}:
            _make_private(memory)


def _survives(device: str) -> bool:
    """Before tinygrad 0.14, and under HCQ2=1, the CPU's kernels run on threads that a fork leaves behind."""
    if (backend := device.split(":")[0]) == "CPU" and any(map(vars(Device[device]).get, ("tasks", "workers"))):
        return False
    return backend in _SURVIVORS


def _in_child() -> None:
    opened = opened_devices()
    lost = {device for device in opened if not _survives(device)}
    _lost.update(device.split(":")[0] for device in lost)
    opened -= lost  # or tinygrad would shut down the parent's devices when this process exits


os.register_at_fork(after_in_child=_in_child)

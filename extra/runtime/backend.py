"""Makes `GPU=1`, `METAL=1`, `CLANG=1` and the like choose tinygrad's default device.

Importing this module is enough, before or after tinygrad. No device is opened until one is needed.
"""

import contextlib
import functools
import os
import platform
import re
from pathlib import Path

from tinygrad import Device

from extra.errors import BackendError, UsageError
from extra.runtime import allocation, compiler, forks, internals, turns
from extra.system.options import option

# Best first. CUDA goes through NVIDIA's own library, so it depends less on the driver's version than NV does.
GPUS = ("METAL", "CUDA", "NV", "AMD", "CL")
FLAGS = {name: name for name in (*GPUS, "CPU")} | {"CLANG": "CPU"}


def _is_set(flag: str) -> bool:
    return os.environ.get(flag, "").strip().lower() in ("1", "true", "yes", "on")


def _why_absent(backend: str) -> str | None:
    """Opens the backend. Returns None if that works, else the reason in one line."""
    try:
        if backend == "CL":
            _has_opencl_gpu()
        _ = Device[backend].renderer
    except BackendError:
        raise
    except Exception as error:  # each driver fails in a way of its own
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        return (str(cause).strip() or type(cause).__name__).splitlines()[0][:120]
    return None


def _require(backend: str, asked_by: str) -> str:
    if reason := _why_absent(backend):
        raise BackendError(
            f"{asked_by}, but the {backend} backend does not open here ({reason}).\n"
            "Install its driver, or unset that variable to use what this machine has."
        )
    return backend


def _has_opencl_gpu() -> bool:
    try:
        return internals.prefer_opencl_gpus()
    except (AttributeError, ImportError):  # the first is how tinygrad reports that there is no OpenCL library
        return False


def _worth_trying(backend: str, any_gpu: bool) -> bool:
    """Importing the backends that a machine cannot have would cost every start most of a second."""
    if backend == "CL":
        return any_gpu or _has_opencl_gpu()
    if backend == "METAL":
        return platform.system() == "Darwin"
    return os.path.exists({"NV": "/dev/nvidiactl", "AMD": "/dev/kfd"}.get(backend, "/"))


def _choose() -> str:
    flags = [flag for flag in FLAGS if _is_set(flag)]
    asked, any_gpu = {FLAGS[flag] for flag in flags}, _is_set("GPU")
    if len(asked) > 1 or (any_gpu and "CPU" in asked):
        named = " and ".join(f"{flag}=1" for flag in ["GPU"] * any_gpu + flags)
        raise BackendError(f"{named} ask for different backends. Set only one of them.")
    if asked:
        return _require(asked.pop(), f"{flags[0]}=1 is set")
    for backend in GPUS:
        if _worth_trying(backend, any_gpu) and not _why_absent(backend):
            return backend
    if any_gpu:
        raise BackendError(
            f"GPU=1 is set, but no GPU backend opens here (tried {', '.join(GPUS)}).\n"
            "Install your GPU's driver, or unset GPU to train on the CPU."
        )
    return "CPU"


@functools.cache
def _prepare(backend: str) -> None:
    if backend in ("DISK", "NPY", "PYTHON"):
        return
    with turns.turn(on_device=False):
        if compiler.prepare() is None and backend == "CPU":
            raise BackendError(
                "The CPU backend needs clang, and neither CC, clang on the PATH nor the ziglang package gave one that "
                "works.\nRun `pip install ziglang`, or on macOS `xcode-select --install`."
            )
        if backend == "CPU":
            forks.keep_buffers_private()
            allocation.install()


def default_device() -> str:
    """tinygrad's name for the default device, which is open once this returns."""
    return _require(Device.DEFAULT, f"DEV={os.environ.get('DEV', Device.DEFAULT)} is set")


def is_cpu(device: str) -> bool:
    return device.split(":")[0] == "CPU"


def devices(count: int, first: int = 0) -> tuple[str, ...]:
    """`count` devices of the default backend, from number `first` on and round again. The CPU has any number."""
    name = default_device()
    present = first + count if is_cpu(name) or name == "NULL" else Device[name].count()
    if not 1 <= count <= present:
        raise UsageError(
            f"{count} devices were asked for, and {name} has {present} here. Give {option('devices')} from 1 to that."
        )
    return tuple(Device.canonicalize(f"{name}:{(first + number) % present}") for number in range(count))


def describe(device: str) -> str:
    """The hardware behind a device, in words."""
    if name := internals.hardware_name(device):
        return name
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


internals.before_opening(_prepare)
internals.choose_device_with(_choose, again=any(map(_is_set, ("GPU", *FLAGS))))

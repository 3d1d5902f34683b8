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
from extra.runtime import allocation, cards, compiler, cuda, forks, internals, nvidia, selftest, turns
from extra.system.options import option
from extra.system.progress import note

# Best first. CUDA goes through NVIDIA's own library, so it depends less on the driver's version than NV does.
GPUS = ("METAL", "CUDA", "NV", "AMD", "CL")
FLAGS = {name: name for name in (*GPUS, "CPU")} | {"CLANG": "CPU"}
_DRIVER_REMEDY = "Check the GPU's driver and your right to use it, or set CPU=1 to do without."
passed_over: list[tuple[str, str]] = []  # for each GPU that is there and was not chosen, the reason and the remedy


def _is_set(flag: str) -> bool:
    return os.environ.get(flag, "").strip().lower() in ("1", "true", "yes", "on")


@functools.cache
def _own_device(backend: str) -> str:
    return cards.own(backend)[0]


def _why_absent(backend: str) -> str | None:
    """Opens this process's device of the backend. Returns None if that works, else the reason in one line."""
    try:
        if backend == "CL":
            internals.has_opencl_gpu()
        _ = Device[_own_device(backend)].renderer
    except Exception as error:  # each driver fails in a way of its own
        if isinstance(error, BackendError) and backend not in GPUS:
            raise
        return selftest.one_line(error)
    return None


def _why_broken(backend: str) -> tuple[str, str] | None:
    """For a GPU that opens: None if it also computes rightly, else the reason and the remedy."""
    fault = backend in GPUS and selftest.fault(device := _own_device(backend))
    return (f"the {backend} backend opens and cannot compute ({fault}).", selftest.remedy(device)) if fault else None


def _require(backend: str, asked_by: str) -> str:
    if reason := _why_absent(backend):
        raise BackendError(
            f"{asked_by}, but the {backend} backend does not open here ({reason}).",
            "Install its driver, or unset that variable to use what this machine has.",
        )
    if fault := _why_broken(backend):
        raise BackendError(f"{asked_by}, but {fault[0]}", fault[1])
    return backend


def _has_driver(backend: str) -> bool:
    """Whether the machine shows signs of such a GPU, so that its user will want to know why it is not used."""
    if backend == "CL":
        return internals.has_opencl_gpu()
    if backend == "METAL":
        return platform.system() == "Darwin"
    has_library = backend == "CUDA" and nvidia.driver_version() is not None
    return has_library or os.path.exists("/dev/kfd" if backend == "AMD" else "/dev/nvidiactl")


def _worth_trying(backend: str, any_gpu: bool) -> bool:
    """Importing the backends that a machine cannot have would cost every start most of a second."""
    return backend == "CUDA" or (backend == "CL" and any_gpu) or _has_driver(backend)


def _choose() -> str:
    flags = [flag for flag in FLAGS if _is_set(flag)]
    asked, any_gpu = {FLAGS[flag] for flag in flags}, _is_set("GPU")
    if len(asked) > 1 or (any_gpu and "CPU" in asked):
        named = " and ".join(f"{flag}=1" for flag in ["GPU"] * any_gpu + flags)
        raise BackendError(f"{named} ask for different backends. Set only one of them.")
    if asked:
        return _require(asked.pop(), f"{flags[0]}=1 is set")
    chosen = "CPU"
    passed_over.clear()
    for backend in (name for name in GPUS if _worth_trying(name, any_gpu)):
        with cards.through_driver(backend):
            absent = _why_absent(backend)
        if absent and _has_driver(backend):
            passed_over.append((f"the {backend} backend does not open ({absent}).", _DRIVER_REMEDY))
        elif not absent and (broken := _why_broken(backend)):
            passed_over.append(broken)
        elif not absent:
            chosen = backend
            break
    if any_gpu and chosen == "CPU" and passed_over:
        reasons = " and ".join(reason.removesuffix(".") for reason, _ in passed_over)
        raise BackendError(f"GPU=1 is set, but {reasons}.", passed_over[0][1])
    if any_gpu and chosen == "CPU":
        raise BackendError(
            f"GPU=1 is set, but no GPU backend opens here (tried {', '.join(GPUS)}).",
            "Install your GPU's driver, or unset GPU to train on the CPU.",
        )
    for reason in passed_over:
        note(f"{chosen} is used, since {' '.join(reason)}")
    return chosen


@functools.cache
def _prepare(backend: str) -> None:
    if backend in ("DISK", "NPY", "PYTHON"):
        return
    with turns.turn(on_device=False):
        if compiler.prepare() is None and backend == "CPU":
            raise BackendError(
                "The CPU backend needs clang, and neither CC, clang on the PATH nor the ziglang package gave one that "
                "works.",
                "Run `pip install ziglang`, or on macOS `xcode-select --install`.",
            )
        if backend in ("CUDA", "NV", "NULL"):
            nvidia.install()
        if backend == "CUDA":
            cuda.install()
        if backend == "CPU":
            forks.keep_buffers_private()
            allocation.install()


def default_device() -> str:
    """tinygrad's name for the default device, which is open once this returns."""
    backend = Device.DEFAULT.split(":")[0]
    _require(backend, f"DEV={os.environ.get('DEV', backend)} is set")
    return Device.DEFAULT


def why_no_half(device: str) -> str | None:
    """None if half precision works on this GPU."""
    if is_cpu(device) or not internals.has_half(device):
        return f"it is for GPUs that have it, and this is {device}"
    fault = selftest.fault(device, half=True)
    return fault and f"it fails on {device} ({fault}). {selftest.remedy(device).rstrip('.')}"


def is_cpu(device: str) -> bool:
    return device.split(":")[0] == "CPU"


def devices(count: int, ranks_here: int = 1) -> tuple[str, ...]:
    """`count` devices of the default backend for this one of a machine's ranks. The CPU has any number."""
    name = default_device().split(":")[0]
    if name in GPUS and count > 1 and count > (present := len(cards.visible(name))):
        raise UsageError(
            f"{count} devices were asked for, and {name} has {present} here. Give {option('devices')} from 1 to that."
        )
    return cards.own(name, count, ranks_here)


def describe(device: str) -> str:
    """The hardware behind a device, in words."""
    if name := internals.hardware_name(device):
        return name
    with contextlib.suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


internals.before_opening(_prepare)
internals.number_default_with(_own_device)
internals.choose_device_with(_choose, again=any(map(_is_set, ("GPU", *FLAGS))))

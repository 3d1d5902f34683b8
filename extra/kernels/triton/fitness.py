"""Whether a device can have the Triton kernels, and if not, why not and what to do about it.

Compilers have miscompiled such kernels before. So each is checked on each kind of GPU before its first use, and one
that fails rules them all out there, until Triton, the driver or the kernels change.
"""

import functools
from collections.abc import Mapping
from typing import NoReturn

from tinygrad import UOp

from extra.graph.backends import UnfitError
from extra.kernels.triton import checking, compiling
from extra.kernels.triton.jobs import Job
from extra.runtime import cards, cuda, internals, keeping, nvidia, selftest
from extra.system.progress import note, progress
from extra.system.version import VERSION

OLDEST_GPU = 80  # Triton gives earlier ones no tensor cores
OLDEST_TRITON = 3, 6
_UPGRADE = "Run pip install -U triton, or update the GPU's driver."
_given_up: dict[str, str] = {}


def _has_values(device: str) -> bool:
    return not device.startswith("NULL")


@functools.cache
def _setting(device: str) -> str:
    return f"{cuda.kind_of(device)}, {VERSION}, {compiling.compiler()}"


def verdict(device: str, what: str) -> str | None:
    """What was found on this kind of GPU: a fault, "" if there was none, or None if it has not been tried."""
    found: str | None = keeping.recall("verdicts", f"{_setting(device)}, {what}")
    return found


def keep_verdict(device: str, what: str, fault: str) -> None:
    keeping.keep("verdicts", f"{_setting(device)}, {what}", fault)


@functools.cache
def _obstacle(device: str) -> str | None:
    architecture, version = cuda.architecture(device), compiling.version()
    if architecture is None:
        return f"they are for NVIDIA GPUs on the CUDA backend, and this is {device}."
    if architecture < OLDEST_GPU:
        return f"they need a GPU of sm_{OLDEST_GPU} or later, and this one is sm_{architecture}."
    if version is None:
        return f"Triton is not installed. {nvidia.REMEDY}"
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TRITON:
        return f"they need Triton 3.6 or later, and this is {version}. {nvidia.REMEDY}"
    if not cuda.install():
        return 'this version of tinygrad cannot launch them. Run pip install "tinygrad==0.14.*".'
    fault = _has_values(device) and verdict(device, "all")
    return f"{fault}. {_UPGRADE}" if fault else None


def obstacle(device: str) -> str | None:
    """A reason with its remedy, or None if there is none."""
    return _given_up.get(device) or _obstacle(device)


@functools.cache
def _say(device: str, reason: str) -> None:
    note(f"{device} runs on the portable kernels and not on Triton's, since {reason}")


def is_fit(device: str) -> bool:
    """If not, it says why, once."""
    if reason := obstacle(device):
        _say(device, reason)
    return not reason


def give_up(device: str, fault: str) -> NoReturn:
    _given_up[device] = f"{fault}. {_UPGRADE}"
    raise UnfitError


def _fault(job: Job, program: UOp, device: str) -> str:
    try:
        error = checking.error(job, functools.partial(cuda.run_once, program, device), len(program.arg.globals))
    except RuntimeError as failure:  # from the driver
        if cards.is_out_of_memory(failure):
            raise
        error = f"fails ({selftest.one_line(failure)})"
    return f"Triton {compiling.version()}'s kernel {job.name} {error} on this GPU" if error else ""


def check(programs: Mapping[Job, UOp], device: str) -> None:
    """Raises `UnfitError` unless all of them compute rightly."""
    if not _has_values(device):
        return
    new = {job: program for job, program in programs.items() if verdict(device, program.key.hex()) != ""}
    if not new:
        return
    with progress("checking", len(new), "kernels", delay=2, leave=False) as bar:
        for job, program in new.items():
            fault = _fault(job, program, device)
            keep_verdict(device, "all" if fault else program.key.hex(), fault)
            if fault:
                give_up(device, fault)
            internals.release_cached_buffers(device)
            bar.update()

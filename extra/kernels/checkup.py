"""The questions of `tinyfeed doctor` that need tinygrad."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from tinygrad import Tensor

from extra.errors import BackendError, TinyfeedError
from extra.kernels import choice
from extra.kernels.cpu.precision import gain
from extra.kernels.operations import FLOAT32
from extra.kernels.triton import fitness
from extra.runtime import backend, cards, compile_cache, compiler, parts, patches, selftest
from extra.system.files import can_write


def _compiler() -> str:
    if not (found := compiler.prepare()):
        raise BackendError(f"none works. {selftest.remedy('CPU')}")
    said = subprocess.run([found, "--version"], capture_output=True, errors="replace").stdout
    return f"{found}, {said.partition(chr(10))[0].partition(' (')[0]}"


def _cache() -> str:
    usual = Path(compile_cache.path()).parent
    compiler.prepare()
    return compile_cache.path() + f", since {usual} cannot be written" * (not can_write(usual))


def _our_kernels() -> str:
    a = np.arange(12, dtype=np.float32).reshape(3, 4)
    if not choice.installed():
        return "this version of tinygrad cannot run tinyfeed's fast kernels"
    if not np.array_equal(FLOAT32.dot(Tensor(a), Tensor(a.T.copy())).numpy(), a @ a.T):
        raise BackendError("tinyfeed's kernels compute wrongly. Set CC to another clang, and report this.")
    chosen = choice.backend_for("CPU").precision("auto", "CPU")
    return f"bfloat16 has {gain('bfloat16'):.2f} times the speed, so auto is {chosen}"


def _gpu_kernels(device: str) -> str:
    """Where the Triton kernels could run, a convolution is compiled and checked."""
    asked = choice.asked_for()
    if not fitness.obstacle(device):
        os.environ[choice.VARIABLE] = "triton"
        FLOAT32.conv2d(Tensor.ones(2, 8, 8, 8), Tensor.ones(16, 8, 3, 3)).realize()
    if reason := fitness.obstacle(device):
        return f"it runs on the portable kernels and not on Triton's, since {reason.removesuffix('.')}"
    if asked == "triton":
        return "it runs on the Triton kernels"
    return f"it runs on the portable kernels, and {choice.VARIABLE}=triton chooses Triton's"


def _backend() -> str:
    device = backend.default_device()
    if fault := selftest.fault(device):
        raise BackendError(f"{fault}. {selftest.remedy(device)}")
    if backend.is_cpu(device):
        more = _our_kernels()
    else:
        more = f"no half precision: {why}" if (why := backend.why_no_half(device)) else "so is half precision"
        more += f"; {_gpu_kernels(device)}"
    return f"works: {backend.describe(device)}, {selftest.renderer(device)} renderer; float32 is right; {more}"


def _choice() -> str:
    parts.require_for_models("Training")
    chosen = f"{backend.default_device()}, which {_backend().partition(':')[0]}"
    return chosen + "".join(
        f". It is used since {' '.join(reason)}".removesuffix(".") for reason in backend.passed_over
    )


def answer(question: str, tried: str | None = None) -> None:
    """Prints it, and exits with 1 if it is bad. `tried` is a backend that `doctor` chose, and not the user."""
    try:
        askers = {"compiler": _compiler, "cache": _cache, "backend": _backend, "choice": _choice}
        with cards.through_driver(tried):
            print("\n".join(patches.rows()) if question == "patches" else askers[question]())
    except TinyfeedError as error:
        print(error)
        sys.exit(1)

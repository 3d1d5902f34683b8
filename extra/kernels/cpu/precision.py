"""What this CPU gains by rounding the operands of products to bfloat16, or to 16-bit integers."""

import ctypes
import functools
import time
from collections.abc import Callable

import numpy as np

from extra.graph import programs
from extra.graph.backends import Precision
from extra.kernels.cpu import program
from extra.kernels.cpu.sources import load_function
from extra.runtime import backend, keeping

WORTH_IT = 1.3  # times float32's peak. Rounding the operands costs some of the gain


def _measure(bfloat16: bool, definitions: str) -> float:
    data, builds = np.zeros(64 * 64, np.float32), [load_function("peak"), load_function("peak", bfloat16, definitions)]

    def seconds(peak: Callable[..., None]) -> float:
        started = time.perf_counter()
        peak(ctypes.c_void_p(data.ctypes.data), ctypes.c_long(1000))
        return time.perf_counter() - started

    # The best of many turns of a millisecond, since other programs can only slow one down.
    float32, rounded = np.min([[seconds(build) for build in builds] for _ in range(25)], axis=0)
    return float(float32 / rounded)


@functools.cache
def gain(kind: str) -> float:
    """How many times as fast as float32 this CPU multiplies in that type. It is measured once, and kept on disk.

    The CPU's flag cannot decide: on some of Intel's cores these instructions are the slower ones.
    """
    if not programs.available():
        return 0.0
    measure = functools.partial(_measure, kind == "bfloat16", "#define INT16\n" * (kind == "int16"))
    return keeping.remembered(f"{kind} on {backend.describe('CPU')} as {program.target()}", measure)


def measured(kind: str) -> Precision:
    return Precision(pays=lambda device: gain(kind) >= WORTH_IT, is_slower=lambda: gain(kind) < 1)

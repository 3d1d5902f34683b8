"""Whether it pays on this CPU to round the operands of products to bfloat16."""

import ctypes
import functools
import time
from collections.abc import Callable

import numpy as np

from extra.kernels.sources import load_function
from extra.runtime import backend, keeping, program

WORTH_IT = 1.3  # times float32's peak. Rounding the operands costs some of the gain


def _measure() -> float:
    data, builds = np.zeros(64 * 64, np.float32), [load_function("peak", bfloat16) for bfloat16 in (False, True)]

    def seconds(peak: Callable[..., None]) -> float:
        started = time.perf_counter()
        peak(ctypes.c_void_p(data.ctypes.data), ctypes.c_long(1000))
        return time.perf_counter() - started

    # The best of many turns of a millisecond, since other programs can only slow one down.
    float32, bfloat16 = np.min([[seconds(build) for build in builds] for _ in range(25)], axis=0)
    return float(float32 / bfloat16)


@functools.cache
def bfloat16_gain() -> float:
    """How many times as fast as float32 this CPU multiplies in bfloat16. It is measured once, and kept on disk.

    The CPU's flag cannot decide: on some of Intel's cores these instructions are the slower ones.
    """
    if not program.available():
        return 0.0
    return keeping.remembered(f"bfloat16 on {backend.describe('CPU')} as {program.target()}", _measure)


def bfloat16_pays() -> bool:
    return bfloat16_gain() >= WORTH_IT

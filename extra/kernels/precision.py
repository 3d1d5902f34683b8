"""Whether the products that are being traced round their operands to bfloat16, and whether that pays on this CPU."""

import contextlib
import ctypes
import functools
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from extra.kernels.sources import load_function
from extra.runtime import backend, keeping, program

WORTH_IT = 1.3  # times float32's peak. Rounding the operands costs some of the gain
asked: dict[object, bool] = {}  # by each `accelerate` that is in force, for all threads. The last one counts


class _Thread(threading.local):
    bfloat16: bool | None = None


_thread = _Thread()


def in_bfloat16() -> bool:
    return any([*asked.values()][-1:]) if _thread.bfloat16 is None else _thread.bfloat16


@contextlib.contextmanager
def products(*, bfloat16: bool) -> Iterator[None]:
    """Sets the precision of the products that this thread traces in the block, and so of their gradients."""
    before, _thread.bfloat16 = _thread.bfloat16, bfloat16
    try:
        yield
    finally:
        _thread.bfloat16 = before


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

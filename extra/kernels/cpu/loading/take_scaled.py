"""Gathers and normalises images in one pass that holds no GIL. numpy needs four, and the GIL between them."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad import Device

from extra.graph import programs
from extra.kernels.cpu.sources import load_function
from extra.runtime.turns import turn

Array = NDArray[Any]
_kernel = functools.cache(lambda: load_function("take_scaled"))


def scaled_taker(x: Array, offset: Array, divisor: Array) -> Callable[[Array, Array], Array] | None:
    """A function, for any thread, that fills a float32 `out` with `(x[rows] - offset) / divisor` and returns it.

    Returns None where the kernel does not apply. The row numbers are not checked.
    """
    if Device.DEFAULT != "CPU" or x.dtype != np.uint8 or not x.flags.c_contiguous or not programs.available():
        return None
    offset, divisor = (np.broadcast_to(values, x.shape[1:]).astype(np.float32, "C") for values in (offset, divisor))
    with turn():
        kernel = _kernel()

    def take(rows: Array, out: Array) -> Array:
        arrays = out, x, np.ascontiguousarray(rows, np.int64), offset, divisor
        kernel(*(ctypes.c_void_p(array.ctypes.data) for array in arrays), *map(ctypes.c_long, (len(rows), offset.size)))
        return out

    return take

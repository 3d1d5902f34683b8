"""Gathers and normalises images in one pass that holds no GIL. numpy needs four, and the GIL between them."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from tinygrad import Device

from extra.data.collate import empty
from extra.data.dataset import Array
from extra.kernels.sources import load_function
from extra.runtime import program

_kernel = functools.cache(lambda: load_function("take_scaled"))


def scaled_taker(x: Array, offset: Array, divisor: Array) -> Callable[[Array], Array]:
    """A function, for any thread, from valid row numbers to float32 `(x[rows] - offset) / divisor`."""
    offset, divisor = (np.broadcast_to(values, x.shape[1:]).astype(np.float32, "C") for values in (offset, divisor))
    if Device.DEFAULT != "CPU" or x.dtype != np.uint8 or not x.flags.c_contiguous or not program.available():
        return lambda rows: (x[rows].astype(np.float32) - offset) / divisor
    kernel = _kernel()

    def take(rows: Array) -> Array:
        arrays = empty((len(rows), *x.shape[1:]), np.float32), x, np.ascontiguousarray(rows, np.int64), offset, divisor
        kernel(*(ctypes.c_void_p(array.ctypes.data) for array in arrays), *map(ctypes.c_long, (len(rows), offset.size)))
        return arrays[0]

    return take

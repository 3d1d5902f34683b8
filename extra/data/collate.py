"""A batch is an array, or tuples and dicts of arrays. This joins samples into one, pads it and moves it."""

import functools
import math
import mmap
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from tinygrad import Device, Tensor, dtypes

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.runtime import internals
from extra.runtime.turns import turn

IGNORED_LABEL = -100
SHARED_KEY = "embed_map"  # COCO CSE's samples all hold the one array, which a batch does not stack
_RECYCLED = range(1 << 20, 1 << 25)  # bytes
_spare: deque[mmap.mmap] = deque(maxlen=4)


def empty(shape: Sequence[int], dtype: DTypeLike) -> Array:
    """A new array that a CPU Tensor can take over.

    A batch's memory is used again once its last view has gone: fresh pages would cost more than filling them does.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size not in _RECYCLED:
        padded = np.empty(size + internals.ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, padded, -padded.ctypes.data % internals.ALIGNMENT)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = None
    if memory is None or len(memory) != size:
        memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    array: Array = np.ndarray(shape, dtype, memory)  # which is the base of all its views
    weakref.finalize(array, _spare.append, memory)
    return array


def leaves(batch: Any) -> Iterator[Any]:
    if isinstance(batch, Mapping | tuple | list):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from leaves(part)
    else:
        yield batch


def map_leaves(batch: Any, function: Callable[[Any], Any], shared: Callable[[Any], Any] = lambda value: value) -> Any:
    if isinstance(batch, Mapping):
        return {key: shared(v) if key == SHARED_KEY else map_leaves(v, function, shared) for key, v in batch.items()}
    if isinstance(batch, tuple | list):
        return tuple(map_leaves(part, function, shared) for part in batch)
    return function(batch)


def to_numpy(value: Any) -> Array:
    if not isinstance(value, Tensor):
        return np.asarray(value)
    with turn(on_device=False):
        return value.numpy()


def _form(sample: Any, top: bool) -> object:
    """What all samples must have in common. A list inside a sample is an array of numbers."""
    if isinstance(sample, Mapping):
        return f"the keys {sorted(map(str, sample))}"
    if isinstance(sample, tuple) or (top and isinstance(sample, list)):
        return f"{len(sample)} parts"
    return sample.shape if hasattr(sample, "shape") else np.shape(sample)


def collate(samples: list[Any], rows: Array, first_row: int, first: Any, where: str = "") -> Any:
    """Stacks the samples of `rows`, each of which must have the form of `first`."""
    form = _form(first, not where)
    for row, sample in zip(rows, samples, strict=True):
        if (found := _form(sample, not where)) != form:
            raise UsageError(
                f"Row {row} has {found}{where and ' at ' + where}, but row {first_row} has {form}. "
                "Bring all samples to one shape; columns go in a tuple, not a list."
            )

    def part(key: Any) -> Any:
        return collate([sample[key] for sample in samples], rows, first_row, first[key], f"{where}[{key!r}]")

    if isinstance(first, Mapping):
        return {key: samples[0][key] if key == SHARED_KEY else part(key) for key in first}
    if isinstance(form, str):
        return tuple(map(part, range(len(first))))
    stacked = np.stack([to_numpy(sample) for sample in samples])
    return stacked.astype(np.float32) if stacked.dtype == np.float64 and not hasattr(first, "dtype") else stacked


def _pad_column(value: Any, keep: int, size: int, is_y: bool = False) -> Array:
    array = to_numpy(value)
    labels = (array.dtype.kind in "iuf" and array.shape[1:] in ((), (1,))) or (is_y and array.dtype.kind == "i")
    dtype = np.int64 if labels and array.dtype.kind == "u" else array.dtype
    if keep == size:
        return array.astype(dtype, copy=False)
    padded = np.zeros((size, *array.shape[1:]), dtype)
    padded[:keep] = array[:keep]
    if labels:
        padded[keep:] = IGNORED_LABEL
    return padded


def pad(batch: Any, keep: int, size: int) -> Any:
    """The first `keep` rows, filled up to `size`: labels with `IGNORED_LABEL`, and all else with zeros.

    Labels are any column of single numbers, and the `y` of a pair `(x, y)` if it holds signed integers.
    """
    column = functools.partial(_pad_column, keep=keep, size=size)
    if isinstance(batch, tuple | list) and len(batch) == 2 and not isinstance(batch[1], Mapping | tuple | list):
        return map_leaves(batch[0], column), column(batch[1], is_y=True)
    return map_leaves(batch, column)


def _lacks_float64() -> bool:
    with turn():
        return not internals.has_float64(Device.DEFAULT)


def needs_narrowing(tensor: Tensor) -> bool:
    """Whether it is float64 and the default device has none. Such a device can only copy it, so the host casts it."""
    return tensor.dtype == dtypes.float64 and _lacks_float64()


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The type in which an array goes to the default device. float64 becomes float32 on one that has none."""
    native = np.dtype(dtype).newbyteorder("=")
    return np.dtype(np.float32) if native == np.float64 and _lacks_float64() else native


def to_tensor(value: Any, *, ours: bool) -> Any:
    """A Tensor with a buffer to itself. An array that is not `ours` is copied: its maker may write to it again."""
    if isinstance(value, Tensor) and not needs_narrowing(value):
        with turn():
            return value.to(None).realize()
    array = to_numpy(value)
    if array.dtype.kind not in "biuf":
        return array  # names and the like
    dtype = device_dtype(array.dtype)
    usable = array.flags.c_contiguous and array.dtype == dtype and not array.ctypes.data % internals.ALIGNMENT
    if not (ours and usable):
        copy = empty(array.shape, dtype)
        copy[...] = array
        array = copy
    return internals.adopt(array)

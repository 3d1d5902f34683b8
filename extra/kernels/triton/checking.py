"""The spot check of a compiled job: it runs once at its real size on random numbers, against `references/`."""

from collections.abc import Callable, Sequence

import numpy as np
from tinygrad import dtypes

from extra.kernels.triton import references
from extra.kernels.triton.jobs import Job, Slot
from extra.kernels.triton.references.common import Array, Comparison

PERIOD = 65_537  # numbers that are drawn for a buffer, and repeated. It is a prime, so no two tiles are alike
# Of the largest value. A wrong kernel is far beyond them, and the rounding of a long sum on tensor cores is within.
TOLERANCES = {dtypes.half: 4e-3, dtypes.bfloat16: 2e-2, dtypes.float32: 5e-4}


def _drawn(rng: np.random.Generator, slot: Slot, bounds: tuple[int, int] | Array | None) -> Array:
    """As it is stored. A buffer that is only written is filled with NaN, so that a gap shows."""
    if isinstance(bounds, np.ndarray):
        return np.resize(bounds.astype(slot.dtype.fmt), slot.size) if slot.is_read else _drawn(rng, slot, None)
    count = min(slot.size, PERIOD)
    if not dtypes.is_float(slot.dtype):
        low, high = (0, 2) if slot.dtype == dtypes.bool else bounds or (0, 128)
        return np.resize(rng.integers(low, high, count).astype(slot.dtype.fmt), slot.size)
    values = rng.uniform(*bounds, count) if bounds else rng.standard_normal(count)
    values = (values if slot.is_read else np.full(count, np.nan)).astype(np.float32)
    if slot.dtype == dtypes.bfloat16:
        return np.resize((values.view(np.uint32) >> 16).astype(np.uint16), slot.size)
    return np.resize(values.astype(slot.dtype.fmt), slot.size)


def _values(stored: Array, slot: Slot) -> Array:
    return (stored.astype(np.uint32) << 16).view(np.float32) if slot.dtype == dtypes.bfloat16 else stored


def _excess(comparison: Comparison, slot: Slot) -> float:
    """How many times the allowed error it has. A formula may well be undefined for some random numbers."""
    is_defined = np.isfinite(comparison.expected) & np.isfinite(comparison.slack)
    is_defined &= np.abs(comparison.expected) < (6e4 if slot.dtype == dtypes.half else 1e30)
    if not is_defined.any():
        return 0
    allowed = TOLERANCES.get(slot.dtype, 0) * np.abs(comparison.expected[is_defined]).max() + comparison.slack + 1e-30
    errors = np.nan_to_num(np.abs(comparison.found - comparison.expected) / allowed, nan=np.inf)[is_defined]
    return float(np.sort(errors)[-1 - int(comparison.outliers * len(errors))])


def error(job: Job, run: Callable[[Sequence[Array]], Sequence[Array]], pointers: int) -> str | None:
    """What is wrong with it, if anything. `run` launches it with so many `pointers`, and gives their arrays again."""
    rng = np.random.default_rng(0)
    bounds = {slot: references.inputs(name, part.sizes) for part in job.parts for name, slot in part.pointers}
    before = [_drawn(rng, slot, bounds.get(number)) for number, slot in enumerate(job.slots)]
    after = run([*before, *[np.zeros(16, np.uint8)] * (pointers - len(before))])
    for part in job.parts:
        slots = {name: number for name, number in part.pointers if number is not None}
        given, found = ({name: _values(each[n], job.slots[n]) for name, n in slots.items()} for each in (before, after))
        with np.errstate(all="ignore"):
            for comparison in references.KERNELS[part.kernel](part.sizes, given, found):
                if _excess(comparison, job.slots[slots[comparison.pointer]]) > 1:
                    return f"gives a wrong {comparison.pointer}"
    return None

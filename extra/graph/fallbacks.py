"""Counts the operations that stayed on stock kernels, and says so when that is all of a run on the CPU."""

import collections
import functools

from extra.system.progress import note

SHARDED = "it is sharded over CPU devices"
PATIENCE = 3  # heavy operations that are declined before the note, if none has been taken
_HEAVY = "conv2d", "dot", "linear"
counts = collections.Counter[tuple[str, str]]()  # by operation and reason
_heavy = collections.Counter[str]()  # how many were taken, and declined on the CPU


@functools.cache
def say_all_is_stock(reason: str) -> None:
    remedy = " One device uses all the cores. For several machines, start ranks with mpiexec." * (reason == SHARDED)
    note(f"This model runs on tinygrad's own kernels, which can be 100 times slower on a CPU: {reason}.{remedy}")


def taken(label: str) -> None:
    _heavy["taken"] += label.endswith(_HEAVY)


def declined(label: str, reason: str, on_cpu: bool = True) -> None:
    counts[label, reason] += 1
    if label.endswith(_HEAVY) and on_cpu and not _heavy["taken"]:
        _heavy["declined"] += 1
        if _heavy["declined"] == PATIENCE:
            say_all_is_stock(reason)

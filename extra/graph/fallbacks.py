"""Counts the operations that stayed on stock kernels, and says so, with the remedy, when that is all of a run."""

import atexit
import collections
import functools

from extra.system.progress import note

SHARDED = "it is sharded over CPU devices"
SYMBOLIC = "a shape is symbolic"
OTHER_TYPE = "an operand is"  # which its type follows
OTHER_TINYGRAD = "this version of tinygrad cannot run our kernels"
_REMEDIES = {
    SHARDED: "One device uses all the cores. For several machines, start ranks with mpiexec.",
    SYMBOLIC: "Give the model a few fixed shapes.",
    f"{OTHER_TYPE} dtypes": "Use float32, half or bfloat16.",
    OTHER_TINYGRAD: 'Run pip install "tinygrad==0.14.*".',
    "": "TINYFEED_PROFILE=1 lists the calls. See docs/accelerate.md for what has a kernel.",
}
PATIENCE = 3  # heavy operations that are declined before the note, if none has been taken. Fewer wait for the exit
_HEAVY = "conv2d", "dot", "linear"
counts = collections.Counter[tuple[str, str]]()  # by operation and reason
_heavy = collections.Counter[str]()  # how many were taken, and declined


@functools.cache
def say_all_is_stock(reason: str) -> None:
    remedy = next(remedy for start, remedy in _REMEDIES.items() if reason.startswith(start))
    note(f"This model runs on tinygrad's own kernels, which can be many times slower: {reason}. {remedy}")


def _say_unless_any_is_taken(reason: str) -> None:
    if not _heavy["taken"]:
        say_all_is_stock(reason)


def taken(label: str) -> None:
    _heavy["taken"] += label.endswith(_HEAVY)


def declined(label: str, reason: str) -> None:
    counts[label, reason] += 1
    if label.endswith(_HEAVY):
        _heavy["declined"] += 1
        if _heavy["declined"] == 1:
            atexit.register(_say_unless_any_is_taken, reason)
        if _heavy["declined"] == PATIENCE:
            atexit.unregister(_say_unless_any_is_taken)
            _say_unless_any_is_taken(reason)

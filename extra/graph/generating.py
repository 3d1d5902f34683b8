"""Has tinygrad's code generator use tensor cores for the kernels of a graph that has staged values.

By default it gives them only a sum over one axis, with sizes that fill whole tiles, and so no convolution. A JIT
compiles its kernels after the traced function has returned, so the setting has to follow the kernels themselves.
"""

import functools
import os
import weakref
from collections.abc import Callable

from tinygrad import Context, UOp

from extra.runtime import parts, patches

calls = weakref.WeakSet[UOp]()  # such graphs, on their way to the scheduler
_kernels = weakref.WeakSet[UOp]()
_COMPILE = "engine.realize.lower_and_compile"


@parts.or_else(parts.nothing)
def remember(call: UOp, schedule: UOp) -> None:
    """`schedule` is what the scheduler returned for `call`. It is empty where a JIT has captured the kernels."""
    if call not in calls:
        return
    jits = parts.find("engine.realize.capturing")
    for linear in jits[0]._linears[-1:] if jits and not schedule.src else [schedule]:
        _kernels.update(step.src[0] for step in linear.src)


def _compile(stock: Callable[[UOp], UOp], linear: UOp) -> UOp:
    if not _kernels or "TC_OPT" in os.environ or not any(step.src[0] in _kernels for step in linear.src):
        return stock(linear)
    with Context(TC_OPT=2):
        return stock(linear)


def install() -> None:
    if parts.has(_COMPILE, "helpers.TC_OPT"):
        patches.put(_COMPILE, functools.partial(_compile, parts.find(_COMPILE)))

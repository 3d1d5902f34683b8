"""Two changes to tinygrad's code generator, for the kernels of a graph that has staged values.

Tensor cores take a sum over several axes, or one that does not fill whole tiles. By default they take no convolution.

Neighbouring threads take neighbouring results. By default they follow an axis along which some operand repeats. In a
norm or a depthwise convolution that is any axis but the channels, so each thread would load a cache line of its own.

A JIT compiles after the traced function has returned, and perhaps in other processes. So the kernels are remembered,
and are compiled under a setting that tinygrad hands to its workers and has in the key of its cache.
"""

import functools
import math
import os
import weakref
from typing import Any

from tinygrad import Context, UOp, helpers

from extra.runtime import parts, patches
from extra.runtime.nodes import Ops

ANY_PRODUCT = 2  # as the value of TC_OPT
WARP, BLOCK = 32, 128  # threads
_calls = weakref.WeakSet[UOp]()  # such graphs, on their way to the scheduler
_kernels = weakref.WeakSet[UOp]()

_SCHEDULE = "engine.realize.lower_and_compile"
_KERNEL = "engine.realize._compile_kernel"
_HEURISTIC = "codegen.opt.heuristic.hand_coded_optimizations"
_stock_schedule, _stock_kernel, _stock_heuristic = map(parts.find, (_SCHEDULE, _KERNEL, _HEURISTIC))
Opt, OptOps, AxisType = map(parts.find, ("codegen.opt.Opt", "codegen.opt.OptOps", "uop.ops.AxisType"))


@parts.or_else(parts.nothing)
def remember(call: UOp, schedule: UOp) -> None:
    """`schedule` is what the scheduler returned for `call`. It is empty where a JIT has captured the kernels."""
    if call not in _calls:
        return
    jits = parts.find("engine.realize.capturing")
    for linear in jits[0]._linears[-1:] if jits and not schedule.src else [schedule]:
        _kernels.update(step.src[0] for step in linear.src)


def _multiplies_matrices(kernel: Any) -> bool:
    """Whether it sums a product whose factors each have an axis of their own. Its threads then share their loads."""
    terms = (reduce.src[0].src[0] if reduce.src[0].op is Ops.CAST else reduce.src[0] for reduce in kernel.reduceops)
    factors = ([set(factor.ranges) for factor in term.src] for term in terms if term.op is Ops.MUL)
    return any(first - second and second - first for first, second in factors)


def _coalescing(kernel: Any) -> Any:
    """tinygrad's choice of what a thread does, with the threads of a block laid along the last axes."""
    usual = _stock_heuristic(kernel)
    kinds = {opt.op for opt in usual.applied_opts}
    is_plain = kinds <= {OptOps.UPCAST, OptOps.UNROLL, OptOps.LOCAL} and kernel.ren.has_local
    if helpers.TC_OPT.value != ANY_PRODUCT or not is_plain or _multiplies_matrices(kernel):
        return usual
    kernel = kernel.copy()
    for opt in usual.applied_opts:
        if opt.op is not OptOps.LOCAL:
            kernel.apply_opt(opt)
    axes = [axis for axis in kernel.axes_of(AxisType.GLOBAL) if isinstance(kernel.full_shape[axis], int)][-3:]
    threads = 1
    for axis in reversed(axes):
        most = BLOCK // threads if axis == axes[0] else min(WARP, BLOCK // threads)
        count = max(count for count in range(1, most + 1) if kernel.full_shape[axis] % count == 0)
        if count > 1:
            kernel.apply_opt(Opt(OptOps.LOCAL, axis, count))
            threads *= count
    usual_threads = math.prod(usual.full_shape[axis] for axis in usual.axes_of(AxisType.LOCAL))
    return kernel if threads >= min(WARP, usual_threads) else usual


@functools.cache
def _patch_heuristic() -> None:
    patches.put(_HEURISTIC, _coalescing)


def _compile_kernel(task: Any) -> Any:
    """A worker imports this function by its name, and so gets the patch too."""
    _patch_heuristic()
    return _stock_kernel(task)


def _compile_schedule(linear: UOp) -> Any:
    if not _kernels or "TC_OPT" in os.environ or not any(step.src[0] in _kernels for step in linear.src):
        return _stock_schedule(linear)
    with Context(TC_OPT=ANY_PRODUCT):
        return _stock_schedule(linear)


@functools.cache
def _install() -> None:
    if parts.has(_SCHEDULE, _KERNEL, _HEURISTIC, "helpers.TC_OPT", "codegen.opt.OptOps", "uop.ops.AxisType"):
        patches.put(_SCHEDULE, _compile_schedule)
        patches.put(_KERNEL, _compile_kernel)


def expect(call: UOp) -> None:
    """The kernels of this graph are to get both changes."""
    _install()
    _calls.add(call)

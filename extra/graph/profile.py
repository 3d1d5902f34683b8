"""With TINYFEED_PROFILE=1, says at exit where the CPU's time went, and which operations stayed on stock kernels."""

import atexit
import collections
import contextlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from tinygrad import Device, UOp

from extra.graph import fallbacks, formulas
from extra.graph.deferred import mark_of
from extra.runtime import parts, patches
from extra.runtime.nodes import GroupOp, Ops
from extra.system.progress import note

ENABLED = os.environ.get("TINYFEED_PROFILE", "0") not in ("", "0")
LINES = 12  # for our kernels, and for tinygrad's
OURS: set[str] = set()  # the names of our kernels
_seconds = collections.defaultdict[tuple[bool, UOp], float](float)  # by whether a JIT ran it, and by program
_calls = collections.Counter[tuple[bool, UOp]]()
_causes: dict[UOp, str] = {}  # the user's operation behind a buffer, and behind a stock program's source
_REALIZING = tuple(f"{name} at" for name in ("realize", "item", "numpy", "tolist", "data"))
_metadata = parts.find("uop.ops.all_metadata")


def record(program: UOp, seconds: float, in_jit: bool = True) -> None:
    _seconds[in_jit, program] += seconds
    _calls[in_jit, program] += 1


def _source(program: UOp) -> UOp:
    return program.src[2]


def _made_by(node: UOp) -> Any:
    """The user's call. What the lowering makes is put down to the call that realized it, which says nothing."""
    return next((call for call in _metadata.get(node, ()) if not call.name.startswith(_REALIZING)), None)


def carry_name(old: UOp, new: UOp) -> None:
    """tinygrad notes which call made each node, and a node that is rebuilt would lose that."""
    if _made_by(old) and not _made_by(new):
        _metadata[new] = _metadata[old]


def _weight(node: UOp) -> tuple[int, int]:
    """The longest sum costs the most. Failing that, the cause is an operation that the pointwise kernel lacks."""
    if node.op is Ops.REDUCE:
        return 3, node.src[0].max_numel()
    return (node.op in GroupOp.Elementwise) * (2 - (node.op.name in formulas.ARITHMETIC)), node.max_numel()


def name_buffers(buffers: dict[UOp, UOp]) -> None:
    """Takes the buffers that tinygrad has given to nodes."""
    for root, buffer in buffers.items():
        inner = root.toposort(lambda node, root=root: node is root or not (node in buffers or mark_of(node)), False)
        if named := [node for node in inner if _made_by(node) and node.device and node._shape is not None]:
            made_by = _made_by(max(named, key=_weight))
            _causes[buffer.base] = "the gradient of " * made_by.backward + made_by.name


@parts.or_else(parts.nothing)
def name_programs(linear: UOp) -> None:
    """A kernel whose result has no name works for the next one that reads it."""
    to_program = parts.find("codegen.to_program")
    capturing = parts.find("engine.realize.capturing")
    for call in reversed((capturing[0]._linears[-1] if capturing and not linear.src else linear).src):
        if call.src[0].op is Ops.SINK and str(call.device).startswith("CPU") and (cause := _causes.get(call.src[1])):
            _causes[_source(to_program(call.src[0], Device["CPU"].renderer))] = cause
            for buffer in call.src[2:]:
                _causes.setdefault(buffer, cause)


def _with_line(usual: Callable[..., Any]) -> Callable[..., Any]:
    libraries = (
        contextlib.__file__,
        str(Path(parts.find("helpers").__file__).parent),
        *(str(Path(__file__).parents[1] / folder) for folder in ("runtime", "graph", "kernels")),
    )

    def metadata(name: str) -> Any:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(libraries):
            frame = frame.f_back
        return usual(f"{name.strip('_')} at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}")

    return metadata


def _timing(usual: Callable[..., None]) -> Callable[..., None]:
    def track_stats(context: Any, call: UOp, started: Any, *others: Any) -> None:
        if call.src[0].op is Ops.PROGRAM and "CPU" in str(call.device):
            record(call.src[0], time.perf_counter() - float(started) / 1e6, context.jit)
        usual(context, call, started, *others)

    return track_stats


@parts.or_else(parts.nothing)
def install() -> None:
    patches.put("engine.realize.track_stats", _timing(parts.find("engine.realize").track_stats))
    patches.put("tensor.Metadata", _with_line(parts.find("tensor").Metadata))


def _report() -> None:
    in_jit = any(jitted for jitted, _ in _seconds)
    ours, stock, calls = (cast(Any, collections.Counter()) for _ in range(3))
    for (jitted, program), seconds in _seconds.items():
        if jitted == in_jit:
            name = program.arg.function_name
            table, name = (ours, name) if name in OURS else (stock, _causes.get(_source(program), name))
            table[name] += seconds
            calls[name] += _calls[jitted, program]
    total, lines = ours.total() + stock.total(), []
    if total:
        where = "that TinyJit ran on the CPU" if in_jit else "on the CPU"
        lines.append(f"Kernels {where} took {total:.2f} s, and stock kernels took {stock.total() / total:.1%} of that.")
    for title, table in (("The largest stock kernels are for:", stock), ("The largest of tinyfeed's are:", ours)):
        lines += [title] * bool(table)
        for name, seconds in table.most_common(LINES):
            lines.append(f"{seconds / total:7.1%} {1000 * seconds / calls[name]:9.3f} ms x {calls[name]:<7} {name}")
    lines += ["tinyfeed has a kernel for these operations, and could not use it:"] * bool(fallbacks.counts)
    lines += [f"  {name}, traced {count} times: {reason}" for (name, reason), count in fallbacks.counts.most_common()]
    for line in lines or ["No kernel ran on the CPU, so there is no profile."]:
        note(line)


if ENABLED:
    atexit.register(_report)

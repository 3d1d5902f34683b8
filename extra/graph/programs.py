"""Compiled code as a node of tinygrad's graph, which tinygrad schedules and TinyJit replays as one of its own."""

import functools
from typing import Any

from tinygrad import UOp

from extra.graph import profile
from extra.runtime import parts
from extra.runtime.nodes import CallInfo, Ops

KernelInfo, ProgramInfo = parts.find("uop.ops.KernelInfo"), parts.find("uop.ops.ProgramInfo")
TinyELF, Estimates = parts.find("device.TinyELF"), parts.find("renderer.Estimates")


@functools.cache
@parts.or_else(lambda: False)
def available() -> bool:
    """Whether this tinygrad can run our kernels. If not, it gives the one warning, and stock operations must run."""
    ProgramInfo(name="", local_size=(1, 1, 1), globals=(), outs=(), ins=(), target=None)
    TinyELF(b"", "", None, ())
    KernelInfo(name="", estimates=Estimates(ops=0, lds=0, mem=0))
    return parts.has(
        *(f"uop.ops.Ops.{name}" for name in ("PROGRAM", "LINEAR", "SOURCE", "BINARY", "CALL", "CUSTOM")),
        *("uop.ops.ProgramInfo.name", "uop.ops.shape_to_shape_arg", "device.Compiled.runtime"),
        "runtime.support.compiler_cpu.ClangCompiler",
    )


def program(info: Any, source: str, binary: bytes, estimates: Any = None) -> UOp:
    """`info` is a ProgramInfo. A replayed graph takes its edges from the buffers that it lists as `outs`."""
    profile.OURS.add(info.name)
    sink = UOp.sink(arg=KernelInfo(name=info.name, estimates=estimates))
    code = UOp(Ops.SOURCE, arg=source), UOp(Ops.BINARY, arg=binary)
    return UOp(Ops.PROGRAM, src=(sink, UOp(Ops.LINEAR, src=(sink,)), *code), arg=info)


def call(body: UOp, *buffers: UOp) -> UOp:
    return UOp(Ops.CALL, src=(body, *buffers), arg=CallInfo())

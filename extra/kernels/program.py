"""Turns a C file into a node of tinygrad's graph. With `extra/internals.py`, the only user of its private parts."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tinygrad import Device, Tensor, UOp
from tinygrad.device import TinyELF
from tinygrad.runtime.support.compiler_cpu import ClangCompiler
from tinygrad.uop.ops import KernelInfo, Ops, ProgramInfo

from extra import backend  # noqa: F401  (finds the compiler)

Gradient = Callable[..., Sequence[Tensor | None]]


@functools.cache
def source(name: str) -> str:
    """`name`.c with its headers written out, so that the compile cache sees a change to any of them."""
    seen = set()

    def expand(file: str) -> str:
        if file in seen:
            return ""
        seen.add(file)
        text = Path(__file__).with_name(file).read_text(encoding="utf-8")
        return re.sub(r'^#include "(.+)"$', lambda include: expand(include[1]), text, flags=re.MULTILINE)

    return expand(f"{name}.c")


@functools.cache
def _binary(name: str) -> bytes:
    return ClangCompiler(Device["CPU"].renderer.target.arch.split(",")).compile_cached(source(name))


def load_function(name: str) -> Callable[..., None]:
    """The entry point of `name`.c as a plain function of ctypes values. It releases the GIL while it runs."""
    program: Any = Device["CPU"].runtime(TinyELF(_binary(name), name, Device["CPU"].renderer.target, ()))
    return lambda *arguments: program.fxn(*arguments)  # the closure keeps the code mapped


def _program(name: str, written: int, *buffers: UOp) -> UOp:
    slots = tuple(range(len(buffers)))
    target = Device["CPU"].renderer.target
    info = ProgramInfo(
        name, local_size=(1, 1, 1), globals=slots, outs=slots[:written], ins=slots[written:], target=target
    )
    sink = UOp.sink(*buffers, arg=KernelInfo(name=name))
    code = UOp(Ops.SOURCE, arg=source(name)), UOp(Ops.BINARY, arg=_binary(name))
    return UOp(Ops.PROGRAM, src=(sink, UOp(Ops.LINEAR, src=tuple(sink.toposort())), *code), arg=info)


@functools.cache  # tinygrad's schedule cache goes by this function's identity
def _grad_fxn(
    gradient: Gradient, settings: tuple[Any, ...], results: int, written: int
) -> Callable[[UOp, UOp], tuple[Any, ...]]:
    def grad_fxn(dy: UOp, call: UOp) -> tuple[UOp | None, ...]:
        inputs = [Tensor(buffer) for buffer in call.src[1 + written : -1]]
        kept = [Tensor(buffer.after(call)) for buffer in call.src[2 : 1 + results]]
        found = gradient(settings, Tensor(dy), *inputs, *kept)
        return (*[None] * written, *(None if grad is None else grad.uop for grad in found), None)

    return grad_fxn


def call(
    name: str,
    results: Sequence[Tensor],
    scratch: Sequence[Tensor],
    read: Sequence[Tensor],
    gradient: Gradient | None,
    settings: tuple[Any, ...],
) -> list[Tensor]:
    """The `results` after `name`.c has run on them, on `scratch` and on `read`, whose last holds the settings."""
    written = [*results, *scratch]
    fxn = functools.partial(_program, name, len(written))
    grad_fxn = _grad_fxn(gradient, settings, len(results), len(written)) if gradient else None
    return Tensor.custom_kernel(*written, *read, fxn=fxn, grad_fxn=grad_fxn)[: len(results)]


def is_detached(tensor: Tensor) -> bool:
    """Whether it is a view of a `detach()`, so that no gradient of it can be wanted."""
    node = tensor.uop
    while node.op in (Ops.PERMUTE, Ops.RESHAPE):
        node = node.src[0]
    return node.op is Ops.DETACH

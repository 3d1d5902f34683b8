"""Turns C source into a node of tinygrad's graph."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from tinygrad import Device, Tensor, UOp, getenv
from tinygrad.device import TinyELF
from tinygrad.engine.jit import GraphRunner
from tinygrad.renderer.cstyle import ClangRenderer
from tinygrad.runtime.support.compiler_cpu import ClangCompiler
from tinygrad.uop.ops import KernelInfo, Ops, ProgramInfo

from extra.runtime import backend  # noqa: F401  (finds the compiler)

Gradient = Callable[..., Sequence[Tensor | None]]
SPREAD_PLACES = 16  # PLACES of spread.c


@functools.cache
def _binary(source: str) -> bytes:
    return ClangCompiler(Device["CPU"].renderer.target.arch.split(",")).compile_cached(source)


def load_function(name: str, source: str) -> Callable[..., None]:
    """The entry point of `source` as a plain function of ctypes values. It releases the GIL while it runs."""
    program: Any = Device["CPU"].runtime(TinyELF(_binary(source), name, Device["CPU"].renderer.target, ()))
    return lambda *arguments: program.fxn(*arguments)  # the closure keeps the code mapped


class _Replay(GraphRunner):
    """Runs a JIT's CPU kernels from a list made once. tinygrad would look up their buffers anew, 80 us for each."""

    pool = ctypes.c_void_p()
    spread: Callable[..., None]

    def __init__(self, linear: UOp, input_uops: tuple[UOp, ...] = ()) -> None:
        super().__init__(linear, input_uops)
        self._launches, self._inputs = [], dict[int, ctypes.c_uint64]()
        for (_, program, buffers, _), runtime, inputs in zip(self.calls, self.runtimes, self.uop_replace, strict=True):
            addresses = [ctypes.c_uint64(buffer._buf.va_addr) for buffer in buffers]
            for position, slot in inputs:
                addresses[position] = self._inputs.setdefault(slot, addresses[position])
            arguments = [addresses[position] for position in program.arg.globals]
            self._launches.append(self._launch(cast(Any, runtime).fxn, arguments, program.arg))

    def _launch(self, kernel: Any, arguments: list[ctypes.c_uint64], info: ProgramInfo) -> tuple[Any, Sequence[Any]]:
        """A function and its arguments. A kernel that comes in parts goes to the pool."""
        if not info.vars:
            return kernel, arguments
        places = (ctypes.POINTER(ctypes.c_uint64) * len(arguments))(*map(ctypes.pointer, arguments))
        counts = ctypes.c_long(int(info.global_size[0])), ctypes.c_long(len(arguments))
        return _Replay.spread, (self.pool, kernel, *counts, places)

    def __call__(self, input_uops: tuple[UOp, ...], var_vals: dict[str, int], wait: bool = False) -> float | None:
        started = time.perf_counter()
        for slot, address in self._inputs.items():
            address.value = cast(Any, input_uops[slot].buffer).ensure_allocated()._buf.va_addr
        for function, arguments in self._launches:
            function(*arguments)
        return time.perf_counter() - started if wait else None

    @staticmethod
    def supports_uop(batch_devs: list[Any], new_call: UOp) -> bool:
        """Kernels with variables, too many buffers or a part of an input as an argument are left to tinygrad."""
        program, arguments = new_call.src[0], new_call.src[1:]
        return (
            GraphRunner.supports_uop(batch_devs, new_call)
            and all(variable.expr == "core_id" and len(arguments) < SPREAD_PLACES for variable in program.arg.vars)
            and all(isinstance(a.device, str) and not a.is_bound_var for a in arguments)
            and all(a.op is Ops.PARAM or not a.op_in_backward_slice_with_self(Ops.PARAM) for a in arguments)
        )


def replay_quickly(pool: int, spread: Callable[..., None]) -> None:
    device, _Replay.pool, _Replay.spread = Device["CPU"], ctypes.c_void_p(pool), spread
    if device.graph is None and isinstance(device.renderer, ClangRenderer) and not getenv("HCQ2"):
        device.graph = _Replay


def _program(name: str, source: str, written: int, *buffers: UOp) -> UOp:
    slots = tuple(range(len(buffers)))
    target = Device["CPU"].renderer.target
    info = ProgramInfo(
        name, local_size=(1, 1, 1), globals=slots, outs=slots[:written], ins=slots[written:], target=target
    )
    sink = UOp.sink(*buffers, arg=KernelInfo(name=name))
    code = UOp(Ops.SOURCE, arg=source), UOp(Ops.BINARY, arg=_binary(source))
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
    source: str,
    results: Sequence[Tensor],
    scratch: Sequence[Tensor],
    read: Sequence[Tensor],
    gradient: Gradient | None,
    settings: tuple[Any, ...],
) -> list[Tensor]:
    """The `results` after `source` has run on them, on `scratch` and on `read`, whose last holds the settings."""
    written = [*results, *scratch]
    fxn = functools.partial(_program, name, source, len(written))
    grad_fxn = _grad_fxn(gradient, settings, len(results), len(written)) if gradient else None
    return Tensor.custom_kernel(*written, *read, fxn=fxn, grad_fxn=grad_fxn)[: len(results)]


def is_detached(tensor: Tensor) -> bool:
    """Whether it is a view of a `detach()`, so that no gradient of it can be wanted."""
    node = tensor.uop
    while node.op in (Ops.PERMUTE, Ops.RESHAPE):
        node = node.src[0]
    return node.op is Ops.DETACH

"""Turns C source into a node of tinygrad's graph."""

import ctypes
import functools
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from tinygrad import Device, UOp, dtypes, getenv

from extra.graph import profile, programs
from extra.graph.programs import ProgramInfo, TinyELF
from extra.runtime import backend, internals, parts, patches  # noqa: F401  (`backend` finds the compiler)
from extra.runtime.nodes import Ops, has_only_whole_inputs
from extra.system.limits import usable_cores

Buffer, GraphRunner = parts.find("device.Buffer"), parts.find("engine.jit.GraphRunner")
ClangCompiler = parts.find("runtime.support.compiler_cpu.ClangCompiler")
SPREAD_PLACES = 16  # PLACES of spread.c


def target() -> str:
    """The architecture and the CPU that kernels are compiled for."""
    return Device["CPU"].renderer.target.arch


@functools.cache
def _compilers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(usable_cores(), "tinyfeed-compiler")


@functools.cache
def start_compiling(source: str) -> Future[bytes]:
    """So that several kernels compile at one time, while the model is still being traced."""
    return _compilers().submit(ClangCompiler(target().split(",")).compile_cached, source)


def _forget_threads() -> None:
    _compilers.cache_clear()
    start_compiling.cache_clear()


os.register_at_fork(after_in_child=_forget_threads)


def _binary(source: str) -> bytes:
    try:
        return start_compiling(source).result()
    except Exception:
        start_compiling.cache_clear()  # or the failure would be kept
        raise


def load_function(name: str, source: str) -> Callable[..., None]:
    """The entry point of `source` as a plain function of ctypes values. It releases the GIL while it runs."""
    program: Any = Device["CPU"].runtime(TinyELF(_binary(source), name, Device["CPU"].renderer.target, ()))
    return lambda *arguments: program.fxn(*arguments)  # the closure keeps the code mapped


class _Replay(GraphRunner or object):  # type: ignore[misc]
    """Runs a JIT's CPU kernels from a list made once. tinygrad would look up their buffers anew, 80 us for each."""

    pool = ctypes.c_void_p()
    spread: Callable[..., None]
    start_pool: Callable[[], None]

    def __init__(self, linear: UOp, input_uops: tuple[UOp, ...] = ()) -> None:
        super().__init__(linear, input_uops)
        self._launches, self._inputs = [], dict[int, ctypes.c_uint64]()
        for (_, program, buffers, _), runtime, inputs in zip(self.calls, self.runtimes, self.uop_replace, strict=True):
            addresses = [ctypes.c_uint64(buffer._buf.va_addr) for buffer in buffers]
            for position, slot in inputs:
                addresses[position] = self._inputs.setdefault(slot, addresses[position])
            arguments = [addresses[position] for position in program.arg.globals]
            self._launches.append(self._launch(cast(Any, runtime).fxn, arguments, program.arg))

    def _launch(self, kernel: Any, arguments: list[ctypes.c_uint64], info: Any) -> tuple[Any, Sequence[Any]]:
        """A function and its arguments. A kernel that comes in parts goes to the pool."""
        if not info.vars:
            return kernel, arguments
        places = (ctypes.POINTER(ctypes.c_uint64) * len(arguments))(*map(ctypes.pointer, arguments))
        counts = ctypes.c_long(int(info.global_size[0])), ctypes.c_long(len(arguments))
        return _Replay.spread, (self.pool, kernel, *counts, places)

    def __call__(self, input_uops: tuple[UOp, ...], var_vals: dict[str, int], wait: bool = False) -> float | None:
        started = time.perf_counter()
        _Replay.start_pool()
        for slot, address in self._inputs.items():
            address.value = cast(Any, input_uops[slot].buffer).ensure_allocated()._buf.va_addr
        for (_, program, _, _), (function, arguments) in zip(self.calls, self._launches, strict=True):
            before = time.perf_counter() if profile.ENABLED else 0
            function(*arguments)
            if before:
                profile.record(program, time.perf_counter() - before)
        return time.perf_counter() - started if wait else None

    @staticmethod
    def supports_uop(batch_devs: list[Any], new_call: UOp) -> bool:
        """Kernels with variables, too many buffers or a part of an input as an argument are left to tinygrad."""
        program, arguments = new_call.src[0], new_call.src[1:]
        return (
            GraphRunner.supports_uop(batch_devs, new_call)
            and all(variable.expr == "core_id" and len(arguments) < SPREAD_PLACES for variable in program.arg.vars)
            and all(isinstance(a.device, str) and not a.is_bound_var for a in arguments)
            and has_only_whole_inputs(new_call)
        )


@parts.or_else(parts.nothing)
def replay_quickly(pool: int, spread: Callable[..., None], start_pool: Callable[[], None]) -> None:
    """Has the CPU's JITs replayed by `_Replay`. Without it they are right too, and pay more for each kernel."""
    device = Device["CPU"]
    probe = Buffer("CPU", 1, dtypes.uint8).ensure_allocated()
    _ = probe._buf.va_addr, GraphRunner.supports_uop, ProgramInfo.vars, ProgramInfo.global_size, Ops.PARAM
    _Replay.pool, _Replay.spread, _Replay.start_pool = ctypes.c_void_p(pool), spread, start_pool
    if device.graph is None and type(device.renderer).__name__ == "ClangRenderer" and not getenv("HCQ2"):
        patches.put("runtime.ops_cpu.CPUDevice.graph", _Replay, device)


@functools.cache
def _program(name: str, source: str, buffers: int, written: int, in_place: bool) -> UOp:
    """One node serves every shape, so that tinygrad hashes and loads its code once."""
    slots, target = tuple(range(buffers)), Device["CPU"].renderer.target
    outs, ins = slots[1 : 1 + written], slots if in_place else (0, *slots[1 + written :])
    info = ProgramInfo(name=name, local_size=(1, 1, 1), globals=slots, outs=outs, ins=ins, target=target)
    return programs.program(info, source, _binary(source))


def _made_anew(remake: Callable[[], NDArray[np.int64]], device: str) -> Any:
    """The buffer of a pickled JIT's settings, with the addresses of the process that loads it."""
    buffer = Buffer(device, len(fields := remake()), dtypes.int64, uop_refcount=1).allocate()
    buffer.as_memoryview(force_zero_copy=True)[:] = fields.tobytes()
    return buffer


def settings_buffer(make: Callable[[], NDArray[np.int64]], device: str) -> UOp:
    """A buffer of what `make` gives. It holds addresses, so a pickle keeps the function in place of the numbers."""
    node = internals.buffer_over(make(), device, dtypes.int64)
    cast(Any, node.buffer).__reduce_ex__ = lambda _: (_made_anew, (make, device))
    return node


def call(
    name: str, source: str, settings: UOp, written: Sequence[UOp], read: Sequence[UOp], in_place: bool
) -> list[UOp]:
    """The `written` buffers after `source` has run on the `settings`, on them and on those that are `read`.

    `in_place` says that it reads what they held, so a JIT must not free them as mere results.
    """
    program = _program(name, source, 1 + len(written) + len(read), len(written), in_place)
    launch = programs.call(program, settings, *written, *read)
    return [buffer.after(launch) for buffer in written]

"""The calling convention of our kernels: a struct of the pool and the settings, the results, scratch, and the inputs.

Shapes are settings, read when the kernel runs, so each C file is compiled once and serves every shape.
"""

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad import Tensor, UOp, dtypes

from extra.graph import launch as launches
from extra.graph.backends import Binding, Kernel
from extra.graph.memory import Work, allocate
from extra.graph.views import Shape, Strided
from extra.kernels.cpu import program
from extra.kernels.cpu.pointwise import instructions
from extra.kernels.cpu.sources import source
from extra.kernels.cpu.threading.threads import pool
from extra.runtime.nodes import reshaped

TILE_ROWS = 6  # ROWS of tile.h
WIDEST_PANEL = 64  # floats: COLUMNS of tile.h on AVX-512. Scratch that is sized by it is enough for every build.


def _fields(settings: tuple[Any, ...]) -> Iterator[bytes]:
    for value in settings:
        if isinstance(value, tuple):
            yield from _fields(value)
        else:
            yield struct.pack("d" if isinstance(value, float) else "q", value)


def _with_pool(packed: bytes) -> NDArray[np.int64]:
    return np.frombuffer(bytearray(struct.pack("q", pool().address) + packed), np.int64)


@functools.lru_cache(4096)
def _settings_buffer(packed: bytes, device: str, _pool: object) -> UOp:
    return program.settings_buffer(functools.partial(_with_pool, packed), device)


def _source(name: str, settings: tuple[Any, ...]) -> str:
    return source(name, getattr(settings, "bfloat16", False), getattr(settings, "definitions", ""))


def _call(
    name: str, settings: tuple[Any, ...], written: Sequence[UOp], read: Sequence[UOp], in_place: bool = False
) -> list[UOp]:
    buffer = _settings_buffer(b"".join(_fields(settings)), str(written[0].device), pool())
    return program.call(name, _source(name, settings), buffer, written, read, in_place)


def start_compiling(name: str, settings: Any, bfloat16: bool) -> None:
    """So that the kernels compile while the model is still being traced. Nearly every graph has some arithmetic."""
    for needed in ("pointwise", name):
        program.start_compiling(source(needed, bfloat16, getattr(settings, "definitions", "")))


def pointwise(work: Sequence[Work], memories: list[UOp], written: list[UOp]) -> list[UOp]:
    loaded = {step.memory for each in work for step in each.steps if isinstance(step, Strided)}
    in_place = not loaded.isdisjoint(written)
    return _call("pointwise", instructions.settings(work, memories), written, memories[len(written) :], in_place)


def run(
    name: str,
    results: Sequence[Shape],
    inputs: Sequence[UOp],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    dtype: Any = dtypes.float32,
) -> list[UOp]:
    """The results that `name`.c computes from this memory, with `scratch` floats to spare.

    `settings` are the C struct's fields after the pool: ints as long, floats as double, tuples as nested structs. One
    named `bfloat16` chooses that build, and an attribute `definitions` is C that goes before the file.
    """
    device = str(inputs[0].device)
    buffers = [allocate(math.prod(shape), device, dtype) for shape in results]
    written = _call(name, settings, [*buffers, allocate(scratch, device)] if scratch else buffers, inputs)
    return [reshaped(buffer, shape) for buffer, shape in zip(written, results, strict=False)]


def dense_inputs(b: Binding) -> list[UOp]:
    return [b.memory.dense(node, b.device) for node in b.inputs]


@dataclass(frozen=True)
class AsLaunched:
    """Binds the C file that has a launch's name, its settings, its results and its inputs."""

    scratch: int = 0
    dtype: Any = dtypes.float32

    def __call__(self, b: Binding) -> list[UOp]:
        return run(b.name, b.shapes, dense_inputs(b), b.settings, scratch=self.scratch, dtype=self.dtype)


def launch(
    name: str,
    results: Sequence[Shape],
    inputs: Sequence[Tensor],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    dtype: Any = dtypes.float32,
    gradient: launches.Gradient | None = None,
    stock: launches.Stock | None = None,
) -> list[Tensor]:
    """A launch of `name`.c, for an operation that no other backend has a kernel for. See `run` and graph/launch.py."""
    kernel = Kernel(AsLaunched(scratch, dtype))
    return launches.launch(name, results, inputs, settings, dtype=dtype, gradient=gradient, stock=stock, kernel=kernel)

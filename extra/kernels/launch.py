"""The calling convention of our kernels: results, scratch, inputs, and last a struct of the pool and the settings.

Shapes are settings, read when the kernel runs, so each C file is compiled once and serves every shape.
"""

import ctypes
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from tinygrad import Tensor, dtypes

from extra.kernels.sources import source
from extra.kernels.threading.threads import pool
from extra.runtime import program

TILE_ROWS = 6  # ROWS of tile.h
WIDEST_PANEL = 64  # floats: COLUMNS of tile.h on AVX-512. Scratch that is sized by it is enough for every build.


def supported(*tensors: Tensor | None) -> bool:
    """Whether our kernels take these: float32, of a fixed shape that is not empty, and together on one CPU device."""
    given = [tensor for tensor in tensors if tensor is not None]
    device = given[0].device
    return (
        isinstance(device, str)
        and device.split(":")[0] == "CPU"
        and all(t.device == device and t.dtype == dtypes.float32 for t in given)
        and all(isinstance(size, int) and size > 0 for t in given for size in t.shape)
        and program.available()
    )


def sizes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, tensor.shape))


def round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def channels_last(x: Tensor) -> Tensor:
    """Costs no copy when `x` came from `channels_first`: the scheduler cancels the two."""
    return x.permute(0, *range(2, x.ndim), 1)


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def _fields(settings: tuple[Any, ...]) -> Iterator[bytes]:
    for value in settings:
        if isinstance(value, tuple):
            yield from _fields(value)
        else:
            yield struct.pack("d" if isinstance(value, float) else "q", value)


@functools.cache  # which also keeps the memory alive for every JIT that has captured it
def _arguments(packed: bytes, device: str) -> tuple[Tensor, object]:
    memory = (ctypes.c_int64 * (len(packed) // 8)).from_buffer_copy(packed)
    return Tensor.from_blob(ctypes.addressof(memory), (len(memory),), dtype=dtypes.int64, device=device), memory


def launch(
    name: str,
    results: Sequence[tuple[int, ...]],
    inputs: Sequence[Tensor],
    settings: tuple[Any, ...],
    *,
    scratch: int = 0,
    gradient: program.Gradient | None = None,
) -> list[Tensor]:
    """Lazy Tensors, of the shapes in `results`, that `name`.c computes from `inputs` with `scratch` floats to spare.

    `settings` are the C struct's fields after the pool: ints as long, floats as double, tuples as nested structs.
    `gradient(settings, dy, *inputs, *other_results)` gives each input's gradient, or None, from the first result's.
    """
    device = inputs[0].device
    outputs = [Tensor.empty(*shape, dtype=dtypes.float32, device=device) for shape in results]
    spare = [Tensor.empty(scratch, dtype=dtypes.float32, device=device)] if scratch else []
    arguments, _ = _arguments(b"".join(_fields((pool().address, *settings))), device)
    return program.call(name, source(name), outputs, spare, [*inputs, arguments], gradient, settings)

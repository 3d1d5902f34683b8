"""Puts jobs into the graph, and gives the operands that they read. They are compiled when the graph is complete."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tinygrad import UOp, dtypes

from extra.graph import programs
from extra.graph.backends import Binding
from extra.graph.formulas import Step
from extra.graph.memory import Work, allocate, shape_of
from extra.graph.reroute import Declined
from extra.graph.views import Shape, Strided
from extra.kernels import kinds
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import round_up
from extra.kernels.triton import tiles
from extra.kernels.triton.jobs import Job, Part, Slot
from extra.runtime import cuda
from extra.runtime.nodes import Ops, reshaped, unshaped

MOST_ELEMENTS = 2**31 - 2**20  # of an array, whose last tile must still have offsets that fit 32 bits


def gpu_of(device: str) -> tiles.Gpu:
    return tiles.gpu(cuda.architecture(device) or 0)


def check_size(*shapes: Shape) -> None:
    if max(map(math.prod, shapes)) > MOST_ELEMENTS:
        raise Declined("an array would be too large")


def vector(dtype: Any) -> int:
    """How many values one load takes."""
    return int(tiles.VECTOR_BYTES // dtype.itemsize)


def whole_loads(size: int, dtype: Any) -> int:
    """The size of a padded axis."""
    return round_up(size, vector(dtype))


def of_activation(kind: int) -> int:
    """About how many operations it takes, or its gradient."""
    return {kinds.NONE: 0, kinds.RELU: 2, kinds.RELU6: 3}.get(kind, 8)


def _is_aligned(memory: UOp) -> bool:
    """tinygrad makes no copy of a contiguous slice, and a user's buffer may lie anywhere."""
    while memory.op in (Ops.AFTER, Ops.RESHAPE):
        memory = memory.src[0]
    if memory.op is Ops.CONTIGUOUS:
        return memory.src[0].base.op not in (Ops.BUFFER, Ops.BITCAST)
    buffer: Any = memory.realized if memory.op is Ops.BUFFER else None
    if buffer is None:
        return True
    return not (buffer.offset + (getattr(buffer.base.options, "external_ptr", 0) or 0)) % tiles.VECTOR_BYTES


def slots(written: Sequence[UOp], read: Sequence[UOp], in_place: bool = False) -> tuple[Slot, ...]:
    def slot(memory: UOp, is_written: bool) -> Slot:
        return Slot(memory.dtype, int(memory.numel()), _is_aligned(memory), in_place or not is_written, is_written)

    return *(slot(memory, True) for memory in written), *(slot(memory, False) for memory in read)


def call(job: Job, written: Sequence[UOp], read: Sequence[UOp]) -> list[UOp]:
    """The `written` buffers after the job."""
    launched = programs.call(UOp(Ops.PROGRAM, arg=job), *written, *read)
    return [buffer.after(launched) for buffer in written]


def job_of(call: UOp) -> Job | None:
    return call.src[0].arg if isinstance(call.src[0].arg, Job) else None


def run(
    kernel: str,
    sizes: Any,
    count: int,
    results: Mapping[str, tuple[Shape, Any] | None],
    inputs: Mapping[str, UOp | None],
    *,
    name: str = "",
    tile: tiles.Tile | None = None,
    operations: int = 0,
    unread: int = 0,
    may_join: bool = False,
) -> list[Any]:
    """The `results`, each given by its shape and type, that `count` programs of a kernel compute from the `inputs`.

    Both are by the names of the kernel's pointers, and may be None. `unread` bytes of the inputs are never loaded.
    """
    read = {pointer: memory for pointer, memory in inputs.items() if memory is not None}
    device = str(next(iter(read.values())).device)
    asked = {pointer: result for pointer, result in results.items() if result}
    written = [allocate(math.prod(shape), device, dtype) for shape, dtype in asked.values()]
    numbers = {pointer: number for number, pointer in enumerate([*asked, *read])}
    part = Part(kernel, sizes, tuple((pointer, numbers.get(pointer)) for pointer in (*results, *inputs)), count)
    buffers = slots(written, list(read.values()))
    warps, stages = (tile.warps, tile.stages) if tile else (4, 1)
    moved = sum(slot.bytes for slot in buffers) - unread
    job = Job(name or kernel.partition(".")[2], (part,), buffers, warps, stages, operations, moved, may_join)
    after = dict(zip(asked, call(job, written, list(read.values())), strict=True))
    return [reshaped(after[pointer], result[0]) if result else None for pointer, result in results.items()]


def dense(b: Binding, node: UOp, dtype: Any = None) -> UOp:
    """Memory that begins with its values in the plain order: in this type, or else in any type of float."""
    array = b.memory.loaded(node)
    allowed = [dtype] if dtype else FLOATS.values()
    if array and array.is_dense and not array.offset and array.memory.dtype in allowed:
        return array.memory
    return b.memory.store(unshaped(node), b.device, dtype=dtype or b.memory.rounded_type(node) or dtypes.float32).memory


def strided(b: Binding, node: UOp) -> Strided:
    """Its values in memory, in any type and order. It is copied only if it must be."""
    return b.memory.loaded(node) or b.memory.natural_copy(node, b.device)


def unread(*arrays: Strided) -> int:
    """The bytes of their memory that lie outside them."""
    return sum((int(array.memory.numel()) - array.distinct) * array.memory.dtype.itemsize for array in arrays)


def padded(node: UOp, dtype: Any) -> UOp:
    """With zeros after its last axis, up to a whole number of loads."""
    size = shape_of(node)[-1]
    extra = whole_loads(size, dtype) - size
    return node.pad((*[(0, 0)] * (node.ndim - 1), (0, extra))) if extra else node


def added(b: Binding, parts: Strided, factors: Strided | None = None, axes: int = 1) -> UOp:
    """The sum over the first `axes`, in the plain order. Each part may be multiplied by its factor first."""
    shape = parts.shape[axes:]
    result = Strided.dense(allocate(math.prod(shape), b.device), shape)
    steps: list[Step] = [parts] if factors is None else [parts, factors, ("MUL", 0, 1)]
    [written] = b.memory.run([Work(steps, [(len(steps) - 1, result.expand(parts.shape))])])
    return reshaped(written, shape)


def halves(sums: UOp) -> list[Strided]:
    """Of parts x 2 x channels, as a norm's gradient leaves them: the weight's parts, and the bias's."""
    parts, _, channels = shape_of(sums)
    return [Strided(unshaped(sums), at, (parts, channels), (2 * channels, 1)) for at in (0, channels)]

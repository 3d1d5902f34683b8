"""What one launch does, and the Triton source that is written for it.

Sizes are constants, so each launch has source of its own: an entry that calls kernels of `device/` by its program's
number. A launch may have several parts that do not depend on each other, such as the updates of many weights.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tinygrad import dtypes

from extra.kernels.triton.formula import Formula

TYPES = {
    dtypes.float32: "fp32",
    dtypes.half: "fp16",
    dtypes.bfloat16: "bf16",
    dtypes.bool: "u8",
    dtypes.uint8: "u8",
    dtypes.int8: "i8",
    dtypes.int32: "i32",
    dtypes.uint32: "u32",
    dtypes.int64: "i64",
}
_HEAD = """import triton
import triton.language as tl

from extra.kernels.triton.device import attention, convolution, depthwise, images, layer_norm
from extra.kernels.triton.device import loss, matmul, norm, pooling, take
from extra.kernels.triton.device.common import activated, back_through, load, sizes, store
"""


class Slot(NamedTuple):
    """One of a launch's buffers."""

    dtype: Any
    size: int
    is_aligned: bool  # to 16 bytes, without which Triton loads one value at a time
    is_read: bool
    is_written: bool

    @property
    def bytes(self) -> int:
        return int(self.size * self.dtype.itemsize)


class Part(NamedTuple):
    """So many `programs` of a `kernel`, which is "file.function" in `device/`, or "pointwise" for a `Formula`."""

    kernel: str
    sizes: Any
    pointers: tuple[tuple[str, int | None], ...]  # each parameter's name, and the number of its slot
    programs: int


class Job(NamedTuple):
    name: str
    parts: tuple[Part, ...]
    slots: tuple[Slot, ...]
    warps: int
    stages: int  # the most copies that its loop may have under way
    operations: int  # of arithmetic
    bytes: int  # that it reads and writes, each counted once
    may_join: bool  # with others of its name, since it is too small to fill a GPU alone

    @property
    def programs(self) -> int:
        return sum(part.programs for part in self.parts)


def joined(jobs: Sequence[Job]) -> Job:
    """One job for several of the same name and warps. Its buffers are theirs, one after the other."""
    parts: list[Part] = []
    slots: list[Slot] = []
    for job in jobs:
        for part in job.parts:
            pointers = tuple((name, None if slot is None else slot + len(slots)) for name, slot in part.pointers)
            parts.append(part._replace(pointers=pointers))
        slots += job.slots
    return jobs[0]._replace(
        parts=tuple(parts),
        slots=tuple(slots),
        stages=max(job.stages for job in jobs),
        operations=sum(job.operations for job in jobs),
        bytes=sum(job.bytes for job in jobs),
    )


def _constant(value: Any) -> str:
    if not hasattr(value, "_asdict"):
        return repr(value)
    return f"sizes({', '.join(f'{name}={_constant(field)}' for name, field in value._asdict().items())})"


def _twins(job: Job) -> Iterator[list[Part]]:
    """Parts that differ only in their buffers share their code."""
    groups = collections.defaultdict[Any, list[Part]](list)
    for part in job.parts:
        slots = [None if slot is None else job.slots[slot] for _, slot in part.pointers]
        kinds = tuple(slot and (slot.dtype, slot.is_aligned) for slot in slots)
        groups[part.kernel, part.sizes, kinds].append(part)
    yield from groups.values()


def _pointer(slots: Sequence[int | None], turn: str) -> str:
    """The one of these that the twin with the number `turn` takes."""
    if slots[0] is None:
        return "None"
    chosen = f"p{slots[0]}"
    for number, slot in enumerate(slots[1:], 1):
        chosen = f"tl.where({turn} == {number}, p{slot}, {chosen})"
    return chosen


def source(job: Job) -> str:
    """A module whose function with the job's name takes a pointer for each slot."""
    definitions, body, first = [], [], 0
    for number, twins in enumerate(_twins(job)):
        part, end = twins[0], first + twins[0].programs * len(twins)
        turn = f"(program - {first}) // {part.programs}"
        arguments = [f"(program - {first}) % {part.programs}" if len(job.parts) > 1 else "program"]
        for at, (name, _) in enumerate(part.pointers):
            arguments.append(f"{name}={_pointer([twin.pointers[at][1] for twin in twins], turn)}")
        if isinstance(part.sizes, Formula):
            definitions.append(part.sizes.source(f"formula{number}"))
            call = f"formula{number}({', '.join(arguments)})"
        else:
            definitions.append(f"SIZES{number} = {_constant(part.sizes)}\n")
            call = f"{part.kernel}({', '.join(arguments)}, s=SIZES{number})"
        is_alone = end - first == job.programs
        body.append(call if is_alone else f"if (program >= {first}) & (program < {end}):\n        {call}")
        first = end
    parameters = ", ".join(f"p{slot}" for slot in range(len(job.slots)))
    lines = "".join(f"    {line}\n" for line in ("program = tl.program_id(0)", *body))
    return "\n".join([_HEAD, *definitions, f"@triton.jit\ndef {entry(job)}({parameters}):\n{lines}"])


def entry(job: Job) -> str:
    """The name of its function, which also stands in a profile."""
    return f"triton_{job.name}"

"""Writes formulas as the settings of pointwise.c: the order of the loops, the blocks, and the instructions."""

import collections
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tinygrad import UOp, dtypes

from extra.graph import views
from extra.graph.memory import Work
from extra.graph.views import Shape, Strided

MOST_AXES, MOST_BUFFERS, MOST_STEPS = 8, 12, 48  # of one launch, as in pointwise.c
BLOCK = 512  # elements, at the least. A formula with few registers takes larger ones, which stream better
NARROWEST = 4  # columns of a block; where the innermost axis is shorter, another is walked with a stride
TRANSPOSED_COLUMNS = 32  # of a block in which an array is read down the columns
TASK_WORK = 1 << 16  # elements times instructions that are worth a task
OPERATIONS = "LOAD CONSTANT STORE SUM ADD MUL MULTIPLY_ADD DIVIDE MAX CMPLT CMPNE WHERE RECIPROCAL SQRT ACTIVATE SLOPE"
_NUMBERS = {name: number for number, name in enumerate(OPERATIONS.split())}
_FLOAT = 0
_TYPES = {dtypes.float32: _FLOAT, dtypes.bool: 1, dtypes.uint8: 1, dtypes.int32: 2, dtypes.uint32: 3}


class _Array(NamedTuple):
    buffer: int
    type: int
    offset: int
    strides: Shape


def _block(loops: list[tuple[int, Shape]], most: int) -> tuple[int, int]:
    """The rows and the columns of a block of at `most` so many elements. Their loops are moved to the end."""

    def move_longest(place: int, fits: int) -> None:
        longest = max(reversed(range(len(loops) + place + 1)), key=lambda axis: min(fits, loops[axis][0]))
        loops.insert(len(loops) + place, loops.pop(longest))

    if loops[-1][0] < NARROWEST:
        move_longest(-1, TRANSPOSED_COLUMNS)
    size, strides = loops[-1]
    for number in (number for number, stride in enumerate(strides) if abs(stride) > 2):
        for axis in (axis for axis, loop in enumerate(loops[:-1]) if loop[1][number] == 1):
            loops.insert(len(loops) - 2, loops.pop(axis))
            columns = min(size, max(TRANSPOSED_COLUMNS, BLOCK // loops[-2][0] // 16 * 16))
            return BLOCK // columns, columns
    if size * loops[-2][0] < BLOCK // 2:
        move_longest(-2, BLOCK // size)
    return most // min(size, most), min(size, most)


def _shortened(steps: list[Any], outputs: Sequence[int]) -> list[Any]:
    """A product that only a sum reads joins it, and so does a reciprocal that only a product reads."""
    uses = collections.Counter([*outputs, *(source for step in steps if type(step) is tuple for source in step[1:])])
    for outer, inner, both in (("MUL", "RECIPROCAL", "DIVIDE"), ("ADD", "MUL", "MULTIPLY_ADD")):
        for number, step in enumerate(steps):
            for one, other in (step[1:], step[:0:-1]) if type(step) is tuple and step[0] == outer else ():
                if uses[one] == 1 and type(steps[one]) is tuple and steps[one][0] == inner:
                    taken, steps[one] = steps[one][1:], None
                    steps[number] = (both, other, *taken) if both == "DIVIDE" else (both, *taken, other)
                    break
    return steps


def _instructions(steps: list[Any], outputs: Sequence[int], arrays: list[_Array], last: str) -> list[tuple[Any, ...]]:
    """A register is used again after its last reader, but never by that reader."""
    steps = _shortened(steps, outputs)
    ends = {source: number for number, step in enumerate(steps) if type(step) is tuple for source in step[1:]}
    constants = [number for number, step in enumerate(steps) if isinstance(step, float)]
    registers, kept = dict(zip(constants, range(len(steps)), strict=False)), {*constants, *outputs}
    code: list[tuple[Any, ...]] = [
        (_NUMBERS["CONSTANT"], registers[number], steps[number], 0, 0) for number in constants
    ]
    free = list(range(len(steps) - 1, len(constants) - 1, -1))
    for number, step in enumerate(steps):
        if isinstance(step, _Array):
            registers[number] = free.pop()
            code.append((_NUMBERS["LOAD"], registers[number], 0, arrays.index(step), 0))
        elif type(step) is tuple:
            registers[number] = free.pop()
            a, b, c = (registers[source] for source in (*step[1:], step[1], step[1])[:3])
            name, c = (step[0], c) if isinstance(step[0], str) else step[0]
            code.append((_NUMBERS[name], registers[number], a, b, c))
            free += [registers[source] for source in set(step[1:]) - kept if ends[source] == number]
    first = len(arrays) - len(outputs)
    return code + [(_NUMBERS[last], 0, registers[step], first + at, 0) for at, step in enumerate(outputs)]


def _filled(numbers: Sequence[int]) -> Shape:
    return *numbers, *[0] * (MOST_AXES - len(numbers))


@functools.lru_cache(4096)
def _piece(shape: Shape, steps: tuple[Any, ...], outputs: tuple[tuple[int, _Array], ...]) -> tuple[Any, ...]:
    loads = [step for step in steps if isinstance(step, _Array)]
    arrays = [*loads, *(array for _, array in outputs)]
    lead, sums = views.leading(shape, [load.strides for load in loads], outputs[-1][1].strides)
    loops = views.loops(shape, [array.strides for array in arrays], lead)
    loops = [(1, (0,) * len(arrays))] * (2 - len(loops)) + loops
    code = _instructions(list(steps), [step for step, _ in outputs], arrays, "SUM" if sums else "STORE")
    registers = 1 + max(instruction[1] for instruction in code)
    block = _block(loops, BLOCK * (1 if sums or registers > 6 else 4 if registers <= 3 else 2))
    sizes, moves = [size for size, _ in loops], [*[1] * (len(loops) - 2), *block]
    summed = [int(sums and not strides[-1]) for _, strides in loops]
    tiles = math.prod(-(-size // move) for size, move, out in zip(sizes, moves, summed, strict=True) if not out)
    in_task = math.ceil(TASK_WORK * tiles / (math.prod(shape) * len(code)))
    placed = [(*array[:3], _filled([strides[number] for _, strides in loops])) for number, array in enumerate(arrays)]
    return len(loops), *map(_filled, (sizes, moves, summed)), tiles, in_task, len(arrays), len(code), *placed, *code


def settings(work: Sequence[Work], memories: list[UOp]) -> tuple[Any, ...]:
    moves_bits = memories[0].dtype in (dtypes.int32, dtypes.uint32)

    def placed(array: Strided) -> _Array:
        kind = _FLOAT if moves_bits else _TYPES[array.memory.dtype]
        return _Array(memories.index(array.memory), kind, array.offset, array.strides)

    pieces = (
        _piece(
            outputs[0][1].shape,
            tuple(placed(step) if isinstance(step, Strided) else step for step in steps),
            tuple((step, placed(array)) for step, array in outputs),
        )
        for steps, outputs in work
    )
    return len(work), *pieces

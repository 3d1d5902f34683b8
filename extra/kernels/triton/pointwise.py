"""Launches the arithmetic between the other kernels. tinygrad's generator could do it, but only one array a launch."""

import math
from collections.abc import Sequence

from tinygrad import UOp, dtypes

from extra.graph import views
from extra.graph.memory import Arithmetic, Work
from extra.graph.views import Strided
from extra.kernels.precision import FLOATS
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import launch
from extra.kernels.triton.formula import Array, Formula
from extra.kernels.triton.jobs import Job, Part
from extra.kernels.triton.tiles import power_of_two

BLOCK = 1024  # results of a program: 16 bytes of half precision for each thread
SUMMED_BLOCK = 2048  # terms that it takes at a time
LARGEST_JOINED = 1 << 23  # elements. A larger launch fills a GPU alone, and waiting for others would hold its memory


def _blocks(results: int, terms: int, sums_neighbours: bool) -> tuple[int, int]:
    """A block is long in the direction in which its values are neighbours."""
    if terms == 1:
        return power_of_two(results, 1, BLOCK), 1
    if sums_neighbours:
        summed = power_of_two(terms, 1, SUMMED_BLOCK)
        return power_of_two(results, 1, SUMMED_BLOCK // summed), summed
    block = power_of_two(results, 1, power_of_two(results // 1024, 8, BLOCK // 2))
    return block, power_of_two(terms, 1, SUMMED_BLOCK // block)


def _part(work: Work, memories: list[UOp]) -> Part:
    loads = [step for step in work.steps if isinstance(step, Strided)]
    arrays = [*loads, *(array for _, array in work.outputs)]
    shape = arrays[-1].shape
    lead, _ = views.leading(shape, [load.strides for load in loads], arrays[-1].strides)
    loops = views.loops(shape, [array.strides for array in arrays], lead)
    kept = [loop for loop in loops if loop[1][-1]]
    summed = [loop for loop in loops if not loop[1][-1]]
    used = list(dict.fromkeys(array.memory for array in arrays))

    def placed(array: Strided) -> Array:
        number = arrays.index(array)
        strides = (tuple(each[number] for _, each in some) for some in (kept, summed))
        return Array(f"array{used.index(array.memory)}", array.offset, *strides)

    results, terms = (math.prod(size for size, _ in some) for some in (kept, summed))
    block, summed_block = _blocks(results, terms, sums_neighbours=bool(summed) and summed[-1] is loops[-1])
    formula = Formula(
        kept=tuple(size for size, _ in kept),
        summed=tuple(size for size, _ in summed),
        steps=tuple(placed(step) if isinstance(step, Strided) else step for step in work.steps),
        outputs=tuple((number, placed(array)) for number, array in work.outputs),
        block=block,
        summed_block=summed_block,
        moves_bits=arrays[-1].memory.dtype in (dtypes.int32, dtypes.uint32),
    )
    pointers = tuple((f"array{number}", memories.index(memory)) for number, memory in enumerate(used))
    return Part("pointwise", formula, pointers, ceil_div(results, block))


def _launch(work: Sequence[Work], memories: list[UOp], written: list[UOp]) -> list[UOp]:
    loads = [step for each in work for step in each.steps if isinstance(step, Strided)]
    outputs = [array for each in work for _, array in each.outputs]
    read, in_place = memories[len(written) :], any(load.memory in written for load in loads)
    sizes = [math.prod(each.outputs[0][1].shape) for each in work]
    job = Job(
        name="pointwise",
        parts=tuple(_part(each, memories) for each in work),
        slots=launch.slots(written, read, in_place),
        warps=4,
        stages=1,
        operations=sum(size * len(each.steps) for size, each in zip(sizes, work, strict=True)),
        bytes=sum(array.distinct * array.memory.dtype.itemsize for array in (*loads, *outputs)),
        may_join=sum(sizes) <= LARGEST_JOINED,
    )
    return launch.call(job, written, read)


ARITHMETIC = Arithmetic(
    _launch,
    loaded=(*FLOATS.values(), dtypes.bool, dtypes.uint8, dtypes.int32, dtypes.uint32),
    axes=8,
    buffers=12,
    steps=48,
    pieces=16,  # each is compiled
    elements=launch.MOST_ELEMENTS,
    long_sum=1 << 15,
    few_sums=2048,
    sum_parts=512,
)

"""Batches of matrices with any strides, as the kernels of matrix multiplications and attention take them."""

from collections.abc import Sequence
from typing import NamedTuple

from extra.graph.views import Shape, Strided, dense_strides, picked, undo

BATCH_AXES = 3


class Layout(NamedTuple):
    """Must match `layout` in cpu/products/batch.h."""

    offset: int
    batch: Shape  # its strides
    row_stride: int
    column_stride: int


def moving(batch: Shape) -> list[int]:
    """The batch axes that are longer than one. A kernel takes at most BATCH_AXES of them."""
    return [axis for axis, size in enumerate(batch) if size > 1]


def _of_batch(numbers: Shape, batch: Shape, filler: int) -> Shape:
    """Those of these sizes or strides that are for the moving axes of `batch`, filled up in front to BATCH_AXES."""
    return (*[filler] * BATCH_AXES, *(numbers[axis] for axis in moving(batch)))[-BATCH_AXES:]


def batch_sizes(batch: Shape) -> Shape:
    return _of_batch(batch, batch, 1)


def _layout(offset: int, strides: Shape, batch: Shape) -> Layout:
    return Layout(offset, _of_batch(strides, batch, 0), *strides[-2:])


def layout(matrices: Strided, batch: Shape) -> Layout:
    """Of `matrices`, broadcast to `batch`."""
    return _layout(matrices.offset, matrices.expand((*batch, *matrices.shape[-2:])).strides, batch)


def swapped(axes: int) -> Shape:
    """The permutation that transposes each matrix."""
    return *range(axes - 2), axes - 1, axes - 2


def transposed(matrices: Strided) -> Strided:
    return matrices.permute(swapped(len(matrices.shape)))


class Result:
    """An array that a kernel will write, whose axes lie in memory in a chosen order, the outermost first."""

    def __init__(self, shape: Shape, order: Sequence[int]) -> None:
        self.stored = picked(shape, order)
        self.back = undo(order)  # the permutation that gives it its own shape again
        self.layout = _layout(0, picked(dense_strides(self.stored), self.back), shape[:-2])


def order_like(matrices: Strided, shape: Shape) -> Shape:
    """An order in memory for a result of `shape`: the columns innermost, and the other axes as in `matrices`.

    Attention heads that were split off a row of features thereby land where merging them again takes no copy.
    """
    last = len(shape) - 1
    if matrices.shape[:-2] != shape[:-2] or matrices.strides[-1] != 1:
        return tuple(range(len(shape)))
    return *(axis for axis in matrices.order() if axis != last), last

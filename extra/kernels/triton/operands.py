"""Batches of matrices as the kernels on tensor cores read them: in one type, and in loads of 16 bytes."""

from typing import Any, NamedTuple

from tinygrad import UOp

from extra.graph.backends import Binding
from extra.graph.memory import shape_of
from extra.graph.views import Shape, Strided
from extra.kernels.batch import layout, swapped
from extra.kernels.triton import launch
from extra.runtime.nodes import Ops


class Operand(NamedTuple):
    """A `Layout`, with the rows and the columns that may be read. Any beyond the matrix's own are zeros."""

    offset: int
    batch: Shape
    row_stride: int
    column_stride: int
    rows: int
    columns: int


def operand(array: Strided, batch: Shape) -> Operand:
    return Operand(*layout(array, batch), *array.shape[-2:])


def _can_be_copied_in_vectors(array: Strided, dtype: Any) -> bool:
    inner = len(array.shape) - (2 if array.strides[-2] == 1 else 1)
    others = [array.offset, array.shape[inner], *(s for axis, s in enumerate(array.strides) if axis != inner)]
    is_aligned = all(number >= 0 and number % launch.vector(dtype) == 0 for number in others)
    return array.memory.dtype == dtype and array.strides[inner] == 1 and is_aligned


def in_vectors(b: Binding, node: UOp, dtype: Any) -> Strided:
    """It is read where it lies, if its rows or columns begin at multiples of 16 bytes. A copy may be padded to that.

    A matrix that repeats along a batch axis is copied once.
    """
    array = b.memory.loaded(node)
    if array and _can_be_copied_in_vectors(array, dtype):
        return array
    if node.op is Ops.PERMUTE and node.marg == swapped(node.ndim):  # so a matrix and its transpose share a copy
        return in_vectors(b, node.src[0], dtype).permute(node.marg)
    if array:
        batch = zip(array.shape[:-2], array.strides, strict=False)
        node = node.shrink((*((0, size if stride else 1) for size, stride in batch), None, None))
    node = launch.padded(node, dtype)
    return Strided.dense(launch.dense(b, node, dtype), shape_of(node))

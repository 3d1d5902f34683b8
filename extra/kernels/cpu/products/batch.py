"""Batches of matrices with any strides, as batch.h describes them."""

from collections.abc import Sequence

from tinygrad import UOp

from extra.graph.views import Shape, Strided, dense_strides, picked, undo
from extra.kernels.matmul import of_batch, swapped


def batch_sizes(batch: Shape) -> Shape:
    return of_batch(batch, batch, 1)


def _layout(offset: int, strides: Shape, batch: Shape) -> Shape:
    return offset, *of_batch(strides, batch, 0), *strides[-2:]


def layout(matrices: Strided, batch: Shape) -> Shape:
    """The C struct `layout` of `matrices`, broadcast to `batch`."""
    return _layout(matrices.offset, matrices.expand((*batch, *matrices.shape[-2:])).strides, batch)


def transposed(matrices: Strided) -> Strided:
    return matrices.permute(swapped(len(matrices.shape)))


class Result:
    """An array that a kernel will write, whose axes lie in memory in a chosen order, the outermost first."""

    def __init__(self, shape: Shape, order: Sequence[int]) -> None:
        self.stored = picked(shape, order)
        self._back = undo(order)
        self.layout = _layout(0, picked(dense_strides(self.stored), self._back), shape[:-2])

    def view(self, written: UOp) -> UOp:
        return written.permute(self._back)


def order_like(matrices: Strided, shape: Shape) -> Shape:
    """An order in memory for a result of `shape`: the columns innermost, and the other axes as in `matrices`.

    Attention heads that were split off a row of features thereby land where merging them again takes no copy.
    """
    last = len(shape) - 1
    if matrices.shape[:-2] != shape[:-2] or matrices.strides[-1] != 1:
        return tuple(range(len(shape)))
    return *(axis for axis in matrices.order() if axis != last), last

"""Batches of matrices with any strides, as batch.h describes them."""

from collections.abc import Sequence

from tinygrad import UOp

from extra.runtime.views import Shape, Strided, dense_strides, picked, undo

BATCH_AXES = 3


def moving(batch: Shape) -> list[int]:
    """The batch axes that are longer than one. A kernel takes at most BATCH_AXES of them."""
    return [axis for axis, size in enumerate(batch) if size > 1]


def batch_sizes(batch: Shape) -> Shape:
    return (*[1] * BATCH_AXES, *(batch[axis] for axis in moving(batch)))[-BATCH_AXES:]


def _layout(offset: int, strides: Shape, batch: Shape) -> Shape:
    return offset, *(*[0] * BATCH_AXES, *(strides[axis] for axis in moving(batch)))[-BATCH_AXES:], *strides[-2:]


def layout(matrices: Strided, batch: Shape) -> Shape:
    """The C struct `layout` of `matrices`, broadcast to `batch`."""
    return _layout(matrices.offset, matrices.expand((*batch, *matrices.shape[-2:])).strides, batch)


def transposed(matrices: Strided) -> Strided:
    last = len(matrices.shape) - 1
    return matrices.permute((*range(last - 1), last, last - 1))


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

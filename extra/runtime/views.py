"""Lets a kernel read a view where it lies, while gradients still flow through the Tensors that the user holds."""

import math
from collections.abc import Sequence
from typing import NamedTuple, cast

from tinygrad import Tensor, UOp

from extra.runtime.deferred import Ops, mark_of, same_values

Shape = tuple[int, ...]
_VIEWS = "RESHAPE", "PERMUTE", "EXPAND", "SHRINK"


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class Strided(NamedTuple):
    """An array inside `memory`, as in numpy. The offset and the strides count elements."""

    memory: Tensor
    offset: int
    shape: Shape
    strides: Shape

    def permute(self, order: Sequence[int]) -> "Strided":
        return self._replace(shape=tuple(self.shape[i] for i in order), strides=tuple(self.strides[i] for i in order))

    def expand(self, shape: Shape) -> "Strided":
        kept = tuple(0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True))
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(kept)) + kept)

    def reshape(self, shape: Shape) -> "Strided | None":
        """None if that takes a copy."""
        axes = [axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] != 1]
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            while left % size:
                outer_size, outer_stride = axes.pop()
                if left > 1 and outer_stride != left * stride:
                    return None
                left, stride = left * outer_size, stride if left > 1 else outer_stride
            strides.append(stride)
            left, stride = left // size, stride * size
        return self._replace(shape=shape, strides=tuple(reversed(strides)))

    def order(self) -> Shape:
        """The axes from the outermost in memory to the innermost. Those that do not move through it come first."""
        moves = [stride if size > 1 and stride else math.inf for size, stride in zip(*self[2:], strict=True)]
        return tuple(sorted(range(len(moves)), key=lambda axis: -moves[axis]))


def _whole(node: UOp) -> Strided:
    shape = cast(Shape, node.shape)
    return Strided(Tensor(node), 0, shape, dense_strides(shape))


def _locate(node: UOp) -> Strided:
    if (same := same_values(node)) is not None:
        return _locate(same)
    if node.op.name not in _VIEWS or node.has_buffer_identity(after_ok=True):
        return _whole(node)
    starts = [start for start, _ in node.marg] if node.op is Ops.SHRINK else []
    if not all(isinstance(number, int) for number in (*node.src[0].shape, *starts)):
        return _whole(node)
    inner, shape = _locate(node.src[0]), cast(Shape, node.shape)
    if node.op is Ops.RESHAPE:
        return inner.reshape(shape) or _whole(node)
    if node.op is Ops.PERMUTE:
        return inner.permute(node.marg)
    if node.op is Ops.EXPAND:
        return inner.expand(shape)
    stored = inner.memory.uop.op is Ops.CONTIGUOUS or inner.memory.uop.has_buffer_identity(after_ok=True)
    stored = stored or mark_of(inner.memory.uop) is not None
    if not stored and 4 * math.prod(shape) < math.prod(inner.shape):  # too small a part to compute the whole for
        return _whole(node)
    return inner._replace(offset=inner.offset + sum(map(int.__mul__, starts, inner.strides)), shape=shape)


def strided(tensor: Tensor, shape: Shape | None = None) -> Strided:
    """Where the elements of `tensor` lie, reshaped to `shape` if one is given. It is copied only if it must be.

    No gradient may be taken through the memory, since it bypasses `tensor`. See `launch.differentiable`.
    """
    found = _locate(tensor.uop)
    return found if shape is None else found.reshape(shape) or _whole(tensor.uop.reshape(shape))

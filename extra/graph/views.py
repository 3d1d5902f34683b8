"""Where the elements of an array lie in memory, and how a view changes that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import UOp

Shape = tuple[int, ...]


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) if size > 1 else 0 for axis, size in enumerate(shape))


def undo(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def picked(values: Shape, order: Sequence[int]) -> Shape:
    return tuple(values[axis] for axis in order)


def loops(shape: Shape, arrays: Sequence[Shape], lead: Shape) -> list[tuple[int, Shape]]:
    """The size of each loop over `shape`, and each array's stride in it. Axes that all walk alike share a loop.

    `arrays` and `lead` are strides. The loops are in the order in which `lead` goes through memory.
    """
    found: list[tuple[int, Shape]] = []
    for axis in sorted(range(len(shape)), key=lambda axis: -abs(lead[axis] or math.inf)):
        size, strides = shape[axis], tuple(array[axis] for array in arrays)
        if size > 1 and found and found[-1][1] == tuple(size * stride for stride in strides):
            found[-1] = found[-1][0] * size, strides
        elif size > 1:
            found.append((size, strides))
    return found


def leading(shape: Shape, loads: Sequence[Shape], output: Shape) -> tuple[Shape, bool]:
    """The strides that the loops should follow, and whether there is a sum: an axis on which the output stays."""
    if not any(size > 1 and not stride for size, stride in zip(shape, output, strict=True)):
        return output, False
    return max(loads, key=lambda strides: len(strides) - strides.count(0), default=output), True


class Strided(NamedTuple):
    """An array inside `memory`, as in numpy. The offset and the strides count elements; an axis of one has stride 0."""

    memory: UOp
    offset: int
    shape: Shape
    strides: Shape

    @classmethod
    def dense(cls, memory: UOp, shape: Shape, order: Sequence[int] | None = None) -> "Strided":
        """All of `memory`, with the axes in this `order` from the outermost on."""
        if order is None:
            return cls(memory, 0, shape, dense_strides(shape))
        return cls.dense(memory, picked(shape, order)).permute(undo(order))

    @property
    def is_dense(self) -> bool:
        return self.strides == dense_strides(self.shape)

    @property
    def distinct(self) -> int:
        """How many elements of the memory it holds."""
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)

    def permute(self, order: Sequence[int]) -> "Strided":
        return Strided(self.memory, self.offset, picked(self.shape, order), picked(self.strides, order))

    def expand(self, shape: Shape) -> "Strided":
        return Strided(self.memory, self.offset, shape, (0,) * (len(shape) - len(self.shape)) + self.strides)

    def part(self, start: Shape, shape: Shape) -> "Strided":
        strides = tuple(stride * (size > 1) for stride, size in zip(self.strides, shape, strict=True))
        return Strided(self.memory, self.offset + sum(map(int.__mul__, start, self.strides)), shape, strides)

    def flip(self, flipped: Sequence[bool]) -> "Strided":
        last = tuple((size - 1) * flips for size, flips in zip(self.shape, flipped, strict=True))
        strides = tuple(-stride if flips else stride for stride, flips in zip(self.strides, flipped, strict=True))
        return self.part(last, self.shape)._replace(strides=strides)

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
            strides.append(stride * (size > 1))
            left, stride = left // size, stride * size
        return Strided(self.memory, self.offset, shape, tuple(reversed(strides)))

    def around(self, axis: int) -> "Strided | None":
        """As outer x axis x inner, by the `order` in memory. None unless the inner axes are adjacent there."""
        order = self.order()
        shape, at = picked(self.shape, order), order.index(axis)
        three = self.permute(order).reshape((math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :])))
        return three if three and three.strides[2] == (three.shape[2] > 1) else None

    def order(self) -> Shape:
        """The axes from the outermost in memory to the innermost. Those that do not move through it come first."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis] or math.inf)))

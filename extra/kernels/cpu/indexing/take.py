"""Picking along one axis, and the scatter that is its gradient. Both keep the order of the axes in memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tinygrad import Tensor, UOp

from extra.graph.backends import Binding
from extra.graph.launch import Launch, fusion, is_stored
from extra.graph.memory import shape_of
from extra.graph.reroute import as_stock
from extra.graph.views import Shape, Strided, picked, undo
from extra.kernels.cpu.launch import launch, run
from extra.kernels.indices import readable
from extra.kernels.shapes import sizes

Array = TypeVar("Array", Tensor, UOp)


class Take(NamedTuple):
    axis: int
    size: int  # of that axis in the whole
    wraps: bool
    backward: bool


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def _by_stock(s: Take, x: Array, indices: Array) -> Array:
    """tinygrad's own way reads only what is picked, whatever the rest would cost to compute or to copy."""
    with as_stock():
        return x[(*[slice(None)] * s.axis, indices if s.wraps else (indices < 0).where(s.size, indices))]


def _around(array: Strided, axis: int) -> tuple[Shape, Strided | None]:
    """The order of its axes in memory, and it as outer x axis x inner if the inner ones are adjacent there."""
    order = array.order()
    shape, at = picked(array.shape, order), order.index(axis)
    three = array.permute(order).reshape((math.prod(shape[:at]), shape[at], math.prod(shape[at + 1 :])))
    return order, three if three and three.strides[2] == (three.shape[2] > 1) else None


def _bind(binding: Binding) -> list[UOp]:
    _, s, _, (x, indices), _, memory, device = binding
    array, picks = memory.natural(x, device) if s.backward else memory.strided(x, device), shape_of(indices)[0]
    order, three = _around(array, s.axis)
    if three is None and 4 * picks < s.size:
        return [_by_stock(s, x, indices)]
    if three is None:
        order, three = _around(memory.natural(x, device), s.axis)
    assert three is not None
    if s.backward and three.offset:
        three = three._replace(memory=memory.store(x, device, order).memory)
    shape = _with_length(array.shape, s.axis, s.size if s.backward else picks)
    geometry = three.shape[0], s.size, three.shape[2], picks, three.offset, *three.strides[:2]
    settings = *geometry, indices.dtype.itemsize, s.wraps, s.backward
    [result] = run("take", [picked(shape, order)], [three.memory, memory.dense(indices, device)], settings)
    return [result.permute(undo(order))]


def _take(s: Take, x: Tensor, indices: Tensor) -> Tensor:
    shape = _with_length(sizes(x), s.axis, s.size if s.backward else sizes(indices)[0])
    return launch("take", [shape], [x, indices], s, gradient=_gradient, bind=_bind)[0]


def _gradient(s: Take, dy: Tensor, _: Tensor, indices: Tensor) -> list[Tensor | None]:
    return [_take(s._replace(backward=not s.backward), dy, indices), None]


@fusion("take")
def _few_of_many(this: Launch) -> Sequence[Tensor] | None:
    x, indices = this.inputs
    if this.settings.backward or is_stored(x) or 4 * sizes(indices)[0] >= this.settings.size:
        return None
    return [_by_stock(this.settings, x, indices)]


def take(x: Tensor, axis: int, indices: Tensor, wraps: bool) -> Tensor:
    """The axes of `indices` take the place of `axis`. With `wraps`, a negative index counts from the end."""
    y = _take(Take(axis, sizes(x)[axis], wraps, False), x, readable(indices).reshape(-1))
    return y.reshape((*sizes(x)[:axis], *sizes(indices), *sizes(x)[axis + 1 :]))

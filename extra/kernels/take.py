"""Picking along one axis, and the scatter that is its gradient. As in tinygrad, an index out of range picks zeros."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from tinygrad import Tensor

from extra.graph.launch import Launch, fusion, is_stored, launch, stock_gradients
from extra.graph.reroute import as_stock
from extra.graph.views import Shape
from extra.kernels.indices import readable
from extra.kernels.shapes import sizes


class Take(NamedTuple):
    axis: int
    size: int  # of that axis in the whole
    wraps: bool  # whether a negative index counts from the end
    backward: bool

    def is_sparse(self, picks: int) -> bool:
        return 4 * picks < self.size


def _with_length(shape: Shape, axis: int, length: int) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def picked_by_stock(s: Take, x: Any, indices: Any) -> Any:
    """tinygrad's own way reads only what is picked, whatever the rest would cost. It takes Tensors or nodes."""
    with as_stock():
        at = indices if s.wraps else (indices < 0).where(s.size, indices)
        return x[(*[slice(None)] * s.axis, at)]


def _stock(s: Take, x: Tensor, indices: Tensor) -> Tensor:
    if s.backward:
        whole = Tensor.empty(_with_length(sizes(x), s.axis, s.size), dtype=x.dtype, device=x.device)  # it is not read
        return cast(Tensor, stock_gradients(picked_by_stock, s, x, [whole, indices])[0])
    return cast(Tensor, picked_by_stock(s, x, indices))


def _take(s: Take, x: Tensor, indices: Tensor) -> Tensor:
    shape = _with_length(sizes(x), s.axis, s.size if s.backward else sizes(indices)[0])
    return launch("take", [shape], [x, indices], s, gradient=_gradient, stock=_stock, is_smooth=True)[0]


def _gradient(s: Take, dy: Tensor, _: Tensor, indices: Tensor) -> list[Tensor | None]:
    return [_take(s._replace(backward=not s.backward), dy, indices), None]


@fusion("take")
def _few_of_many(this: Launch) -> Sequence[Tensor] | None:
    x, indices = this.inputs
    if this.settings.backward or is_stored(x) or not this.settings.is_sparse(sizes(indices)[0]):
        return None
    return [picked_by_stock(this.settings, x, indices)]


def take(x: Tensor, axis: int, indices: Tensor, wraps: bool) -> Tensor:
    """The axes of `indices` take the place of `axis`."""
    y = _take(Take(axis, sizes(x)[axis], wraps, False), x, readable(indices).reshape(-1))
    return y.reshape((*sizes(x)[:axis], *sizes(indices), *sizes(x)[axis + 1 :]))

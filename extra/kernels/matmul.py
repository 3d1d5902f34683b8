"""The matrix multiplication, whose gradients are matrix multiplications too."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Tensor

from extra.graph import deferred
from extra.graph.launch import Launch, fusion, is_stored, launch, made_by
from extra.graph.reroute import Declined
from extra.graph.views import Shape
from extra.kernels.shapes import sizes

BATCH_AXES = 3


class Product(NamedTuple):
    """Its inputs are a and b, and then perhaps a bias, an array whose layout the result may take, and one to add."""

    has_bias: bool
    has_model: bool
    precision: str
    has_addend: bool = False


def moving(batch: Shape) -> list[int]:
    """The batch axes that are longer than one. A kernel takes at most BATCH_AXES of them."""
    return [axis for axis, size in enumerate(batch) if size > 1]


def of_batch(numbers: Shape, batch: Shape, filler: int) -> Shape:
    """Those of these sizes or strides that are for the moving axes of `batch`, filled up in front to BATCH_AXES."""
    return (*[filler] * BATCH_AXES, *(numbers[axis] for axis in moving(batch)))[-BATCH_AXES:]


def swapped(axes: int) -> Shape:
    """The permutation that transposes each matrix."""
    return *range(axes - 2), axes - 1, axes - 2


def product_shape(a: Any, b: Any) -> Shape:
    return *np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]


def _stock(s: Product, a: Tensor, b: Tensor, *others: Tensor) -> Tensor:
    y = a @ b + others[0] if s.has_bias else a @ b
    return y + others[-1] if s.has_addend else y


def _product(s: Product, *inputs: Tensor) -> Tensor:
    shapes = [product_shape(*inputs[:2])]
    return launch("matmul", shapes, inputs, s, gradient=_gradient, stock=_stock, is_smooth=True)[0]


def _gradient(s: Product, dc: Tensor, a: Tensor, b: Tensor, *others: Tensor) -> list[Tensor | None]:
    """Each lies in memory as its operand does. tinygrad sums them over the axes that were broadcast."""
    back = Product(False, True, s.precision)
    da = _product(back, dc, b.transpose(-1, -2), a)
    db = _product(back, a.transpose(-1, -2), dc, b)
    return [da, db, *[dc.sum(0)] * s.has_bias, *[None] * s.has_model]


@fusion("ADD")
def _into_product(this: Launch) -> Sequence[Tensor] | None:
    """A product adds a residual or another gradient while its tiles are in registers, which saves a pass."""
    for term, other in (this.inputs, this.inputs[::-1]):
        made = made_by(term, "matmul")
        is_another = other.shape == term.shape and not deferred.same([deferred.base(other)], [deferred.base(term)])
        is_ready = is_another and deferred.is_only_reshaped(other) and is_stored(other)
        if made and made.readers == 1 and not made.settings.has_addend and is_ready:
            return [_product(made.settings._replace(has_addend=True), *made.inputs, other.reshape(made.shapes[0]))]
    return None


def product(a: Tensor, b: Tensor, bias: Tensor | None = None, *, precision: str) -> Tensor:
    """`a @ b + bias`. Views are read where they lie."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise Declined("the shapes do not fit")
    if b.ndim == 1 or (a.ndim == 1 and b.ndim > 2):
        raise Declined("an operand is a vector")
    if bias is not None and (b.ndim > 2 or bias.shape != b.shape[-1:]):
        return product(a, b, precision=precision) + bias
    settings = Product(bias is not None, False, precision)
    if b.ndim == 2:
        rows = a.reshape(math.prod(sizes(a)[:-1]), sizes(a)[-1])
        return _product(settings, rows, b, *([] if bias is None else [bias])).reshape(*a.shape[:-1], b.shape[1])
    if any(1 != left != right != 1 for left, right in zip(sizes(a)[-3::-1], sizes(b)[-3::-1], strict=False)):
        raise Declined("the shapes do not fit")
    if len(moving(product_shape(a, b)[:-2])) > BATCH_AXES:
        raise Declined("it has too many batch axes")
    return _product(settings, a, b)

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
from extra.kernels.batch import BATCH_AXES, moving
from extra.kernels.kinds import NONE
from extra.kernels.shapes import sizes


class Product(NamedTuple):
    """Its inputs are a and b, and then perhaps a bias, an array whose layout the result may take, and one to add."""

    has_bias: bool
    has_model: bool
    precision: str
    has_addend: bool = False
    is_of_weight: bool = False  # whether it is a weight's gradient, which a backend should not round
    # Only a backend's fusion sets these. An activation gives a second result. Or the one result is a gradient that
    # `goes_back` through it, and its input is the last of these.
    activation: int = NONE
    goes_back: bool = False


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
    db = _product(back._replace(is_of_weight=b.ndim == 2), a.transpose(-1, -2), dc, b)
    return [da, db, *[dc.sum(0)] * s.has_bias, *[None] * s.has_model]


@fusion("ADD")
def _into_product(this: Launch) -> Sequence[Tensor] | None:
    """A product adds a residual or another gradient while its tiles are in registers, which saves a pass."""
    for term, other in (this.inputs, this.inputs[::-1]):
        made = made_by(term, "matmul")
        is_another = other.shape == term.shape and not deferred.same([deferred.base(other)], [deferred.base(term)])
        is_ready = is_another and deferred.is_only_reshaped(other) and is_stored(other)
        if made and made.readers == 1 and not (made.settings.has_addend or made.settings.activation) and is_ready:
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

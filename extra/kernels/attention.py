"""Scaled dot-product attention and its gradients, as launches that keep no scores in memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tinygrad import Tensor

from extra.graph.backends import device_of
from extra.graph.launch import OPAQUE, launch, stock_gradients
from extra.graph.reroute import Declined
from extra.graph.views import Shape
from extra.kernels.batch import BATCH_AXES, moving
from extra.kernels.shapes import sizes
from extra.runtime import randomness


class Attention(NamedTuple):
    """Its inputs are q, k and v, the mask if it has one, and with dropout the key and the counter after the draw.

    The gradient's launch takes dy before those. If it `keeps_sums`, it also takes the result and each row's sums last.
    """

    has_mask: bool
    causal: bool
    dropout: float
    precision: str
    keeps_sums: bool


def _stock(a: Attention, q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Tensor:
    scores = q @ k.transpose(-1, -2) / math.sqrt(sizes(q)[-1])
    if a.has_mask or a.causal:
        scores = scores + (others[0] if a.has_mask else scores.const_like(-math.inf).triu(1))
    weights = scores.softmax()
    if a.dropout:
        weights = (randomness.drawn(sizes(weights), *others[-2:]) >= a.dropout).where(weights, 0) / (1 - a.dropout)
    return weights @ v


def _launched(a: Attention, *inputs: Tensor) -> list[Tensor]:
    q, _, v, *_ = inputs
    shape = *sizes(q)[:-1], sizes(v)[-1]
    return launch("attention", [shape, *[OPAQUE] * a.keeps_sums], inputs, a, gradient=_gradient, stock=_stock)


def _gradient(a: Attention, dy: Tensor, *given: Tensor) -> list[Tensor | None]:
    inputs = given[:-1] if a.keeps_sums else given
    kept = _launched(a, *inputs) if a.keeps_sums else []
    grads = launch("attention_grad", [sizes(tensor) for tensor in inputs[:3]], [dy, *inputs, *kept], a)
    of_mask = stock_gradients(_stock, a, dy, inputs)[3:4] if a.has_mask else []  # computed only if it is learnt
    return [*grads, *of_mask, *[None] * (2 * bool(a.dropout))]


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    dropout: float,
    *,
    precision: str,
    keeps_sums: bool,
    reserve: Callable[[Shape, str], list[Tensor]],
) -> Tensor:
    """A `mask` is added to the scores. `reserve` is `randomness.reserve`, or a faster one."""
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise Declined("the shapes do not fit")
    batch = np.broadcast_shapes(*(sizes(tensor)[:-2] for tensor in (q, k, v)))
    scores = *batch, sizes(q)[-2], sizes(k)[-2]
    if len(moving(batch)) > BATCH_AXES or (mask is not None and np.broadcast_shapes(sizes(mask), scores) != scores):
        raise Declined("it has too many batch axes")
    if dropout and np.broadcast_shapes(sizes(q)[:-2], sizes(k)[:-2]) != batch:
        raise Declined("several values share one dropout mask")
    if dropout and math.prod(scores) >= randomness.MOST:
        raise Declined("it draws too many numbers")
    inputs = [tensor.expand(*batch, *tensor.shape[-2:]) for tensor in (q, k, v)] + ([] if mask is None else [mask])
    if dropout:  # the gradient draws the same numbers again, when the generator has moved on
        key, counter = reserve(scores, device_of(*inputs))
        inputs += [key, counter.clone()]
    return _launched(Attention(mask is not None, causal, float(dropout), precision, keeps_sums), *inputs)[0]

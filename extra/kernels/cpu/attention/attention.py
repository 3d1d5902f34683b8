"""Scaled dot-product attention and its gradients. Heads are read where they lie."""

import math
from typing import NamedTuple

import numpy as np
from tinygrad import Tensor, UOp

from extra.graph.backends import Binding
from extra.graph.launch import stock_gradients
from extra.graph.memory import Memory
from extra.graph.reroute import Declined
from extra.graph.views import Shape, Strided
from extra.kernels.cpu.launch import launch, run
from extra.kernels.cpu.products.batch import Result, batch_sizes, layout, order_like
from extra.kernels.cpu.random.uniform import reserve, uniform
from extra.kernels.cpu.threading.threads import pool
from extra.kernels.matmul import BATCH_AXES, moving
from extra.kernels.shapes import round_up, sizes

BLOCK, CAUSAL_BLOCK = 72, 48  # queries whose scores exist at one time, in each thread. Fewer skip more masked keys
LONGEST_IN_BFLOAT16 = 16384  # of a sum, whose rounded operands lie on the stack


class Attention(NamedTuple):
    """Its inputs are q, k and v, the mask if it has one, and with dropout the key and the counter of the draw."""

    has_mask: bool
    causal: bool
    dropout: float
    bfloat16: bool


class Settings(NamedTuple):
    batch: Shape
    sizes: Shape
    layouts: tuple[Shape, ...]
    has_mask: bool
    causal: bool
    block: int
    shares: int
    share_size: int
    scale: float
    dropout: float
    bfloat16: bool


def _run(a: Attention, memory: Memory, device: str, inputs: list[UOp], dy: Strided | None) -> list[UOp]:
    q, k, v, *masks = (memory.strided(node, device) for node in inputs[: 3 + a.has_mask])
    (*_, queries, depth), (*_, keys, width), batch = q.shape, v.shape, q.shape[:-2]
    mask = masks[0].expand((*batch, queries, keys)) if masks else q
    shapes = [q.shape, k.shape, v.shape] if dy else [(*batch, queries, width)]
    results = [Result(shape, order_like(model, shape)) for shape, model in zip(shapes, (q, k, v), strict=False)]
    read = [q, k, v, mask, dy] if dy else [q, k, v, mask]
    layouts = *(layout(operand, batch) for operand in read), *(result.layout for result in results * 4)
    block, widest = min(CAUSAL_BLOCK if a.causal else BLOCK, queries), round_up(max(depth, width), 16)
    shares = min(math.prod(batch) * (1 if dy else math.ceil(queries / block)), 4 * pool().threads)
    share_size = 3 * widest * round_up(keys, 16) + block * (3 * (round_up(keys, 16) + 16) + widest)
    fields = a.has_mask, a.causal, block, shares, share_size, 1 / math.sqrt(depth), a.dropout, a.bfloat16
    settings = Settings(batch_sizes(batch), (queries, keys, depth, width), layouts[:8], *fields)
    memories = [operand.memory for operand in read]
    memories[4:4] = [memory.dense(node, device) for node in inputs[-2:]] if a.dropout else [q.memory] * 2
    name, stored = "attention_grad" if dy else "attention", [result.stored for result in results]
    written = run(name, stored, memories, settings, scratch=shares * share_size)
    return [result.view(buffer) for result, buffer in zip(results, written, strict=True)]


def _bind(b: Binding) -> list[UOp]:
    return _run(b.settings, b.memory, b.device, b.inputs, None)


def _bind_gradient(b: Binding) -> list[UOp]:
    dy, *inputs = b.inputs
    return _run(b.settings, b.memory, b.device, inputs, b.memory.strided(dy, b.device))


def _stock(a: Attention, q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Tensor:
    scores = q @ k.transpose(-1, -2) / math.sqrt(sizes(q)[-1])
    if a.has_mask or a.causal:
        scores = scores + (others[0] if a.has_mask else scores.const_like(-math.inf).triu(1))
    weights = scores.softmax()
    if a.dropout:
        weights = (uniform(sizes(weights), *others[-2:]) >= a.dropout).where(weights, 0) / (1 - a.dropout)
    return weights @ v


def _gradient(a: Attention, dy: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    grads = launch("attention_grad", [sizes(tensor) for tensor in inputs[:3]], [dy, *inputs], a, bind=_bind_gradient)
    of_mask = stock_gradients(_stock, a, dy, inputs)[3:4] if a.has_mask else []  # computed only if it is learnt
    return [*grads, *of_mask, *[None] * (2 * bool(a.dropout))]


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, dropout: float, *, precision: str
) -> Tensor:
    """A `mask` is added to the scores."""
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise Declined("the shapes do not fit")
    batch = np.broadcast_shapes(*(sizes(tensor)[:-2] for tensor in (q, k, v)))
    scores = *batch, sizes(q)[-2], sizes(k)[-2]
    if len(moving(batch)) > BATCH_AXES or (mask is not None and np.broadcast_shapes(sizes(mask), scores) != scores):
        raise Declined("it has too many batch axes")
    if dropout and np.broadcast_shapes(sizes(q)[:-2], sizes(k)[:-2]) != batch:
        raise Declined("several values share one dropout mask")
    inputs = [tensor.expand(*batch, *tensor.shape[-2:]) for tensor in (q, k, v)] + ([] if mask is None else [mask])
    if dropout:  # the gradient draws the same numbers again, when the generator has moved on
        key, counter = reserve(scores, str(next(tensor.device for tensor in inputs if tensor.device)))
        inputs += [key, counter.clone()]
    bfloat16 = precision == "bfloat16" and max(*sizes(k)[-2:], sizes(v)[-1]) <= LONGEST_IN_BFLOAT16
    a, shape = Attention(mask is not None, causal, float(dropout), bfloat16), (*scores[:-1], sizes(v)[-1])
    return launch("attention", [shape], inputs, a, gradient=_gradient, stock=_stock, bind=_bind)[0]

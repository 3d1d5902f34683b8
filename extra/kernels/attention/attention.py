"""Scaled dot-product attention and its gradients. Heads are read where they lie."""

import math

import numpy as np
from tinygrad import Tensor

from extra.kernels.launch import Declined, differentiable, launch, round_up, sizes, stock_gradients
from extra.kernels.precision import in_bfloat16, products
from extra.kernels.products.batch import BATCH_AXES, Result, batch_sizes, layout, moving, order_like
from extra.kernels.threading.threads import pool
from extra.runtime.views import Shape, Strided, strided

BLOCK = 72  # queries whose scores exist at one time, in each thread
LONGEST_IN_BFLOAT16 = 16384  # of a sum, whose rounded operands lie on the stack


def _settings(
    operands: list[Strided], others: list[Shape], causal: bool, backward: bool
) -> tuple[tuple[object, ...], int]:
    """The C struct, and the floats of scratch. `operands` are q, k, v and perhaps the mask."""
    q, k, v = operands[:3]
    (*_, queries, depth), (*_, keys, width), batch = q.shape, v.shape, q.shape[:-2]
    mask = operands[3].expand((*batch, queries, keys)) if len(operands) > 3 else q
    block, widest = min(BLOCK, queries), round_up(max(depth, width), 16)
    shares = min(math.prod(batch) * (1 if backward else math.ceil(queries / block)), 4 * pool().threads)
    share_size = 3 * widest * round_up(keys, 16) + block * (2 * (round_up(keys, 16) + 16) + widest)
    layouts = *(layout(operand, batch) for operand in (q, k, v, mask)), *(others * 4)[:4]
    fields = len(operands) > 3, causal, block, shares, share_size, 1 / math.sqrt(depth)
    return (batch_sizes(batch), queries, keys, depth, width, layouts, *fields), shares * share_size


def _memories(operands: list[Strided]) -> list[Tensor]:
    return [operand.memory for operand in (*operands, operands[0])[:4]]


def _stock(causal: bool, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return q.scaled_dot_product_attention(k, v, mask, is_causal=causal)


def _gradient(causal: bool, dy: Tensor, *inputs: Tensor) -> list[Tensor]:
    operands, grad = [strided(tensor) for tensor in inputs], strided(dy)
    results = [Result(operand.shape, order_like(operand, operand.shape)) for operand in operands[:3]]
    settings, scratch = _settings(operands, [layout(grad, grad.shape[:-2]), *(r.layout for r in results)], causal, True)
    shapes = [result.stored for result in results]
    written = launch("attention_grad", shapes, [*_memories(operands), grad.memory], settings, scratch=scratch)
    of_mask = (
        stock_gradients(_stock, causal, dy, inputs)[3:] if len(inputs) > 3 else []
    )  # computed only if it is learnt
    return [result.view(memory) for result, memory in zip(results, written, strict=True)] + of_mask


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """A `mask` is added to the scores."""
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise Declined("the shapes do not fit")
    batch = np.broadcast_shapes(*(sizes(tensor)[:-2] for tensor in (q, k, v)))
    scores = *batch, sizes(q)[-2], sizes(k)[-2]
    if len(moving(batch)) > BATCH_AXES or (mask is not None and np.broadcast_shapes(sizes(mask), scores) != scores):
        raise Declined("it has too many batch axes")
    inputs = [tensor.expand(*batch, *tensor.shape[-2:]) for tensor in (q, k, v)] + ([] if mask is None else [mask])
    operands, shape = [strided(tensor) for tensor in inputs], (*scores[:-1], sizes(v)[-1])
    result = Result(shape, order_like(operands[0], shape))
    settings, scratch = _settings(operands, [result.layout], causal, backward=False)
    with products(bfloat16=in_bfloat16() and max(*sizes(k)[-2:], sizes(v)[-1]) <= LONGEST_IN_BFLOAT16):
        [y] = launch("attention", [result.stored], _memories(operands), settings, scratch=scratch)
        return differentiable(result.view(y), inputs, _gradient, _stock, causal)

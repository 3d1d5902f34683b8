"""Attention as two matrix multiplications, with the scores and their softmax in float32.

Grouped keys arrive with an axis along which they broadcast, so they are not repeated in memory.
"""

import math

from tinygrad import Tensor

from extra.graph.reroute import Declined
from extra.kernels.portable.matmul import batched
from extra.kernels.portable.operation import require_whole_rows
from extra.kernels.portable.softmax import softmax
from extra.kernels.shapes import sizes


def attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, dropout: float, *, precision: str
) -> Tensor:
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise Declined
    require_whole_rows(v)  # before any random number is drawn
    scores = batched(q, k.transpose(-1, -2), precision=precision, rounds_result=False) / math.sqrt(sizes(q)[-1])
    if causal:
        queries, keys = sizes(scores)[-2:]
        scores = (Tensor.arange(keys) <= Tensor.arange(queries).unsqueeze(1)).where(scores, -math.inf)
    if mask is not None:
        scores = scores + mask
    return batched(softmax(scores, False).dropout(dropout), v, precision=precision)

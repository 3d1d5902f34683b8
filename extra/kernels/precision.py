"""Precision as a policy. A model is written in float32, and the backend of its device rounds what it can.

That is the operands of convolutions, matrix multiplications and attention, and on a GPU the values between layers.
This file has what half precision's narrow range asks for besides.
"""

import copy
from collections.abc import Sequence

from tinygrad import Tensor, dtypes, nn

FLOATS = {"float32": dtypes.float32, "half": dtypes.half, "bfloat16": dtypes.bfloat16}
LARGEST_HALF = 65504  # which stands in for a value that overflowed
SMALLEST_HALF = 2**-24
HALF_EPS = 1e-4
LOSS_SCALE = 256  # without which the gradients of a mean loss would round to zero


def suited_norm(layer: nn.BatchNorm, precision: str) -> nn.BatchNorm:
    """With an epsilon that half precision cannot hold, the gradient of a constant channel would overflow it."""
    if precision != "half" or layer.eps >= SMALLEST_HALF:
        return layer
    twin = copy.copy(layer)  # which has the same Tensors
    twin.eps = HALF_EPS
    return twin


def gradients(loss: Tensor, weights: Sequence[Tensor], precision: str, *, is_mean: bool) -> list[Tensor]:
    """Of a batch's loss, which is its mean or its sum."""
    if precision != "half":
        return loss.gradient(*weights)
    scale = LOSS_SCALE if is_mean else 1
    return [grad.clip(-LARGEST_HALF, LARGEST_HALF) / scale for grad in (loss * scale).gradient(*weights)]

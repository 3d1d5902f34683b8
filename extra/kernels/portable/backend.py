"""The table of the portable backend."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from tinygrad import Context, Tensor, dtypes

from extra.graph import deferred
from extra.graph.backends import Backend, Precision
from extra.graph.reroute import Declined, as_stock
from extra.kernels.portable import half
from extra.runtime import backend, tensor_cores


def _in_half(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(*arguments: Any, precision: str) -> Tensor:
        if precision != "half":
            raise Declined
        return operation(*arguments)

    return call


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, *, precision: str) -> Tensor:
    """In float32, each row of the batch may get a gradient of its own, to be summed afterwards.

    A small weight's gradient has too few values to keep a GPU busy. The parts may be as large as `x` and the result.
    """
    if precision == "half":
        return half.linear(x, weight, bias)
    if not deferred.training() or (x.ndim, weight.ndim) != (3, 2):
        raise Declined
    if int(weight.numel()) > int(x.shape[1]) * int(sum(weight.shape)):
        raise Declined
    with as_stock():
        y = x @ weight.expand(x.shape[0], -1, -1).contiguous_backward()
    return y if bias is None else y + bias


def _generating(precision: str) -> contextlib.AbstractContextManager[Any]:
    """Without this, tensor cores would take no convolution."""
    return Context(TC_OPT=2) if precision == "half" else contextlib.nullcontext()


PORTABLE = Backend(
    name="portable",
    operations={
        "convolve": _in_half(half.convolve),
        "linear": _linear,
        "attention": _in_half(half.attention),
        "batch_norm": _in_half(half.batch_norm),
        "activate": _in_half(half.activate),
    },
    takes_shards=True,
    precisions={
        "half": Precision(backend.why_no_half, functools.partial(tensor_cores.take, dtypes.half)),
        "bfloat16": Precision(tensor_cores.why_no_bfloat16, functools.partial(tensor_cores.take, dtypes.bfloat16)),
    },
    generating=_generating,
)

"""The table of the portable backend."""

import functools

from tinygrad import dtypes

from extra.graph.backends import Backend, Precision, in_any_precision
from extra.kernels.portable import activation, attention, convolution, indexing, matmul, norm, pooling, softmax
from extra.runtime import backend, tensor_cores

PORTABLE = Backend(
    name="portable",
    operations={
        "convolve": convolution.convolve,
        "convolve_transposed": convolution.convolve_transposed,
        "product": matmul.product,
        "linear": matmul.product,
        "attention": attention.attention,
        "activate": activation.activate,
        "max_pool": in_any_precision(pooling.max_pool),
        "softmax": in_any_precision(softmax.softmax),
        "cross_entropy": in_any_precision(softmax.cross_entropy),
        "layer_norm": in_any_precision(norm.layer_norm),
        "batch_norm": in_any_precision(norm.batch_norm),
        "group_norm": in_any_precision(norm.group_norm),
        "take": in_any_precision(indexing.take),
    },
    takes_shards=True,
    precisions={
        "half": Precision(backend.why_no_half, functools.partial(tensor_cores.take, dtypes.half)),
        "bfloat16": Precision(tensor_cores.why_no_bfloat16, functools.partial(tensor_cores.take, dtypes.bfloat16)),
    },
)

"""The table of the backend for CPUs."""

import math
from typing import Any

from tinygrad import dtypes

from extra.graph.backends import Backend, Kernel, Reads, in_any_precision
from extra.graph.memory import Arithmetic
from extra.kernels import activation, layer_norm, loss, matmul, newton_schulz, norm, pooling, softmax, take
from extra.kernels.cpu import launch, precision
from extra.kernels.cpu.attention import attention
from extra.kernels.cpu.convolution import conv, winograd
from extra.kernels.cpu.indexing import take as take_kernel
from extra.kernels.cpu.norms import layer_norm as layer_norm_kernels
from extra.kernels.cpu.norms import norm as norm_kernels
from extra.kernels.cpu.pointwise.instructions import MOST_AXES, MOST_BUFFERS, MOST_STEPS
from extra.kernels.cpu.products import linear_int16
from extra.kernels.cpu.products import matmul as matmul_kernel
from extra.kernels.cpu.random.uniform import rand

_FILES = {
    "activation": "pointwise",
    "cast": "pointwise",
    "convolution": "winograd",
    "convolution_grad": "winograd_grad",
}


def _traced(name: str, settings: Any) -> None:
    settings = getattr(settings, "plan", settings)
    bfloat16 = getattr(settings, "bfloat16", False) or getattr(settings, "precision", "") == "bfloat16"
    launch.start_compiling(_FILES.get(name, name), settings, bfloat16)


CPU = Backend(
    name="cpu",
    operations={
        "convolve": conv.convolve,
        "convolve_transposed": conv.convolve_transposed,
        "product": matmul.product,
        "linear": linear_int16.linear,
        "attention": attention.attend,
        "max_pool": in_any_precision(pooling.max_pool),
        "activate": in_any_precision(activation.activate),
        "softmax": in_any_precision(softmax.softmax),
        "cross_entropy": in_any_precision(loss.cross_entropy),
        "layer_norm": in_any_precision(layer_norm.layer_norm),
        "batch_norm": in_any_precision(norm.batch_norm),
        "group_norm": in_any_precision(norm.group_norm),
        "take": in_any_precision(take.take),
        "rand": in_any_precision(rand),
        "norm": in_any_precision(newton_schulz.norm),
        "orthogonalize": in_any_precision(newton_schulz.ON_OUR_KERNELS.take),
    },
    precisions={
        "bfloat16": precision.measured("bfloat16"),
        "int16": precision.measured("int16"),  # for frozen linear layers
    },
    kernels={
        "convolution": Kernel(winograd.bind),
        "convolution_grad": Kernel(winograd.bind_gradient),
        "matmul": Kernel(matmul_kernel.bind, Reads.VIEWS),
        **dict.fromkeys(("moments", "normalize", "normalize_grad"), Kernel(norm_kernels.bind)),
        "attention": Kernel(attention.bind, Reads.VIEWS),
        "attention_grad": Kernel(attention.bind_gradient, Reads.VIEWS),
        "take": Kernel(take_kernel.bind, Reads.VIEWS),
        **dict.fromkeys(("layer_norm", "layer_norm_grad"), Kernel(layer_norm_kernels.bind)),
        **dict.fromkeys(("max_pool", "cross_entropy", "softmax"), Kernel(launch.AsLaunched())),
    },
    arithmetic=Arithmetic(
        launch.pointwise,
        loaded=(dtypes.float32, dtypes.bool, dtypes.uint8, dtypes.int32, dtypes.uint32),
        axes=MOST_AXES,
        buffers=MOST_BUFFERS,
        steps=MOST_STEPS,
        pieces=512,
        elements=math.inf,
        long_sum=1 << 17,
        few_sums=2048,
        sum_parts=16,
    ),
    traced=_traced,
)

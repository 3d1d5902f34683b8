"""Prints the kernels of a layer's step on the GPU that DEV names: python -m test.extra.kernels.portable.rendered

Each layer runs under a JIT with `accelerate` inside it, so its kernels are compiled after that block has ended.
"""

import json
import math
import sys
from unittest import mock

from tinygrad import Context, Tensor, TinyJit, nn
from tinygrad.device import Compiler
from tinygrad.engine import realize

from extra.nn import accelerate
from test.extra.kernels.cases import holding


def embed(table):
    layer = nn.Embedding(1, 1)
    layer.weight = table
    return layer(Tensor.arange(512) * 7)


def shortcuts(x, *filters):
    """Each sum has two readers, and too many operands for tinygrad to compute it twice."""
    x = x.conv2d(filters[0])
    for weight in filters[1:]:
        x = x + x.conv2d(weight)
    return x


IMAGES = 32, 64, 24, 24
LAYERS = {
    "plain": (lambda x, w: x.conv2d(w, padding=1), IMAGES, (64, 64, 3, 3)),
    "activated": (lambda x, w: x.conv2d(w, padding=1).relu(), IMAGES, (64, 64, 3, 3)),
    "strided": (lambda x, w: x.conv2d(w, stride=2, padding=1), IMAGES, (64, 64, 3, 3)),
    "few images": (lambda x, w: x.conv2d(w, padding=2, dilation=2), (2, 64, 24, 24), (64, 64, 3, 3)),
    "transposed": (lambda x, w: x.conv_transpose2d(w, stride=2, padding=1), IMAGES, (64, 64, 4, 4)),
    "depthwise": (lambda x, w: x.conv2d(w, groups=64, padding=1), IMAGES, (64, 1, 3, 3)),
    "norm": (holding(lambda: nn.BatchNorm(64)), (1 << 17, 64), (64,), (64,)),
    "embedding": (embed, (50_257, 64)),
    "shortcuts": (shortcuts, IMAGES, *[(64, 64, 1, 1)] * 6),
}


def described(program):
    estimates, launch = program.src[0].arg.estimates, program.arg
    return {
        "work": int(estimates.ops),
        "bytes": int(estimates.mem),
        "threads": math.prod(launch.global_size) * math.prod(launch.local_size),
        "source": program.src[2].arg,
    }


def kernels_of(layer, *shapes):
    @TinyJit
    def step(*inputs):
        with accelerate("bfloat16"), Context(TRAINING=1):
            y = layer(*inputs)
            Tensor.realize(*y.square().sum().gradient(*inputs))

    inputs = [Tensor.ones(shape).realize() for shape in shapes]
    step(*inputs)
    step(*inputs)
    with mock.patch.object(realize, "track_stats") as launched:
        step(*inputs)
    return [described(each.args[1].src[0]) for each in launched.call_args_list]


if __name__ == "__main__":
    sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": Compiler})
    print(json.dumps({name: kernels_of(*layer) for name, layer in LAYERS.items()}))

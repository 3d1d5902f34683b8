"""Compiles a twin's step for the GPU that DEV names, with no GPU, and counts its work beside what the net needs.

    DEV=NULL:METAL:Apple7 python -m test.support.compiled_twins NET PRECISION [BATCH]
    DEV=NULL:CUDA:sm_90 TINYFEED_KERNELS=triton python -m test.support.compiled_twins NET PRECISION

The need is PyTorch's count for the convolutions, matrix multiplications and attention, with nothing computed twice.
"arithmetic" is the work of all our kernels over that, so it includes the norms, activations and optimizer.
"""

import json
import math
import os
import re
import sys
from unittest import mock

os.environ.update(NULL_ALLOW_COPYOUT="1", JIT="2", PARALLEL="0")  # a compile worker would lack the stand-in for Metal

from tinygrad.device import Compiler
from tinygrad.engine import realize

from extra.nn import accelerate
from test.speed import twins
from test.support import machine_code

ITEM_BYTES = {"half": 2, "bfloat": 2, "char": 1, "bool": 1, "long": 8}


def _convolution_backward(dy, x, weight, *options, out_shape):
    """Each gradient costs what the forward pass does. PyTorch's own count forgets the groups."""
    is_transposed, wanted = options[4], options[7]
    pixels = x if is_transposed else dy
    return 2 * pixels[0] * math.prod(pixels[2:]) * math.prod(weight) * sum(wanted[:2])


def need(net, batch):
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with mock.patch("torch.inference_mode", torch.no_grad):  # under which it would count nothing
        step = twins.new_step("pytorch", net, batch)
    counter = FlopCounterMode(
        display=False, custom_mapping={torch.ops.aten.convolution_backward: _convolution_backward}
    )
    with sdpa_kernel(SDPBackend.MATH), counter:
        step()
    return counter.get_total_flops()


def programs_of_a_step(net, precision, batch):
    with accelerate(precision):
        step = twins.new_step("tinygrad", net, batch)
        step(), step()
        with mock.patch.object(realize, "track_stats") as launched:
            step()
    calls = [each.args[1] for each in launched.call_args_list]
    return [call.src[0] for call in calls if call.src[0].op.name == "PROGRAM"]


def _work(program):
    return int(program.src[0].arg.estimates.ops)


def _is_on_tensor_cores(program):
    """NULL gives tinygrad's float32 products to TF32, which a real GPU does not."""
    source = program.src[2].arg
    is_generated_so = "WMMA" in source and "tf32" not in source
    return is_generated_so or program.arg.name.removeprefix("triton_") in machine_code.PRODUCTS


def _threadgroup_bytes(source):
    arrays = re.findall(r"threadgroup .*?(\w+) \w+\[(\d+)\];", source)
    return sum(ITEM_BYTES.get(kind, 4) * int(size) for kind, size in arrays)


def main(net, precision, batch=None):
    sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": Compiler})
    programs, needed = programs_of_a_step(net, precision, batch and int(batch)), need(net, batch and int(batch))
    sources, work = [program.src[2].arg for program in programs], sum(map(_work, programs))
    on_cores = sum(_work(program) for program in programs if _is_on_tensor_cores(program))
    found = {
        "kernels": len(programs),
        "GB": sum(int(program.src[0].arg.estimates.mem) for program in programs) / 1e9,
        "need in GFLOP": needed / 1e9,
        "arithmetic": work / needed,
        "on tensor cores": on_cores / work,
        "doubles": sum(bool(re.search(r"\bdouble\b", source)) for source in sources),
        "most buffers": max(len(program.arg.globals) for program in programs),
        "most threadgroup bytes": max(map(_threadgroup_bytes, sources)),
        "triton": machine_code.of_all_kernels(),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs a preset at its real size on the NULL device, which compiles all its Triton kernels for the GPU that DEV names.

    DEV=NULL:CUDA:sm_90 python -m test.compiled_triton [mnist-]PRESET [PRECISION]

It prints, as JSON, the kernels, bytes and arithmetic of the last step, and what each kernel's machine code holds.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ.update(NULL_ALLOW_COPYOUT="1", TINYFEED_KERNELS="triton")

import numpy as np
from tinygrad import GlobalCounters

from extra.kernels.triton import finishing, fitness
from extra.trainer import fit, presets, step
from test.fake_cuda import cubin

DISASSEMBLER = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
PRODUCTS = "convolve", "input_gradient", "weight_gradient", "matmul"


def _turns(sizes):
    """Of a product's loop. A single one has nothing to overlap a copy with."""
    return -(-(sizes.span or sizes.y.taps * sizes.x.taps * sizes.channels) // sizes.block_k)


def described(job, program, folder):
    code = program.src[3].arg
    found = {"name": job.name, "spilled": cubin.needs(code, program.arg.name).spilled}
    if found["spilled"]:
        found["sizes"] = repr(job.parts[0].sizes)
    if job.name not in PRODUCTS:
        return found
    Path(folder, "kernel").write_bytes(code)
    text = subprocess.run(
        [DISASSEMBLER, "-c", Path(folder, "kernel")], capture_output=True, text=True, check=True
    ).stdout
    return found | {
        "tensor cores": sorted(set(re.findall(r"\bHG?MMA\b", text))),
        "asynchronous copies": "LDGSTS" in text,
        "has a loop": any(_turns(part.sizes) > 1 for part in job.parts),
    }


def main(name, precision="auto"):
    is_mnist = name.startswith("mnist-")
    recipe = presets.MNIST_PRESETS[name.removeprefix("mnist-")] if is_mnist else presets.PRESETS[name]
    x = np.resize(np.arange(251, dtype=np.uint8), (60_000, 1, 28, 28) if is_mnist else (50_000, 3, 32, 32))
    y, counts, usual = np.arange(len(x)) % 10, {}, step.Step.__call__

    def counted(self, *arguments, **options):
        GlobalCounters.reset()
        stop = usual(self, *arguments, **options)
        launches = [
            call.src[0].src[0].src if call.src[0].arg == "graph" else [call]
            for call in self._jits[0].captured.linear.src
        ]
        counts.update(kernels=sum(map(len, launches)), bytes=GlobalCounters.global_mem, ops=GlobalCounters.global_ops)
        return stop

    step.Step.__call__ = counted
    with tempfile.TemporaryDirectory() as folder:
        run = fit((x, y), test=(x[:2000], y[:2000]), recipe=recipe, precision=precision, out=folder)
        kernels = [described(job, program, folder) for (job, _), program in finishing._programs.items()]
    found = {"obstacle": fitness.obstacle("NULL"), "precision": run.result["precision"], "step": counts}
    print(json.dumps(found | {"kernels": kernels, "imported": sorted({"torch", "triton"} & set(sys.modules))}))


if __name__ == "__main__":
    main(*sys.argv[1:])

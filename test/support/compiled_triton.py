"""Runs a preset at its real size on the NULL device, which compiles all its Triton kernels for the GPU that DEV names.

    DEV=NULL:CUDA:sm_90 python -m test.support.compiled_triton [mnist-]PRESET [PRECISION]

It prints, as JSON, the kernels, bytes and arithmetic of the last step, and what each kernel's machine code holds.
"""

import json
import os
import sys
import tempfile

os.environ.update(NULL_ALLOW_COPYOUT="1", TINYFEED_KERNELS="triton")

import numpy as np
from tinygrad import GlobalCounters

from extra.kernels.triton import fitness
from extra.trainer import fit, presets, step
from test.support import machine_code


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
    found = {"obstacle": fitness.obstacle("NULL"), "precision": run.result["precision"], "step": counts}
    print(
        json.dumps(
            found
            | {"kernels": machine_code.of_all_kernels(), "imported": sorted({"torch", "triton"} & set(sys.modules))}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

"""What the machine code of the Triton kernels that this process has compiled holds."""

import importlib.util
import re
import subprocess
import tempfile
from pathlib import Path

from extra.kernels.triton import finishing
from test.fake_cuda import cubin

ATTENTION = "attention", "query_gradient", "key_gradient"
PRODUCTS = "convolve", "input_gradient", "weight_gradient", "matmul", *ATTENTION


def _has_a_loop(name, s):
    """A single turn has nothing to overlap a copy with."""
    if name in ATTENTION:
        return (s.queries if name == "key_gradient" else s.keys) > s.step
    return (s.span or s.taps * s.channels) > s.block_k


def _disassembled(code):
    program = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(code)
        return subprocess.run([program, "-c", file.name], capture_output=True, text=True, check=True).stdout


def _described(job, program):
    code = program.src[3].arg
    found = {"name": job.name, "spilled": cubin.needs(code, program.arg.name).spilled}
    if found["spilled"]:
        found["sizes"] = repr(job.parts[0].sizes)
    if job.name not in PRODUCTS:
        return found
    text = _disassembled(code)
    return found | {
        "tensor cores": sorted(set(re.findall(r"\bHG?MMA\b", text))),
        "asynchronous copies": "LDGSTS" in text,
        "has a loop": any(_has_a_loop(job.name, part.sizes) for part in job.parts),
    }


def of_all_kernels():
    return [_described(job, program) for (job, _), program in finishing._programs.items()]

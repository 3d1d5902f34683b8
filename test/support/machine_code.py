"""What the machine code of the Triton kernels that this process has compiled holds."""

import importlib.util
import itertools
import re
import subprocess
import tempfile
from pathlib import Path

from extra.kernels.triton import finishing
from test.fake_cuda import cubin

ATTENTION = "attention", "query_gradient", "key_gradient"
PRODUCTS = "convolve", "input_gradient", "weight_gradient", "matmul", *ATTENTION
INSTRUCTION_BYTES = 16


def _has_a_loop(name, s):
    """A single turn has nothing to overlap a copy with."""
    if name in ATTENTION:
        return (s.queries if name == "key_gradient" else s.keys) > s.step
    return (s.span or s.taps * s.channels) > s.block_k


def _disassembled(programs):
    """The text of each. They go through nvdisasm together, since its start takes as long as ten kernels."""
    if not programs:
        return []
    tool = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/nvdisasm"
    [architecture] = {program.arg.target.arch.replace("sm_", "SM") for program in programs}
    codes = [cubin.instructions(program.src[3].arg, program.arg.name) for program in programs]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"".join(codes))
        text = subprocess.check_output([tool, "--binary", architecture, "--no-dataflow", file.name], text=True)
    lines = re.findall(r"/\*[0-9a-f]+\*/(.*)", text)
    ends = [0, *itertools.accumulate(len(code) // INSTRUCTION_BYTES for code in codes)]
    assert len(lines) == ends[-1]
    return ["\n".join(lines[start:end]) for start, end in itertools.pairwise(ends)]


def _described(job, program, text):
    code = program.src[3].arg
    found = {"name": job.name, "spilled": cubin.needs(code, program.arg.name).spilled}
    if found["spilled"]:
        found["sizes"] = repr(job.parts[0].sizes)
    if job.name not in PRODUCTS:
        return found
    return found | {
        "tensor cores": sorted(set(re.findall(r"\bHG?MMA\b", text))),
        "asynchronous copies": "LDGSTS" in text,
        "has a loop": any(_has_a_loop(job.name, part.sizes) for part in job.parts),
    }


def of_all_kernels():
    kernels = {job: program for (job, _), program in finishing._programs.items()}
    products = {job: program for job, program in kernels.items() if job.name in PRODUCTS}
    texts = dict(zip(products, _disassembled(products.values()), strict=True))
    return [_described(job, program, texts.get(job)) for job, program in kernels.items()]

"""What the machine code of the presets' Triton kernels shows, with no GPU."""

import json
import re
import sys

import pytest

from test.fake_cuda.running import OLDEST_TRITON
from test.support import needs
from test.support.processes import NO_CHOICE, ROOT, run

pytestmark = [pytest.mark.slow, needs.triton]


def compiled(architecture, *arguments, env=None):
    usual = {"DEV": f"NULL:CUDA:sm_{architecture}", "PYTHONPATH": ROOT}
    command = sys.executable, "-m", "test.support.compiled_triton", *arguments
    found = json.loads(run(*command, env=NO_CHOICE | usual | (env or {})).stdout)
    assert (found["obstacle"], found["imported"]) == (None, [])
    assert [kernel for kernel in found["kernels"] if kernel["spilled"]] == []
    products = [kernel for kernel in found["kernels"] if "tensor cores" in kernel]
    assert {kernel["name"] for kernel in products} == {"convolve", "input_gradient", "weight_gradient", "matmul"}
    for kernel in products:
        assert ("HGMMA" if architecture == 90 else "HMMA") in kernel["tensor cores"], kernel
        assert kernel["asynchronous copies"] or not kernel["has a loop"], kernel
    return found


def assert_lean(step):
    assert 50 < step["kernels"] <= 100 and 3e9 < step["bytes"] <= 4.5e9 and 1.2e12 < step["ops"] <= 1.5e12


@pytest.mark.parametrize("architecture", [80, 89, 90, 120])
@pytest.mark.parametrize("preset", ["94", "quick", "94-cpu", "mnist-quick", "mnist-full"])
def test_products_use_tensor_cores_and_asynchronous_copies_and_nothing_spills(preset, architecture):
    found = compiled(architecture, preset, "float32" if "mnist" in preset else "auto")
    assert found["precision"] == ("float32" if "mnist" in preset else "half")
    if preset == "94":
        assert_lean(found["step"])


@pytest.mark.parametrize(("preset", "precision"), [("94", "bfloat16"), ("mnist-quick", "auto")])
def test_so_it_is_in_bfloat16(preset, precision):
    found = compiled(90, preset, precision)
    assert found["precision"] == "bfloat16" and found["step"]["kernels"] <= 100


@needs.yardstick("triton-3.6")
def test_so_it_is_with_the_oldest_triton():
    assert_lean(compiled(90, "94", env=OLDEST_TRITON)["step"])


def test_no_kernel_has_an_atomic_operation():
    sources = [path.read_text() for path in (ROOT / "extra/kernels/triton").rglob("*.py")]
    assert len(sources) > 20 and not re.findall(r"tl\.atomic|\batom\.|\bred\.", "".join(sources))

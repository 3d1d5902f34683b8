"""Each twin on the backends for GPUs: its first losses at a small size, and its work at its real one."""

import functools
import json
import sys

import numpy as np
import pytest

from test.fake_cuda.running import on_stand_in
from test.speed.twins import SMALL
from test.support import needs
from test.support.processes import NO_CHOICE, ROOT, run

pytestmark = pytest.mark.slow
NETS = pytest.mark.parametrize("net", SMALL)
FIRST_LOSSES = "-m", "test.support.first_losses"


def parsed(done):
    assert "own kernels" not in done.stderr and "portable" not in done.stderr
    return json.loads(done.stdout)


@functools.cache
def on_the_cpu(net):
    return parsed(run(sys.executable, *FIRST_LOSSES, net, "float32", env={"PYTHONPATH": ROOT}))


@needs.triton
@NETS
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("auto", 4e-2)])
def test_first_losses_on_the_stand_in(net, precision, tolerance):
    done = on_stand_in(*FIRST_LOSSES, net, precision)
    gap = np.abs(np.subtract(parsed(done), on_the_cpu(net))).max() / np.abs(on_the_cpu(net)).max()
    assert gap < tolerance and (precision == "float32" or gap > 1e-5) and done.launches["triton"] > 30


@needs.opencl
@NETS
def test_first_losses_on_opencl(net):
    env = NO_CHOICE | {"DEV": "CL", "NOOPT": 1, "PYTHONPATH": ROOT}
    found = parsed(run(sys.executable, *FIRST_LOSSES, net, "float32", env=env))
    np.testing.assert_allclose(found, on_the_cpu(net), 1e-4, 1e-4)


def counted(target, kernels, net, precision):
    env = NO_CHOICE | {"DEV": f"NULL:{target}", "TINYFEED_KERNELS": kernels, "PYTHONPATH": ROOT}
    return parsed(run(sys.executable, "-m", "test.support.compiled_twins", net, precision, env=env))


@needs.triton
@NETS
def test_work_on_triton(net):
    """Of the depthwise net's work, its norms and activations are 15%, and its depthwise layers 6%."""
    found = counted("CUDA:sm_90", "triton", net, "auto")
    most, least_on_tensor_cores = (1.17, 0.8) if net == "mobile" else (1.15, 0.9)
    assert 0.9 < found["arithmetic"] <= most and found["on tensor cores"] >= least_on_tensor_cores
    assert [kernel for kernel in found["triton"] if kernel["spilled"]] == []
    for kernel in (kernel for kernel in found["triton"] if "tensor cores" in kernel):
        assert "HGMMA" in kernel["tensor cores"] and (kernel["asynchronous copies"] or not kernel["has a loop"]), kernel


@NETS
def test_work_on_metal(net):
    """A cast to bfloat16 takes several integer operations there, which shows in the nets with the least to multiply."""
    found = counted("METAL:Apple7", "portable", net, "auto")
    most, least_on_tensor_cores = {"mobile": (1.47, 0.69), "audio": (1.23, 0.84)}.get(net, (1.15, 0.9))
    assert 0.9 < found["arithmetic"] <= most and found["on tensor cores"] >= least_on_tensor_cores
    assert found["doubles"] == 0 and found["most buffers"] <= 31 and found["most threadgroup bytes"] <= 32 << 10

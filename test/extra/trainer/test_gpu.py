"""What can be shown of the GPU path with no card: it runs on OpenCL, compiles for CUDA and renders for Metal."""

import json
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Context, Tensor, dtypes

from datasets import load
from extra import nn
from extra.nets import airbench
from extra.trainer import load_run
from test.needs import any_gpu
from test.processes import NO_CHOICE, python, tinyfeed
from test.runs import losses, noise, result

MOST_KERNELS = 280  # in a step of the 94 recipe
STEP = """
    import json, sys
    import numpy as np
    from tinygrad import GlobalCounters
    from tinygrad.device import Compiler
    from extra.trainer import inputs, model, presets, step
    from extra.system.world import World

    if "METAL" in sys.argv:
        sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": Compiler})
    sources, compile_cached = [], Compiler.compile_cached
    Compiler.compile_cached = lambda self, source: sources.append(source) or compile_cached(self, source)
    x, y = np.random.default_rng(0).integers(0, 256, (4000, 3, 32, 32), np.uint8), np.arange(4000) % 10
    data, full = inputs.gather_inputs((x, y), (x[:9], y[:9]), None, None), presets.PRESETS["94"]
    train = step.Step(model.ready_model(None, data, full, 0), full, data, 0, ("NULL",), World())
    arguments = next(train.feed.arguments(0))
    train()
    GlobalCounters.reset()
    train()
    cores = {kind: sum(f"_half_{kind}" in source for source in sources) for kind in ("half", "float")}
    found = {"kernels": GlobalCounters.kernel_count, "arguments": len(arguments), "half": train.half}
    print(json.dumps(found | {"half sums": cores["half"], "float sums": cores["float"]}))
"""


@pytest.mark.parametrize("target", ["CUDA:sm_80", "METAL:Apple7"])
def test_the_94_step_is_one_jit_in_half_precision_on_tensor_cores(target):
    env = NO_CHOICE | {"DEV": f"NULL:{target}", "JIT": 2, "PARALLEL": 0}
    if "CUDA" in target:
        if sys.platform != "linux":
            pytest.skip("NVRTC is for Linux")
        env["NVRTC_PATH"] = next(f.locate() for f in metadata.files("nvidia-cuda-nvrtc") if "libnvrtc.so" in f.name)
    found = json.loads(python(STEP, target.split(":")[0], env=env).stdout)
    assert found["half"] and found["arguments"] == 0 and 100 < found["kernels"] <= MOST_KERNELS
    assert found["half sums"] == 0 and found["float sums"] >= 16  # all the convolutions' products that differ in shape


def test_half_precision_gives_the_values_and_gradients_of_float32():
    x = np.random.default_rng(0).standard_normal((16, 3, 7, 6), np.float32)
    with Context(DEV="CPU", TRAINING=1):
        for conv in (nn.Conv2d(3, 8, 2), nn.Conv2dMaxPool(3, 8, 3, padding=1, bias=False)):
            conv.weight = Tensor(x[:8, :, : conv.weight.shape[2], : conv.weight.shape[2]].round())
            found = []
            for kind in (
                dtypes.half,
                dtypes.float,
            ):  # of numbers whose sums a half holds exactly, or the pool may differ
                y = airbench._convolve(conv, (source := Tensor((x * 64).round() / 64)).cast(kind))
                grads = y.float().square().mean().gradient(source, conv.weight)
                found.append([tensor.numpy() for tensor in (y, *grads)])
            assert [array.dtype for array in found[0]] == [np.float16, np.float32, np.float32]
            for half, full in zip(*found, strict=True):
                assert np.linalg.norm(half - full) < 2e-3 * np.linalg.norm(full)


def test_half_precision_can_be_sharded():
    with Context(DEV="CPU", TRAINING=1):
        conv, x = nn.Conv2dMaxPool(2, 4, 3, padding=1, bias=False), np.arange(64, dtype=np.float16).reshape(2, 2, 4, 4)
        found = []
        for devices in (("CPU",), ("CPU", "CPU:1")):
            conv.weight = Tensor(np.arange(72, dtype=np.float32).reshape(4, 2, 3, 3) % 3).shard(devices)
            y = airbench._convolve(conv, Tensor(x / 64).shard(devices, 0)).float()
            found.append([y.numpy(), y.sum().gradient(conv.weight)[0].numpy()])
        np.testing.assert_equal(*found)


@any_gpu
def test_gpu_1_trains_as_the_cpu_does_and_its_run_opens_there():
    for out, variable in (("cpu", "CPU"), ("gpu", "GPU")):
        said = tinyfeed(*noise(), "--steps", 10, "--flip", "--out", out, env=NO_CHOICE | {variable: 1}).stderr
    backend = result("gpu")["backend"]
    assert backend != "CPU" and f"backend {backend}" in said.splitlines()[0] and Path("gpu/report.html").exists()
    np.testing.assert_allclose(losses("gpu"), losses("cpu"), 1e-4)
    x = load("noise.npz").test.x
    np.testing.assert_allclose(load_run("gpu").logits(x), load_run("cpu").logits(x), atol=1e-4)

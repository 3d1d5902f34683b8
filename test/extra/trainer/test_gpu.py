"""What can be shown of the GPU path with no card: it runs on OpenCL, compiles for CUDA and renders for Metal."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tinygrad import Context, GlobalCounters, Tensor
from tinygrad.nn.state import get_parameters, get_state_dict

from datasets import load
from extra import nn
from extra.kernels import precision
from extra.nets import airbench
from extra.nets.weights import place, set_values
from extra.trainer import load_run
from test.support.compiled import tiny
from test.support.needs import any_gpu
from test.support.processes import NO_CHOICE, ROOT, run, tinyfeed
from test.support.runs import losses, noise, result
from test.support.texts import TINY_FLAGS, written

pytestmark = pytest.mark.slow
# To train, and to predict. The ViT's positions are resized, and so are the images in the first step of `94-cpu`.
MOST_KERNELS = {"94": (280, 30), "quick": (280, 30), "94-cpu": (280, 30), "resnet": (240, 30), "vit": (400, 80)}
FEWEST_KERNELS = 100, 5  # likewise. With fewer, a part of the step was not compiled


def compiled_for(target, *arguments):
    if "CUDA" in target and sys.platform != "linux":
        pytest.skip("NVRTC is for Linux")
    env = NO_CHOICE | dict.fromkeys(("NVRTC_PATH", "LD_LIBRARY_PATH")) | {"CUDA_PATH": "/nowhere", "PYTHONPATH": ROOT}
    env |= {"DEV": f"NULL:{target}", "JIT": 2, "PARALLEL": 0}  # a compile worker would lack the stand-in for Metal
    return json.loads(run(sys.executable, "-m", "test.support.compiled", *arguments, env=env).stdout)


@pytest.mark.parametrize("target", ["CUDA:sm_90", "METAL:Apple7"])
def test_a_gpts_step_its_score_and_its_cache_compile(target):
    found = compiled_for(target, "gpt")
    assert list(found) == ["train", "score", "generate"]
    assert found["train"]["kernels"] > FEWEST_KERNELS[0] and all(step["kernels"] > 20 for step in found.values())
    assert all(step["copies"] <= 3 for step in found.values())  # only the batch


@pytest.mark.parametrize(
    ("net", "target"),
    [
        *(("94", "CUDA:sm_90"), ("quick", "CUDA:sm_80"), ("resnet", "CUDA:sm_75"), ("vit", "CUDA:sm_120")),
        ("94-cpu", "CUDA:sm_86"),
        *(("quick:tags", "CUDA:sm_80"), ("vit:numbers", "CUDA:sm_90")),
        *(("quick:numbers", "METAL:Apple7"), ("vit:tags", "METAL:Apple7")),
        *((net, "METAL:Apple7") for net in MOST_KERNELS),
    ],
)
def test_the_steps_compile_to_few_kernels_on_tensor_cores(net, target):
    family = net.partition(":")[0]
    steps = ["train", "half", "float32", *["features"] * (family in ("resnet", "vit"))]
    found = compiled_for(target, net, *steps)
    assert list(found) == steps
    for name, step in found.items():
        assert FEWEST_KERNELS[name != "train"] < step["kernels"] <= MOST_KERNELS[family][name != "train"], name
        assert step["half sums"] == 0, name
        assert step["copies"] <= (name != "train"), name  # only the images, where they are not on the card already
        assert name == "float32" or step["on tensor cores"] > (0.85 if name == "train" else 0.75), name


def gradient_in(kind, net, x):
    with Context(TRAINING=1), nn.for_run(kind):
        loss = net(Tensor(x)).sparse_categorical_crossentropy(Tensor(np.arange(len(x)) % 10), reduction="sum")
        Tensor.realize(*(grads := loss.gradient(*(tensor for tensor in get_parameters(net) if tensor.is_param))))
    return np.concatenate([grad.numpy().ravel() for grad in grads])


@pytest.mark.parametrize("marked", [False, True], ids=["constant channels", "a red mark"])
def test_grey_scans_stored_as_rgb_overflow_nothing_in_half_precision(marked, portable):
    x = np.random.default_rng(0).standard_normal((8, 1, 5, 5), np.float32).repeat(3, 1)
    (net := airbench.Net.of(3, [32], 10)).initialize(0, x)
    x[0, :, 2, 2] += np.array([30, -30, -30]) * marked
    assert (net.whiten.conv(Tensor(x)).abs().max().item() > 256) == marked
    assert np.isfinite(gradient_in("half", net, x)).all()


@pytest.mark.parametrize("family", ["resnet", "vit"])
def test_pretrained_nets_have_the_same_gradients_in_half_precision(family, portable):
    net, rng = tiny(family, width=8), np.random.default_rng(0)
    state = {name: tensor for name, tensor in get_state_dict(net).items() if tensor.is_param}
    set_values(state, {name: rng.normal(t.ndim == 1, t[0].numel() ** -0.5 / 2, t.shape) for name, t in state.items()})
    x = rng.standard_normal((4, 3, 16, 16), np.float32)
    rounded, full = (gradient_in(kind, net, x) for kind in ("half", "float32"))
    assert 1e-5 * np.linalg.norm(full) < np.linalg.norm(rounded - full) < 0.03 * np.linalg.norm(full)


def test_half_precision_gives_the_values_and_gradients_of_float32(portable):
    x = np.random.default_rng(0).standard_normal((16, 3, 7, 6), np.float32)
    for conv in (nn.Conv2d(3, 8, 2), nn.Conv2dMaxPool(3, 8, 3, padding=1, bias=False)):
        conv.weight = Tensor(x[:8, :, : conv.weight.shape[2], : conv.weight.shape[2]].round())
        found = []
        for kind in ("half", "float32"):
            with Context(TRAINING=1), nn.for_run(kind):
                y = conv(source := Tensor((x * 64).round() / 64))  # a half holds their sums, or the pool may differ
            found.append([tensor.numpy() for tensor in (y, *y.square().mean().gradient(source, conv.weight))])
        assert [array.dtype for array in found[0]] == [np.float32] * 3
        assert not np.array_equal(found[0][1], found[1][1])
        for rounded, full in zip(*found, strict=True):
            assert np.linalg.norm(rounded - full) < 2e-3 * np.linalg.norm(full)


def test_half_precision_saturates(portable):
    conv = nn.Conv2d(1, 2, 1, bias=False)
    conv.weight = Tensor([300.0, -300]).reshape(2, 1, 1, 1)
    with nn.for_run("half"):
        assert conv(Tensor.full((1, 1, 1, 1), 300.0)).flatten().tolist() == [65504, -65504]


@pytest.mark.parametrize(("sides", "gain"), [((31, 31), 5), ((15, 8), 2), ((6, 7), 1)])  # tinygrad simplifies the last
def test_the_pool_in_half_precision_is_tinygrads_for_less_work(sides, gain, portable):
    x, found, work = np.random.default_rng(0).integers(0, 9, (4, 8, *sides)).astype(np.float16), [], []  # with ties
    for pool in (nn.max_pool2d, Tensor.max_pool2d):
        y, before = pool(source := Tensor(x, "CPU").realize()), GlobalCounters.global_ops
        found.append([tensor.numpy() for tensor in (*y.square().sum().gradient(source), y)])
        work.append(GlobalCounters.global_ops - before)
    np.testing.assert_equal(*found)
    assert 0 < work[0] <= work[1] / gain


@pytest.mark.parametrize("devices", [("CPU",), ("CPU", "CPU:1")])
def test_batch_norm_in_half_precision_is_pytorchs(devices, portable):
    x, slope = np.random.default_rng(0).normal(1, 2, (2, 4, 3, 5, 2)).astype(np.float32)
    ours, theirs = nn.BatchNorm(3), torch.nn.BatchNorm2d(3).double()
    place(get_parameters(ours), devices)
    with Context(TRAINING=1), nn.for_run("half"):
        y = ours(source := Tensor(x, "CPU").shard(devices, 0))
        [grad] = (y.float() * Tensor(slope, "CPU").shard(devices, 0)).sum().gradient(source)
        Tensor.realize(y, grad, ours.running_var)
    (expected := theirs(source := torch.tensor(x).double().requires_grad_())).backward(torch.tensor(slope))
    for found, right in ((y, expected.detach()), (grad, source.grad), (ours.running_var, theirs.running_var)):
        np.testing.assert_allclose(found.numpy(), right, atol=3e-3)


@pytest.mark.parametrize(("eps", "used"), [(1e-12, 1e-4), (1e-5, 1e-5)])
def test_only_an_epsilon_that_half_precision_cannot_hold_is_raised(eps, used, portable):
    x, layer = np.float32([[1e-3], [-1e-3]]), nn.BatchNorm(1, eps)
    with Context(TRAINING=1), nn.for_run("half"):
        np.testing.assert_allclose(layer(Tensor(x)).numpy(), x / np.sqrt(1e-6 + used), 1e-5)
    assert layer.eps == eps and layer.num_batches_tracked.item() == 1
    assert precision.suited_norm(layer, "float32") is layer


def test_half_precision_can_be_sharded(portable):
    with Context(TRAINING=1), nn.for_run("half"):
        conv, x = nn.Conv2dMaxPool(2, 4, 3, padding=1, bias=False), np.arange(64, dtype=np.float32).reshape(2, 2, 4, 4)
        found = []
        for devices in (("CPU",), ("CPU", "CPU:1")):
            conv.weight = Tensor(np.arange(72, dtype=np.float32).reshape(4, 2, 3, 3) % 3).shard(devices)
            y = conv(Tensor(x / 64).shard(devices, 0))
            found.append([y.numpy(), y.sum().gradient(conv.weight)[0].numpy()])
        np.testing.assert_equal(*found)


@any_gpu
def test_gpu_1_trains_as_the_cpu_does_and_its_run_opens_there():
    for out, variable in (("cpu", "CPU"), ("gpu", "GPU")):
        said = tinyfeed(
            *noise(), "--steps", 10, "--flip", "--precision", "float32", "--out", out, env=NO_CHOICE | {variable: 1}
        ).stderr
    backend = result("gpu")["backend"]
    assert backend != "CPU" and f"backend {backend}" in said.splitlines()[0] and Path("gpu/report.html").exists()
    np.testing.assert_allclose(losses("gpu"), losses("cpu"), 1e-4)
    x = load("noise.npz").test.x
    np.testing.assert_allclose(load_run("gpu").logits(x), load_run("cpu").logits(x), atol=1e-4)


@any_gpu
def test_gpu_1_trains_a_gpt_and_writes_as_the_cpu_does():
    flags, said = ("--data", written("a.txt"), *TINY_FLAGS, "--steps", 10, "--set", "dropout=0.1"), []
    for out, variable in (("cpu", "CPU"), ("gpu", "GPU")):
        tinyfeed("train-gpt", *flags, "--out", out, env=(env := NO_CHOICE | {variable: 1}))
        said.append(tinyfeed("generate", "cpu", "--length", 40, env=env).stdout)
    assert result("gpu")["backend"] != "CPU" and said[0] == said[1] and len(said[0]) == 41
    np.testing.assert_allclose(*([*losses(out), result(out)["loss"]] for out in ("gpu", "cpu")), 1e-3)

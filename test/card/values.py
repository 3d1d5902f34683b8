"""The stages that check values."""

import math
import os
import shutil
import subprocess
import sys

import numpy as np
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_state_dict

from extra.kernels.choice import backend_for
from extra.nets import weights
from extra.nets.airbench import Net
from extra.nn import for_run
from extra.runtime import backend
from test import card
from test.support import runs
from test.support.processes import CLI, run, start, wait_for

# Of all the gradients together, against float64. In low precision a pool may choose another pixel.
TOLERANCES = {"float32": 1e-3, "half": 0.1, "bfloat16": 0.25}
BATCH = 32


def precisions(device):
    offered = backend_for(device).precisions
    return [
        "float32",
        *(name for name in ("half", "bfloat16") if name in offered and not offered[name].obstacle(device)),
    ]


def _net_and_images(small):
    x = np.random.default_rng(0).standard_normal((BATCH, 3, *[9 if small else 32] * 2), np.float32)
    net = Net.of(3, (16,) if small else (64, 256, 256), 10)
    net.initialize(0, x)
    return net, x


def _gradients(net, x, precision):
    trained = {name: tensor for name, tensor in get_state_dict(net).items() if tensor.is_param}
    with Context(TRAINING=1), for_run(precision):
        labels = Tensor(np.arange(BATCH, dtype=np.int32) % 10)
        loss = net(Tensor(x)).sparse_categorical_crossentropy(labels, reduction="sum")
        Tensor.realize(*(grads := loss.gradient(*trained.values())))
    return {name: grad.numpy() for name, grad in zip(trained, grads, strict=True)}


def _gradients_by_pytorch(net, x):
    import torch

    from test.support import reference

    twin = reference.Net(3, net.architecture["widths"], 10).double()
    twin.load_state_dict({name: torch.tensor(array) for name, array in weights.values_of(net).items()})
    logits = twin(torch.tensor(x).double())
    torch.nn.functional.cross_entropy(logits, torch.arange(BATCH) % 10, reduction="sum").backward()
    return {name: weight.grad.numpy() for name, weight in twin.named_parameters() if weight.requires_grad}


def values(setting):
    """The gradients of the `94` preset's net in each precision, against PyTorch's in float64."""
    net, x = _net_and_images(setting.small)
    expected, errors = _gradients_by_pytorch(net, x), {}
    for precision in precisions(backend.default_device()):
        found = _gradients(net, x, precision)
        ours, theirs = (np.concatenate([each[name].ravel() for name in expected]) for each in (found, expected))
        errors[precision] = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    ok = all(error < TOLERANCES[precision] for precision, error in errors.items())
    return {"ok": ok, "relative errors": {name: e if math.isfinite(e) else "NaN" for name, e in errors.items()}}


def sanitizer(setting):
    """Those gradients again under NVIDIA's checker of addresses, with each buffer allocated on its own."""
    program = shutil.which("compute-sanitizer", path=os.pathsep.join([os.environ["PATH"], "/usr/local/cuda/bin"]))
    if not program or not backend.default_device().startswith("CUDA") or "FAKE_CUDA" in os.environ:
        return {"ok": True, "ran": False}
    command = [program, "--error-exitcode=1", *card.python(), "-m", "test.card.values", *["small"] * setting.small]
    done = subprocess.run(command, env=os.environ | {"NO_MEMORY_PLANNER": "1"}, capture_output=True, errors="replace")
    return {"ok": not done.returncode, "ran": True, "said": (done.stdout[:1500] + done.stderr[-500:]).strip()}


def cases(setting):
    """The table of operation cases, with its odd shapes."""
    from test.extra.kernels import running

    wrong = {}
    for precision in precisions(backend.default_device()):
        pattern = "wide linear" if setting.small else "" if precision == "float32" else running.SOME
        wrong[precision] = running.wrong(dict(running.outcomes(precision, pattern)), precision)
    return {"ok": not any(wrong.values()), "wrong": wrong}


def resume(setting):
    """A run that is killed goes on to the same bits."""
    whole, cut = setting.scratch / "whole", setting.scratch / "cut"
    precision = "half" if "half" in precisions(backend.default_device()) else "float32"
    command = (
        *card.python(),
        CLI,
        *runs.SMALL,
        "--precision",
        precision,
        "--steps",
        200,
        "--checkpoint-every",
        5,
        "--out",
    )
    run(*command, whole)
    process = start(*command, cut)
    wait_for(lambda: runs.checkpoints(cut), process)
    process.kill()
    process.communicate()
    run(*command, cut, "--resume")
    first, second, step = runs.weights(whole), runs.weights(cut), runs.result(cut)["resumed_from_step"]
    same = all(np.array_equal(first[name], second[name]) for name in first)
    return {"ok": same and step > 0, "same bits": same, "resumed from step": step}


if __name__ == "__main__":
    for precision in precisions(backend.default_device()):
        _gradients(*_net_and_images("small" in sys.argv), precision)

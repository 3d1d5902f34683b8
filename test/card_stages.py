"""The stages of test.card. Each prints one line of JSON."""

import importlib.util
import itertools
import json
import math
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from tinygrad import Context, Tensor
from tinygrad.codegen.opt import search
from tinygrad.nn.state import get_parameters

from datasets import DatasetError, fetch_tokens, load
from extra.nets import weights
from extra.nets.airbench import Net
from extra.nn import accelerate
from extra.runtime import backend, internals, selftest
from extra.trainer import fit
from extra.trainer.hooks import Hooks
from extra.trainer.image_plan import plan_steps
from extra.trainer.inputs import gather_inputs
from extra.trainer.presets import PRESETS
from extra.trainer.step import Step
from extra.trainer.text.planning import plan_text
from extra.trainer.text.splits import gather_text
from test import runs, texts
from test.processes import CLI, start, tinyfeed, wait_for
from test.sources import arrays, npz
from test.speed import twins

# Of all the gradients together, against the CPU's in float32. In low precision a pool may choose another pixel.
TOLERANCES = {"float32": 1e-3, "half": 0.1, "bfloat16": 0.25}
FIRST_STEPS, FLOAT32 = 5, {"precision": "float32"}
LOSS_TOLERANCES = {"float32": 5e-3, "half": 0.02, "bfloat16": 0.02}  # of each of those steps, likewise
searches = []  # the seconds that BEAM took for each kernel


def time_searches(small):
    """A `small` run searches for only three kernels, among a few choices."""
    usual = search.beam_search

    def timed(kernel, *others):
        if small and len(searches) == 3:
            return kernel
        started, best = time.perf_counter(), usual(kernel, *others)
        searches.append(time.perf_counter() - started)
        return best

    search.beam_search, search.actions = timed, search.actions[: 4 if small else None]


def open_backend(*_):
    device = backend.default_device()
    return {"ok": True, "backend": device, "hardware": backend.describe(device), "renderer": selftest.renderer(device)}


def _gradient(device, precision, small):
    x = np.random.default_rng(0).standard_normal((32, 3, *[9 if small else 32] * 2), np.float32)
    net = Net.of(3, (16,) if small else (32, 64, 64), 10)
    net.initialize(0, x)
    weights.place(get_parameters(net), (device,))
    half, images = precision == "half", Tensor(x, device)
    with Context(TRAINING=1, TC_OPT=2 * half), accelerate("float32" if half else precision):
        labels = Tensor(np.arange(32, dtype=np.int32) % 10, device)
        loss = net(images.half() if half else images).sparse_categorical_crossentropy(labels, reduction="sum")
        Tensor.realize(*(grads := loss.gradient(*(tensor for tensor in get_parameters(net) if tensor.is_param))))
    return np.concatenate([grad.numpy().ravel() for grad in grads])


def gradients(scratch, data, small):
    device = backend.default_device()
    lower = ["bfloat16"] if backend.is_cpu(device) else ["half"] * internals.has_half(device)
    expected = _gradient("CPU", "float32", small)
    errors = {
        precision: float(np.linalg.norm(_gradient(device, precision, small) - expected) / np.linalg.norm(expected))
        for precision in ("float32", *lower)
    }
    ok = all(error < TOLERANCES[precision] for precision, error in errors.items())
    return {
        "ok": ok,
        "relative errors": {name: error if math.isfinite(error) else "NaN" for name, error in errors.items()},
    }


def resume(scratch, data, small):
    flags, whole, cut = (*runs.SMALL, "--steps", 200, "--checkpoint-every", 5, "--out"), f"{scratch}/a", f"{scratch}/b"
    tinyfeed(*flags, whole)
    process = start(sys.executable, CLI, *flags, cut)
    wait_for(lambda: runs.checkpoints(cut), process)
    process.kill()
    process.communicate()
    tinyfeed(*flags, cut, "--resume")
    first, second, step = runs.weights(whole), runs.weights(cut), runs.result(cut)["resumed_from_step"]
    same = all(np.array_equal(first[name], second[name]) for name in first)
    return {"ok": same and step > 0, "same bits": same, "resumed from step": step}


def _pytorch_device():
    """None where PyTorch is absent, or cannot use the card that we use."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    name = backend.default_device().split(":")[0]
    if name in ("CUDA", "NV", "AMD") and torch.cuda.is_available():
        return "cuda"
    return {"METAL": "mps" if torch.backends.mps.is_available() else None, "CPU": "cpu"}.get(name)


def patterns(shape, counts):
    """Noise over a pattern for each class, so that a net which works learns it within a few steps."""
    marks = np.random.default_rng(1).integers(0, 2, (10, shape[0], 3, 3), np.uint8) * np.uint8(128)
    marks = marks.repeat(-(-shape[1] // 3), 2).repeat(-(-shape[2] // 3), 3)[..., : shape[1], : shape[2]]
    return {split: (x // 2 + marks[y], y) for split, (x, y) in arrays(shape, counts).items()}


def has_learnt(result, real):
    """Chance is 10%."""
    return result["accuracy"] > (0.9 if real else 0.8)


def _first_losses_on_cpu(plan):
    with Context(DEV="CPU", BEAM=0):
        step = Step(plan())
        for arguments in itertools.islice(step.feed.arguments(0), FIRST_STEPS):
            step(*arguments)
        assert step.devices == ("CPU",)
        return step.read()[:, 0]


def _gap_from_cpu(out, plan):
    """The largest, among the first losses of the run in `out`. `plan` makes that run's plan in float32."""
    return float(np.abs(np.divide(runs.losses(out)[:FIRST_STEPS], _first_losses_on_cpu(plan)) - 1).max())


def preset_94(scratch, source, small):
    recipe = PRESETS["94"]
    if small:
        recipe = replace(recipe, widths=(16,), batch_size=32, steps=40, muon_lr=0.03, flip=False, tta=False, adapt=())
    try:
        data = None if small else load(source)
    except DatasetError:
        if source != "cifar10":
            raise
        data = None
    shape, counts = ((3, 9, 9), (320, 50)) if small else ((3, 32, 32), (50_000, 1000))
    real = data is not None
    data = data or load(npz(f"{scratch}/patterns.npz", patterns(shape, counts)), cache_dir=scratch)
    searched, out = [], tempfile.mkdtemp(dir=scratch)  # for each step, the seconds of search up to it
    run = fit(data, recipe=recipe, out=out, callbacks=[lambda _: searched.append(sum(searches))])
    found = {key: run.result[key] for key in ("precision", "images_per_second")}
    found["train_seconds"] = run.result["train_seconds"] - searched[-1]
    gap = _gap_from_cpu(out, lambda: plan_steps(gather_inputs(data, None, None, None), recipe, FLOAT32))
    found["first losses against the CPU's"] = gap
    found |= {"data": source if real else "patterns", "accuracy": run.result["accuracy"] if real else None}
    if device := _pytorch_device():
        from test.speed import pytorch_run

        theirs = pytorch_run.train(data, recipe, device, autocast=run.result["precision"] != "float32")
        found["pytorch"] = theirs | {"device": device, "accuracy": theirs["accuracy"] if real else None}
    return {"ok": has_learnt(run.result, real) and gap < LOSS_TOLERANCES[found["precision"]], "pytorch": None} | found


def gpt(scratch, data, small):
    """The default preset on made-up prose, whose 14 words it must learn to spell: guessing has a loss of about 3."""
    tokens = fetch_tokens(texts.written(scratch / "prose.txt", texts.prose(200_000)), cache_dir=scratch)
    keywords, out = texts.TINY if small else FLOAT32, tempfile.mkdtemp(dir=scratch)
    run, text = fit(tokens, out=out, **keywords), gather_text(tokens, None, None, None, None, Hooks())
    gap = _gap_from_cpu(out, lambda: plan_text(text, "quick", keywords, None, Hooks(), 0, 1, {}))
    written = tokens.encode("the " + run.generate("the ", run.context - 4, temperature=0))
    logits = run.logits(written[None])[0, 3:-1]
    agrees = np.allclose(logits[np.arange(len(logits)), written[4:]], logits.max(1), atol=1e-3)
    found = {key: run.result[key] for key in ("precision", "tokens_per_second", "train_seconds", "loss")}
    found |= {"first losses against the CPU's": gap, "its cache writes the likeliest tokens": agrees}
    return {"ok": found["loss"] < 1.5 and gap < LOSS_TOLERANCES["float32"] and agrees} | found


def _timed(side, net, small):
    batch = 2 if small else 64
    step = twins.new_step(side, net, batch)
    losses, started = [step() for _ in range(3)], time.perf_counter()
    while len(losses) < 5 or time.perf_counter() - started < 3 * (not small):
        losses.append(step())
    return {
        "images_per_second": (len(losses) - 3) * batch / (time.perf_counter() - started),
        "learns": losses[-1] < losses[0],
    }


def twin(net):
    def stage(scratch, data, small):
        name = f"small-{net}" if small else net
        with accelerate():
            ours = _timed("tinygrad", name, small)
        theirs = _timed("pytorch", name, small) if _pytorch_device() else None
        return {"ok": ours["learns"], **ours, "precision": "float32", "pytorch": theirs}

    return stage


STAGES = {"backend": open_backend, "gradients": gradients, "resume": resume, "94": preset_94, "beam": preset_94}
STAGES |= {"gpt": gpt} | {net: twin(net) for net in ("resnet", "vit")}

if __name__ == "__main__":
    name, scratch, data, *small = sys.argv[1:]
    time_searches(bool(small))
    print(json.dumps(STAGES[name](Path(scratch), data, bool(small)) | {"search_seconds": sum(searches)}))

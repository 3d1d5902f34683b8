"""The stages that train, beside PyTorch."""

import importlib.util
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from unittest import mock

import numpy as np
from tinygrad import Context, GlobalCounters, Tensor
from tinygrad.device import Buffer

from datasets import DatasetError, fetch_tokens, load
from extra import augment
from extra.nets.weights import values_of
from extra.runtime import backend
from extra.trainer import fit
from extra.trainer.images.feed import Streamed
from extra.trainer.presets import PRESETS
from test import card
from test.support import runs, texts
from test.support.plans import plan_of, step_of
from test.support.processes import ROOT, run
from test.support.sources import arrays, npz

FIRST_STEPS = 5
LOSS_TOLERANCES = {"float32": 5e-3, "half": 0.02, "bfloat16": 0.02}  # of each of those steps
SMALL = {"widths": (16,), "batch_size": 32, "steps": 40, "muon_lr": 0.03, "flip": False, "tta": False, "adapt": ()}


def pytorch_device(setting):
    """None where PyTorch is absent, or cannot use our GPU. A small run only shows that it works, so the CPU will do."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    name = backend.default_device().split(":")[0]
    if name in ("CUDA", "NV", "AMD") and torch.cuda.is_available():
        return "cuda"
    if name == "METAL" and torch.backends.mps.is_available():
        return "mps"
    return "cpu" if name == "CPU" or setting.small else None


def patterns(shape, counts):
    """Noise over a pattern for each class, so that a net which works learns it within a few steps."""
    marks = np.random.default_rng(1).integers(0, 2, (10, shape[0], 3, 3), np.uint8) * np.uint8(128)
    marks = marks.repeat(-(-shape[1] // 3), 2).repeat(-(-shape[2] // 3), 3)[..., : shape[1], : shape[2]]
    return {split: (x // 2 + marks[y], y) for split, (x, y) in arrays(shape, counts).items()}


def data_of(setting):
    """The set, and the name or path that it is loaded from."""
    try:
        if not setting.small:
            return load(setting.data), setting.data
    except DatasetError:
        if setting.data != "cifar10":
            raise
    path = setting.scratch / "patterns.npz"
    if not path.exists():
        npz(path, patterns(*(((3, 9, 9), (320, 50)) if setting.small else ((3, 32, 32), (50_000, 10_000)))))
    os.environ["TINYFEED_CACHE"] = str(setting.scratch)
    return load(path), str(path)


def _changes(setting):
    return SMALL if setting.small else {}


def plan(setting, data):
    return plan_of(data, recipe=replace(PRESETS["94"], **_changes(setting)))


def first_losses_by_pytorch(planned, device):
    """From the same weights, on the same batches, which tinygrad's own kernels make."""
    import torch

    from test.support import reference

    net = reference.Net(3, planned.recipe.widths, len(planned.splits.task.names))
    net.load_state_dict({name: torch.tensor(array) for name, array in values_of(planned.model).items()})
    trainer, feed, losses = reference.Trainer(net.to(device), planned.recipe, planned.steps), Streamed(planned), []
    with mock.patch.dict(os.environ, TINYFEED_KERNELS="portable"):
        for step, (x, y, rows) in zip(range(FIRST_STEPS), feed.arguments(0), strict=False):
            draws = augment.Draws(rows, Tensor([step]), Tensor([planned.seed]))
            batch = feed.prepared(x, y, rows, draws, Tensor([0]), planned.preparation.shape[1:])
            x, y = (torch.tensor(column.numpy(), device=device) for column in batch)
            losses.append(trainer.step(x, y.long()).item())
    return losses


def _gap(out, expected):
    return float(np.abs(np.divide(runs.losses(out)[:FIRST_STEPS], expected) - 1).max())


def _peak_bytes(call):
    """The most that tinygrad held on the device during the call."""
    device, usual, peaks = backend.default_device(), Buffer.allocate, [0]

    def allocate(buffer, *arguments, **options):
        usual(buffer, *arguments, **options)
        peaks.append(GlobalCounters.mem_used_per_device[device])
        return buffer

    with mock.patch.object(Buffer, "allocate", allocate):
        call()
    return max(peaks)


def _timed_command(*command, **options):
    started = time.perf_counter()
    return run(*command, **options).stdout, time.perf_counter() - started


def preset_94(setting):
    """A first run, which compiles, and then the whole command with warm caches. Chance is 10%."""
    (data, source), first, second = data_of(setting), *(tempfile.mkdtemp(dir=setting.scratch) for _ in range(2))
    peak = _peak_bytes(lambda: fit(data, recipe=replace(PRESETS["94"], **_changes(setting)), out=first))
    flags = [f"--set={name}={''.join(map(str, v)) if type(v) is tuple else v}" for name, v in _changes(setting).items()]
    script = ROOT / "examples/train_cifar.py", "--preset", "94", "--data", source, "--out", second, *flags
    _, seconds = _timed_command(*card.python(), *script)
    result, is_real = runs.result(second), source == setting.data
    gap = _gap(first, first_losses_by_pytorch(plan(setting, data), pytorch_device(setting) or "cpu"))
    has_learnt = min(runs.result(first)["accuracy"], result["accuracy"]) > (0.9 if is_real else 0.8)
    return {
        "ok": has_learnt and gap < LOSS_TOLERANCES[result["precision"]],
        "data": source if is_real else "patterns",
        "first losses against PyTorch's": gap,
        **{key: result[key] for key in ("precision", "accuracy", "images_per_second", "train_seconds")},
        "train_seconds with compiling": runs.result(first)["train_seconds"],
        "command_seconds": seconds,
        "peak_bytes": peak,
    }


def _by_pytorch(setting, *flags):
    if not (device := pytorch_device(setting)):
        return {"ok": True, "pytorch": None}
    script = "-m", "test.speed.pytorch_run", data_of(setting)[1], "94", "float32" if device == "cpu" else "half"
    words = "--device", device, "--set", json.dumps(_changes(setting)), *flags
    said, seconds = _timed_command(sys.executable, *script, *words, env={"CC": None})
    return {
        "ok": True,
        "pytorch": json.loads(said) | {"device": device} | ({} if flags else {"command_seconds": seconds}),
    }


def eager(setting):
    """The same run as a whole PyTorch script: in half precision, channels-last, and with `cudnn.benchmark`."""
    return _by_pytorch(setting)


def compiled(setting):
    """Likewise under `torch.compile`, which needs a C compiler of its own."""
    if not (shutil.which("gcc") or shutil.which("clang")):
        return {"ok": True, "pytorch": None}
    return _by_pytorch(setting, "--compile", "eager" if setting.small else "inductor")


def first_losses_on_cpu(make_plan):
    with Context(DEV="CPU", BEAM=0):
        step = step_of(make_plan())
        for arguments in itertools.islice(step.feed.arguments(0), FIRST_STEPS):
            step(*arguments)
        assert step.devices == ("CPU",)
        return step.read()[:, 0]


def gpt(setting):
    """The default preset on made-up prose, whose 14 words it must learn to spell: guessing has a loss of about 3."""
    scratch = setting.scratch
    tokens = fetch_tokens(texts.written(scratch / "prose.txt", texts.prose(200_000)), cache_dir=scratch)
    keywords, out = texts.TINY if setting.small else {"precision": "float32"}, tempfile.mkdtemp(dir=scratch)
    trained = fit(tokens, out=out, **keywords)
    gap = _gap(out, first_losses_on_cpu(lambda: plan_of(tokens, **keywords)))
    written = tokens.encode("the " + trained.generate("the ", trained.context - 4, temperature=0))
    logits = trained.logits(written[None])[0, 3:-1]
    agrees = np.allclose(logits[np.arange(len(logits)), written[4:]], logits.max(1), atol=1e-3)
    found = {key: trained.result[key] for key in ("precision", "tokens_per_second", "train_seconds", "loss")}
    found |= {"first losses against the CPU's": gap, "its cache writes the likeliest tokens": agrees}
    return {"ok": found["loss"] < 1.5 and gap < LOSS_TOLERANCES["float32"] and agrees} | found


def gpt_command(setting):
    """`train_gpt.py --preset full` on made-up prose of tiny Shakespeare's length: with compiling, and then warm."""
    text = texts.written(setting.scratch / "long.txt", texts.prose(2000 if setting.small else 1_115_000))
    flags = "--data", text, *(texts.TINY_FLAGS if setting.small else ("--preset", "full"))
    found = {}
    for name in ("first", "warm"):
        command = *card.python(), ROOT / "examples/train_gpt.py", *flags, "--out", setting.scratch / name
        _, found[f"{name} command_seconds"] = _timed_command(*command, env={"TINYFEED_CACHE": setting.scratch})
    result = runs.result(setting.scratch / "warm")
    return {"ok": result["loss"] < 2, **found, "target": 12} | {key: result[key] for key in ("precision", "loss")}

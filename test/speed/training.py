"""Whole runs of the training scripts: accuracy, time and memory. All parts together take about an hour on two cores."""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from test.speed.harness import in_slices, parser, run_measured, run_parts, verdict
from test.speed.photos import few
from test.support.processes import CLI, MPIEXEC, start, wait_for
from test.support.runs import result
from test.support.sources import picture
from tinyfeed import MNIST_PRESETS, fit, load, subset

SEEDS = 0, 1, 2


def train(flags, command, *arguments, launcher=(), env=None, cli=CLI):
    out = tempfile.mkdtemp(dir=flags.scratch)
    measured = run_measured(*launcher, sys.executable, cli, command, *arguments, "--out", out, env=env)
    found = result(out) | {"seconds": measured.seconds, "resident": measured.resident, "out": out}
    print(f"  {command} {' '.join(map(str, arguments))}: {measured.output.splitlines()[0]}", flush=True)
    return found


def pytorch(flags, preset, precision, env):
    measured = run_measured(sys.executable, "-m", "test.speed.pytorch_run", flags.cifar, preset, precision, env=env)
    found = json.loads(measured.output) | {"resident": measured.resident}
    print(f"  PyTorch, {preset}, {precision}: {found['accuracy']:.2%} in {found['train_seconds']:.0f} s", flush=True)
    return found


def mean(runs, key):
    return statistics.mean(run[key] for run in runs)


def quick(flags):
    """Its checkpoints and memory, and its accuracy on two ranks and from a folder of pictures."""
    load(flags.cifar)
    arguments = ("train-cifar", "--preset", "quick", "--data")
    ours = [train(flags, *arguments, flags.cifar, "--seed", seed) for seed in SEEDS]
    verdict("quick: accuracy", 100 * mean(ours, "accuracy"), 86.5, unit="%")
    verdict("quick: the whole command", mean(ours, "seconds"), 240, at_most=True, unit=" s")
    verdict("quick: checkpoints", 100 * mean(ours, "checkpoint_seconds") / mean(ours, "train_seconds"), 2, True, "%")
    verdict("quick: peak memory", max(max(run["resident"]) for run in ours) / 1e9, 2, at_most=True, unit=" GB")
    resident = ours[-1]["resident"]
    print("  GB at each tenth of a run:", *(f"{resident[len(resident) * i // 10] / 1e9:.2f}" for i in range(1, 10)))
    others = {"on two ranks": (flags.cifar, (MPIEXEC, "-n", 2))} | (
        {"as a folder": (flags.folder, ())} if flags.folder else {}
    )
    for name, (data, launcher) in others.items():
        runs = [train(flags, *arguments, data, "--seed", seed, launcher=launcher) for seed in SEEDS]
        gap = abs(mean(runs, "accuracy") - mean(ours, "accuracy"))
        verdict(f"quick {name}: {mean(runs, 'accuracy'):.2%}, a gap of", 100 * gap, 0.5, at_most=True, unit=" points")


def release(flags):
    """The whole commands of the main jobs, in slices of half a second with another checkout of tinyfeed."""
    if not flags.release:
        return
    sides = CLI, Path(flags.release, "examples/cli.py")
    jobs = {"train-mnist": ["--data", flags.mnist], "train-cifar": ["--data", flags.cifar, "--preset", "quick"]}
    if flags.photos:
        jobs["finetune"] = [few(flags)]
        jobs["finetune in full"] = [*jobs["finetune"], "--mode", "full", "--model", "timm/resnet18.a1_in1k"]
    if flags.text:
        jobs["train-gpt"] = ["--data", flags.text]
    for name, arguments in jobs.items():
        job, score = name.split()[0], "loss" if name == "train-gpt" else "accuracy"
        for cli in sides:  # which warms the caches
            train(flags, job, *arguments, *["--steps", 3] * (name != "finetune"), cli=cli)
        rows = []
        for seed in range(flags.seeds):
            outs, order = [tempfile.mkdtemp(dir=flags.scratch) for _ in sides], (-1) ** seed
            commands = [
                (
                    [sys.executable, cli, job, *arguments, "--seed", seed, "--out", out],
                    {"TINYFEED_CACHE": f"{out}/cache"} if name == "finetune" else {},  # or no feature would be computed
                )
                for cli, out in zip(sides, outs, strict=True)
            ]
            seconds = in_slices(commands[::order])[::order]
            rows.append([*seconds, *(result(out)[score] for out in outs)])
            print(
                "  seed {}: {:.1f} s and the release's {:.1f} s; {:.4f} and {:.4f}".format(seed, *rows[-1]),
                flush=True,
            )
        means = [statistics.mean(column) for column in zip(*rows, strict=True)]
        verdict(f"{name}: the whole command", *means[:2], at_most=True, unit=" s")
        verdict(f"{name}: {score}", *means[2:], at_most=score == "loss")


def calibration_error(run, x, y):
    """The mean gap between the probability of the answers and their accuracy, in 15 bins of equal width."""
    said, sure = zip(*(row[0] for row in run.predict(x)), strict=True)
    gaps = np.array(sure) - (np.array(said) == np.array(run.classes)[y])
    return np.abs(np.bincount(np.minimum(np.multiply(sure, 15).astype(int), 14), gaps)).sum() / len(y)


def calibration(flags):
    """Of runs that have no `val`, on their test images."""
    cifar, digits = load(flags.cifar), load(flags.mnist)
    some = subset(cifar.train, np.random.default_rng(0).permutation(len(cifar.train.y))[:500])
    runs = {
        "CIFAR-10, quick": (cifar, cifar, {}),
        "MNIST, quick": (digits, digits, {"recipe": MNIST_PRESETS["quick"]}),
        "500 images of CIFAR-10": (some, cifar, {"test": cifar.test}),
    }
    for name, (train_on, data, options) in runs.items():
        run = fit(train_on, out=tempfile.mkdtemp(dir=flags.scratch), **options)
        error = calibration_error(run, *data.test)
        verdict(f"{name}, {run.result['accuracy']:.2%}: calibration error", error, 0.02, at_most=True)


def full(flags):
    """PyTorch runs with the usual allocator, with which it needs the least memory."""
    ours = train(flags, "train-cifar", "--preset", "94", "--data", flags.cifar)
    theirs = pytorch(flags, "94", "float32", None)
    verdict("94: accuracy", 100 * ours["accuracy"], 100 * theirs["accuracy"] - 0.5, unit="%")
    verdict("94: peak memory", max(ours["resident"]) / 1e9, max(theirs["resident"]) / 1e9, at_most=True, unit=" GB")


def mnist(flags):
    load(flags.mnist)
    runs = [train(flags, "train-mnist", "--data", flags.mnist, "--seed", seed) for seed in SEEDS]
    verdict("mnist: accuracy", 100 * mean(runs, "accuracy"), 99.5, unit="%")
    verdict("mnist: the whole command", mean(runs, "seconds"), 60, at_most=True, unit=" s")


def fashion(flags):
    run = train(flags, "train-cifar", "--preset", "quick", "--data", flags.fashion, "--epochs", 5)
    verdict("Fashion-MNIST, five epochs", 100 * run["accuracy"], 93.5, unit="%")


def starts(flags):
    cold = {"XDG_CACHE_HOME": flags.scratch, "TINYFEED_CACHE": flags.scratch, "CACHEDB": f"{flags.scratch}/cache.db"}
    verdict("sample, cold caches", train(flags, "train-mnist", "--data", "sample", env=cold)["seconds"], 30, True, " s")

    def first_step(preset, cli=CLI):
        log = Path(tempfile.mkdtemp(dir=flags.scratch), "metrics.jsonl")
        started = time.perf_counter()
        process = start(
            sys.executable, cli, "train-cifar", "--data", flags.cifar, "--preset", preset, "--out", log.parent
        )
        wait_for(lambda: log.exists() and log.stat().st_size, process)
        seconds = time.perf_counter() - started
        process.kill()
        process.communicate()
        return seconds

    sides = CLI, *[Path(flags.release or "", "examples/cli.py")] * bool(flags.release)
    turns = [[first_step("quick", cli) for cli in sides] for _ in range(6)][1:]
    ours, *released = map(statistics.median, zip(*turns, strict=True))
    target = released[0] / 2 if released else None  # half of the release's
    verdict("quick: from the start to the end of the first step, warm", ours, target, True, " s")
    run = train(flags, "train-cifar", "--data", flags.cifar, "--steps", 3)
    picture(load(flags.cifar).test.x[0]).save(image := f"{flags.scratch}/image.png")
    times = [run_measured(sys.executable, CLI, "predict", run["out"], image).seconds for _ in range(6)]
    verdict("predict, one image, warm", statistics.median(times[1:]), 3, at_most=True, unit=" s")


if __name__ == "__main__":
    options = parser(__doc__, "cifar", "mnist", "fashion")
    options.add_argument("--folder", help="the same CIFAR-10 as a folder of pictures")
    options.add_argument("--release", help="a checkout of the release, to run beside this one")
    options.add_argument("--photos", help="the photos of clothing, for `finetune` beside the release")
    options.add_argument("--text", help="tiny Shakespeare, for `train-gpt` beside the release")
    options.add_argument("--seeds", type=int, default=3, help="how many to run beside the release")
    run_parts(options, starts, mnist, fashion, quick, calibration, release, full)

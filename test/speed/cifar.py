"""Accuracy against training time on CIFAR-10, for each preset and precision, beside PyTorch.

Each run is added to --log as a line of JSON. The part `summary` prints and draws all the runs there.
"""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from datasets import load
from extra.trainer.runs.summary import summarize
from test.speed.harness import KEEP_MEMORY, contestant, parser, run_measured, run_parts, verdict
from test.speed.training import pytorch, train
from test.support.processes import ROOT

PLAIN_IMAGES = 400_000  # that the `94` recipe trains on
TARGETS = {"float32": 3.5, "bfloat16": 4.5}
# Any version can run this. Where a run has thresholds, measuring them counts as part of its scoring.
SCORE = """
import dataclasses, json, sys, time
from datasets import load
from extra.trainer import load_run
run, data, views = load_run(sys.argv[1]), load(sys.argv[2]), sys.argv[3]
started = time.perf_counter()
if views != "its own":
    from extra.trainer.images import rows, scoring
    run.views = dataclasses.replace(run.views, threshold=None)
if views == "for unsure images":
    run.views = scoring._views_for_unsure(run, rows.Images(*data.train))
print(json.dumps([run.evaluate(data.test)["accuracy"], time.perf_counter() - started]))
"""


def record(flags, side, preset, precision, run, **more):
    kept = {key: run[key] for key in ("accuracy", "train_seconds")} | {"memory": max(run["resident"])}
    with open(flags.log, "a") as log:
        print(json.dumps({"side": side, "preset": preset, "precision": precision} | kept | more), file=log)


def scored(flags, out, views, checkout=ROOT):
    command = sys.executable, "-P", "-c", SCORE, out, flags.cifar, views
    return json.loads(run_measured(*command, env={"PYTHONPATH": str(checkout)}).output)


def scoring(flags, preset, run):
    """The release takes as long with any weights, so it scores a run of its own that has only begun."""
    (_, seconds), (with_all, _) = (scored(flags, run["out"], views) for views in ("for unsure images", "for all"))
    found = {"scoring_seconds": seconds, "accuracy_with_all_views": with_all}
    if flags.release:
        arguments = "--data", flags.cifar, "--preset", preset, "--steps", 3
        begun = train(flags, "train-cifar", *arguments, cli=Path(flags.release, "examples/cli.py"))
        found["release_scoring_seconds"] = scored(flags, begun["out"], "its own", flags.release)[1]
    return found


def ours(flags):
    """PyTorch's float32 rate on the `94` net is taken just before and just after each run."""
    load(flags.cifar)
    with contestant(side="pytorch", net="94", data=flags.cifar, variant="float32", env=KEEP_MEMORY) as rate:
        for preset in flags.presets:
            for seed in flags.seeds:
                for precision in flags.precisions:
                    rates, arguments = [rate(), rate()], ("--preset", preset, "--precision", precision, "--seed", seed)
                    run = train(flags, "train-cifar", "--data", flags.cifar, *arguments)
                    theirs = PLAIN_IMAGES / statistics.median([*rates, rate(), rate()])
                    more = {"seed": seed, "pytorch_seconds": theirs} | scoring(flags, preset, run)
                    record(flags, "tinyfeed", preset, precision, run, **more)


def theirs(flags):
    for preset in (name for name in flags.presets if name != "94-cpu"):
        for precision in flags.precisions:
            record(flags, "PyTorch", preset, precision, pytorch(flags, preset, precision, KEEP_MEMORY), seed=0)


def summary(flags):
    groups = defaultdict(list)
    for run in map(json.loads, Path(flags.log).read_text().splitlines()):
        groups[run["side"], run["preset"], run["precision"]].append(run)

    def mean(group, key):
        return statistics.mean(run[key] for run in groups[group])

    for group, runs in groups.items():
        spread = "{:.2%} to {:.2%}".format(*summarize(runs)["interval_95"]) if len(runs) > 1 else "one run"
        each, memory = ", ".join(f"{run['accuracy']:.2%}" for run in runs), max(run["memory"] for run in runs) / 1e9
        cost = f"{mean(group, 'train_seconds'):.0f} s, {memory:.2f} GB"
        print(*group, f"{mean(group, 'accuracy'):.2%} ({each}; {spread}) in {cost}")
        if group[0] == "tinyfeed":
            seconds, gaps = mean(group, "scoring_seconds"), [r["accuracy_with_all_views"] - r["accuracy"] for r in runs]
            print("  points that all the views would add:", ", ".join(f"{100 * gap:.2f}" for gap in gaps))
            released = [run["release_scoring_seconds"] for run in runs if "release_scoring_seconds" in run]
            verdict("  scoring", seconds, statistics.mean(released) / 3 if released else None, True, " s")
            verdict("  the most that all the views would add", 100 * max(gaps), 0.05, True, " points")
        if group[:2] == ("tinyfeed", "94-cpu"):
            other = mean(group, "pytorch_seconds")
            verdict("  accuracy", 100 * mean(group, "accuracy"), 94, unit="%")
            verdict(
                f"  PyTorch float32 needs {other:.0f} s; ratio", other / mean(group, "train_seconds"), TARGETS[group[2]]
            )
            verdict("  peak memory", memory, 1, at_most=True, unit=" GB")
    pair = [("tinyfeed", "quick", precision) for precision in TARGETS]
    if all(group in groups for group in pair):
        gap = abs(mean(pair[0], "accuracy") - mean(pair[1], "accuracy"))
        verdict("quick: bfloat16 against float32", 100 * gap, 0.2, at_most=True, unit=" points")
    if flags.plot:
        points = {group: (mean(group, "train_seconds"), 100 * mean(group, "accuracy")) for group in groups}
        beside = [run["pytorch_seconds"] for group in groups if group[0] == "tinyfeed" for run in groups[group]]
        draw(points, statistics.mean(beside), flags.plot)


def draw(points, pytorch_seconds, path):
    from matplotlib.figure import Figure

    axes = (figure := Figure((7, 3.8), layout="constrained")).subplots()
    for side, colour in (("tinyfeed", "C0"), ("PyTorch", "C1")):
        for precision, style in (("bfloat16", "o-"), ("float32", "s--")):
            line = sorted((*at, group[1]) for group, at in points.items() if group[::2] == (side, precision))
            if line:
                axes.plot(*list(zip(*line, strict=True))[:2], style, color=colour, label=f"{side}, {precision}")
            for seconds, accuracy, preset in line:
                offset = (0, 7) if preset == "94" else (18, -12)  # `94` and `94-cpu` lie close together
                axes.annotate(preset, (seconds, accuracy), offset, textcoords="offset points", ha="center", size=8)
    axes.axvline(pytorch_seconds, color="C1", linestyle=":", label="PyTorch's float32 time for 94, from its rate")
    axes.set(xlabel="Seconds of training", ylabel="Accuracy on CIFAR-10, %", xlim=(0, None), ylim=(90, 94.6))
    axes.grid(alpha=0.3), axes.legend(loc="lower center")
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    options = parser(__doc__, "cifar")
    options.add_argument("--presets", nargs="+", default=["quick", "94-cpu", "94"])
    options.add_argument("--precisions", nargs="+", default=list(TARGETS))
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    options.add_argument("--log", default="cifar-runs.jsonl")
    options.add_argument("--release", help="a checkout of the release, whose scoring is timed beside ours")
    options.add_argument("--plot", help="a PNG to draw")
    run_parts(options, ours, theirs, summary)

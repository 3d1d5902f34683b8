"""The command line of the two training scripts."""

import argparse
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any, NoReturn

from datasets import load
from extra.errors import Interrupted, UsageError
from extra.runtime import backend
from extra.system.command import Parser, run_command
from extra.system.files import write_whole
from extra.system.world import world
from extra.trainer import Recipe, fit
from extra.trainer.fitting import announce
from extra.trainer.recipe import preset, with_given
from extra.trainer.run import RESULT
from extra.trainer.runs.folder import new_folder
from extra.trainer.summary import summarize


def _parse(about: str | None, data: str, presets: dict[str, Recipe]) -> argparse.Namespace:
    parser = Parser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--data", default=data, metavar="NAME|PATH", help=f"a set's name, or your own file or folder (default: {data})")
    add("--preset", metavar="|".join(presets), help="the recipe")
    add("--epochs", type=float, metavar="E", help="passes over the training images")
    add("--steps", type=int, metavar="N", help="the length of the whole schedule, in place of --epochs")
    add("--batch-size", type=int, metavar="B", help="images in a step, over all devices and ranks")
    add("--seed", type=int, default=0, metavar="S", help="of the weights, the order and the augmentation (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in --out, or start it if there is none")
    add("--checkpoint-every", type=int, metavar="STEPS", help="(default: every 30 seconds)")
    add("--runs", type=int, default=1, metavar="N", help="train N seeds, and report their mean and its interval")
    add("--devices", type=int, default=1, metavar="N", help="shard each batch over N devices of this machine")
    add("--size", type=int, metavar="PIXELS", help="resize and crop the images to this square")
    add("--flip", action=argparse.BooleanOptionalAction, help="whether to train on mirror images too")
    add("--skip-unreadable", action="store_true", help="leave out images that cannot be read")
    flags = parser.parse_args()
    if flags.runs < 1:
        parser.error(f"--runs is {flags.runs}, and must be 1 or more")
    if flags.resume and flags.out is None:
        raise UsageError("--resume needs --out, the folder of the run to continue. Give both.")
    return flags


def _continuation(out: Path, flags: argparse.Namespace) -> str:
    """This very command, with what it needs to resume."""
    variables = [f"{name}={os.environ[name]}" for name in ("GPU", *backend.FLAGS) if name in os.environ]
    launcher = ["mpiexec", "-n", str(world().size)] if world().size > 1 else []
    program = sys.argv[0].split() if sys.argv[0].startswith("tinyfeed ") else [sys.orig_argv[0], sys.argv[0]]
    added = ["--out", str(out)] * (flags.out is None) + ["--resume"] * (not flags.resume)
    return shlex.join([*variables, *launcher, *program, *sys.argv[1:], *added])


def _say(text: str) -> None:
    if world().rank == 0:
        print(text, flush=True)


def _say_result(result: dict[str, Any], path: Path) -> None:
    plain = f" ({result['accuracy_no_tta']:.2%} without test-time views)" * (
        result["accuracy"] != result["accuracy_no_tta"]
    )
    _say(
        f"accuracy {result['accuracy']:.2%} on {result['test_images']:,} {result['scored_on']} images{plain}; "
        f"trained in {result['train_seconds']:.0f} s, {result['images_per_second']:,.0f} images/s\n"
        f"The model and report.html are in {path}"
    )


def _train(about: str | None, data: str, presets: dict[str, Recipe], on_cards: str) -> None:
    flags = _parse(about, data, presets)
    name = flags.preset or (on_cards if backend.default_device() in ("CUDA", "NV", "AMD") else "quick")
    given = {"epochs": flags.epochs, "steps": flags.steps, "batch_size": flags.batch_size, "flip": flags.flip}
    recipe = with_given(preset(name, presets), **given)
    announce(flags.data, name)  # before a long download, which a missing backend would waste
    out, results = flags.out and flags.out.expanduser(), []
    dataset = load(flags.data, size=flags.size, skip_unreadable=flags.skip_unreadable)
    if flags.runs > 1:
        out = out or world().first(new_folder(name) if world().rank == 0 else Path())
        if (out / RESULT).exists():
            raise UsageError(f"{out} already holds a finished run. Give another --out, or remove that folder.")
    for seed in range(flags.seed, flags.seed + flags.runs):
        options = {"resume": flags.resume, "checkpoint_every": flags.checkpoint_every, "devices": flags.devices}
        try:
            run = fit(dataset, recipe=recipe, seed=seed, out=out / f"seed-{seed}" if flags.runs > 1 else out, **options)
        except Interrupted as stop:
            saved = f"; step {stop.step} is saved" if stop.step else " before the first checkpoint"
            stop.args = (f"Stopped{saved}. Continue with:\n{_continuation(out or stop.folder, flags)}",)
            raise
        results.append(run.result)
        _say_result(run.result, run.path)
    if flags.runs > 1 and world().rank == 0:
        summary = summarize(results)
        write_whole(out / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        low, high = summary["interval_95"]
        _say(
            f"{flags.runs} runs: mean {summary['mean']:.2%}, deviation {summary['deviation']:.2%}, "
            f"95% interval {low:.2%} to {high:.2%}"
        )


def train(about: str | None, *, data: str, presets: dict[str, Recipe], on_cards: str = "quick") -> NoReturn:
    """Reads the flags, loads the data and calls `fit`. `on_cards` is the default preset on NVIDIA and AMD."""
    run_command(lambda: _train(about, data, presets, on_cards), ranks=True)

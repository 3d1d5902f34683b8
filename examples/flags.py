"""The command line that the training scripts share."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from datasets import load
from datasets.flags import add_loading_flags, loading_options
from extra.errors import Interrupted, UsageError
from extra.runtime import backend
from extra.system.command import Parser, run_command, say
from extra.system.files import write_whole
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import Recipe, Run, fit
from extra.trainer.choices import choose_recipe
from extra.trainer.plan import announce
from extra.trainer.presets import preset
from extra.trainer.recipe import PRECISIONS
from extra.trainer.runs import folder
from extra.trainer.runs.saved import RESULT
from extra.trainer.scoring import in_words
from extra.trainer.summary import summarize

FEW_PHOTOS = 5000
_FIELDS = "epochs", "steps", "batch_size", "lr", "flip", "balance", "precision"
_OPTIONS = "resume", "overwrite", "checkpoint_every", "devices", "patience"


def new_parser(about: str | None, data: str | None) -> Parser:
    """With no default for `data`, it is the first argument."""
    parser = Parser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    what = "a set's name, or your own file or folder"
    if data is None:
        parser.add_argument("data", metavar="DATA", help=what)
    else:
        parser.add_argument("--data", default=data, metavar="NAME|PATH", help=f"{what} (default: {data})")
    return parser


def parse_training_flags(parser: Parser) -> argparse.Namespace:
    add = parser.add_argument
    add("--epochs", type=float, metavar="E", help="passes over the training images")
    add("--steps", type=int, metavar="N", help="the length of the whole schedule, in place of --epochs")
    add("--batch-size", type=int, metavar="B", help="images in a step, over all devices and ranks")
    add("--lr", type=float, metavar="RATE", help="the main learning rate: for the presets' net, that of the filters")
    add("--patience", type=int, metavar="E", help="stop after E epochs with no gain on val, and keep the best weights")
    add("--balance", action="store_true", default=None, help="draw equally many images of each class")
    add("--flip", action=argparse.BooleanOptionalAction, help="whether to train on flipped images too")
    add("--precision", choices=PRECISIONS, help="of the products (default: auto)")
    add("--seed", type=int, default=0, metavar="S", help="of the weights, the order and the augmentation (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in --out, or start it if there is none")
    add("--overwrite", action="store_true", help="replace the run in --out")
    add("--checkpoint-every", type=int, metavar="STEPS", help="(default: every 30 seconds)")
    add("--runs", type=int, default=1, metavar="N", help="train N seeds, and report their mean and its interval")
    add("--devices", type=int, default=1, metavar="N", help="shard each batch over N devices of this machine")
    add_loading_flags(parser)
    flags = parser.parse_args()
    if flags.runs < 1:
        parser.error(f"--runs is {flags.runs}, and must be 1 or more")
    folder.check_options(flags.out, flags.resume, flags.overwrite)
    choose_recipe("quick", {name: getattr(flags, name) for name in _FIELDS}, None)  # a mistake, before a long download
    return flags


def _continuation(out: Path, flags: argparse.Namespace) -> str:
    """This very command, with what it needs to resume."""
    variables = [f"{name}={os.environ[name]}" for name in ("GPU", *backend.FLAGS) if name in os.environ]
    launcher = ["mpiexec", "-n", str(world().size)] if world().size > 1 else []
    program = sys.argv[0].split() if sys.argv[0].startswith("tinyfeed ") else [sys.orig_argv[0], sys.argv[0]]
    arguments = [word for word in sys.argv[1:] if not (len(word) > 3 and "--overwrite".startswith(word))]
    added = ["--out", str(out)] * (flags.out is None) + ["--resume"] * (not flags.resume)
    return shlex.join([*variables, *launcher, *program, *arguments, *added])


def _say(text: str) -> None:
    if world().rank == 0:
        say(text, flush=True)


def _say_result(run: Run) -> None:
    result = run.result
    _say(
        f"{in_words(result, result['test_images'], result['scored_on'])}; "
        f"trained in {result['train_seconds']:.0f} s, {result['images_per_second']:,.0f} images/s"
    )
    _say(f"The model and report.html are in {run.path}")


def run_seeds(flags: argparse.Namespace, name: str, train_one: Callable[..., Run]) -> None:
    """Calls `train_one` with the keywords of `fit` that the flags stand for, once for each seed."""
    out, results = flags.out and flags.out.expanduser(), []
    options = {name: value for name in (*_FIELDS, *_OPTIONS) if (value := getattr(flags, name)) is not None}
    if flags.runs > 1:
        out = out or world().first(folder.new_folder(name) if world().rank == 0 else Path())
        if (out / RESULT).exists():
            raise UsageError(f"{out} holds a finished run of one seed. Give another --out.")
    for seed in range(flags.seed, flags.seed + flags.runs):
        try:
            run = train_one(seed=seed, out=out / f"seed-{seed}" if flags.runs > 1 else out, **options)
        except Interrupted as stop:
            saved = f"; step {stop.step} is saved" if stop.step else " before the first checkpoint"
            remedy = f"Continue with:\n{_continuation(out or stop.folder, flags)}"
            stop.args = (f"Stopped{saved}. {'Run it again.' if flags.overwrite and not stop.step else remedy}",)
            raise
        results.append(run.result)
        _say_result(run)
    if flags.runs > 1 and world().rank == 0:
        summary = summarize(results)
        write_whole(out / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        low, high = summary["interval_95"]
        _say(
            f"{flags.runs} runs: mean {summary['mean']:.2%}, deviation {summary['deviation']:.2%}, "
            f"95% interval {low:.2%} to {high:.2%}"
        )


def _train(about: str | None, data: str | None, presets: dict[str, Recipe], on_cards: str) -> None:
    parser = new_parser(about, data)
    parser.add_argument("--preset", metavar="|".join(presets), help="the recipe")
    flags = parse_training_flags(parser)
    name = flags.preset or (on_cards if backend.default_device().split(":")[0] in ("CUDA", "NV", "AMD") else "quick")
    recipe = preset(name, presets)
    announce(flags.data, f"preset {name}")  # before a long download, which a missing backend would waste
    dataset = load(flags.data, **loading_options(flags))
    if (
        "train" in dataset.paths
        and dataset.splits["train"][0].shape[1] == 3
        and len(dataset.paths["train"]) <= FEW_PHOTOS
    ):
        note(f"On so few photos a pretrained model does far better: tinyfeed finetune {shlex.quote(flags.data)}")

    def train_one(**options: Any) -> Run:
        return fit(dataset, recipe=recipe, **options)

    run_seeds(flags, name, train_one)


def train(about: str | None, *, data: str | None, presets: dict[str, Recipe], on_cards: str = "quick") -> NoReturn:
    """Reads the flags, loads the data and calls `fit`. `on_cards` is the default preset on NVIDIA and AMD."""
    run_command(lambda: _train(about, data, presets, on_cards), ranks=True)

"""The flags that the commands share, and the command line of a training script."""

import argparse
import ast
import contextlib
import difflib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from extra.data.dataset import TASKS, Dataset
from extra.data.images import RESIZES
from extra.errors import Interrupted, UsageError
from extra.runtime import backend, selftest
from extra.runtime.nvidia import REMEDY
from extra.system.command import Parser, as_command, say
from extra.system.files import write_whole
from extra.system.limits import fast_cores
from extra.system.options import named_as_flags
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.presets import choose_recipe, edits, preset
from extra.trainer.recipe import FIELDS, PRECISIONS, Recipe, with_given

if TYPE_CHECKING:
    from extra.trainer import Run

__all__ = ["training_command"]
FEW_PHOTOS = 5000
_FIELD_FLAGS = "widths", "epochs", "steps", "batch_size", "lr", "flip", "balance", "precision", "context"
_RUN_FLAGS = "resume", "overwrite", "checkpoint_every", "devices", "patience"
_LISTS = "widths", "scales", "adapt", "mean", "std"
_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": None}


def add_loading_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--size", type=int, metavar="PIXELS", help="resize the images to this square")
    add("--resize", choices=RESIZES, help="how a picture is made square (default: crop; squash for tags and numbers)")
    add("--task", choices=TASKS, help="what the labels are (default: classes)")
    add("--skip-unreadable", action="store_true", help="leave out images that cannot be read")
    add("--labels", action="append", metavar="FILE", help="a table of the pictures' labels or splits; may be repeated")
    add(
        "--label-column",
        action="append",
        metavar="NAME",
        help="which column holds the labels: its name, or its number from 1; may be repeated for tags and numbers",
    )
    add(
        "--class-level",
        type=int,
        metavar="N",
        help="which folders are the classes: 1 the first below the split, -1 each picture's own, 0 the top ones",
    )
    add("--config", metavar="NAME", help="which subset of a repository on the hub, or of a folder with its card")


def add_text_column(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text-column", metavar="NAME", help="which column of a table holds the text (default: text)")


def _add_text_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--context", type=int, metavar="TOKENS", help="the length of a window")
    add("--tokenizer", metavar="NAME|FILE", help="characters (the default), bytes, a tokenizer.json or a hub name")
    add_text_column(parser)


def loading_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `load`, or for text of `fetch_tokens`, that the flags stand for."""
    if "tokenizer" in flags:
        return {"tokenizer": flags.tokenizer, "text_column": flags.text_column}
    names = "size", "resize", "task", "skip_unreadable", "labels", "label_column", "class_level", "config"
    options = {name: getattr(flags, name) for name in names}
    return options | {name: options[name][0] for name in ("labels", "label_column") if len(options[name] or ()) == 1}


def new_parser(about: str | None, data: str | None) -> Parser:
    """With no default for `data`, it is the first argument."""
    parser = Parser(description=about, formatter_class=argparse.RawDescriptionHelpFormatter)
    what = "a set's name, or your own file or folder"
    if data is None:
        parser.add_argument("data", metavar="DATA", help=what)
    else:
        parser.add_argument("--data", default=data, metavar="NAME|PATH", help=f"{what} (default: {data})")
    return parser


def _value(word: str) -> Any:
    try:
        return _WORDS[word.lower()] if word.lower() in _WORDS else ast.literal_eval(word)
    except (ValueError, SyntaxError):
        return word


def _setting(text: str) -> tuple[str, Any]:
    """FIELD=VALUE, where the value of a list is written as 16,32 or "16 32" or (16, 32)."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if (name := name.lower().replace("-", "_")) not in (*FIELDS, "lr") or not equals:
        close = difflib.get_close_matches(name, FIELDS, 1)
        hint = f"Did you mean {close[0]}=VALUE?" if close else f"Give FIELD=VALUE, with one of {', '.join(FIELDS)}."
        raise UsageError(f"--set {text} sets no field of the recipe. {hint}")
    if name in _LISTS and value.lower() != "none":
        return name, tuple(map(_value, re.findall(r"[^\s,()[\]]+", value)))
    return name, value if name == "name" else _value(value)


def recipe_keywords(flags: argparse.Namespace) -> dict[str, Any]:
    """The fields of the recipe that the flags give."""
    given = {name: value for name in _FIELD_FLAGS if (value := getattr(flags, name, None)) is not None}
    for name, value in map(_setting, flags.set):
        if name in given and getattr(flags, name, None) is not None:
            raise UsageError(f"{name} is given by its own flag and by --set. Give one of them.")
        given[name] = value
    return given


def parse_training_flags(parser: Parser, text: bool = False) -> argparse.Namespace:
    from extra.trainer.runs.folder import check_options  # which the data commands do not wait for

    add = parser.add_argument
    add("--epochs", type=float, metavar="E", help="passes over the training data")
    add("--steps", type=int, metavar="N", help="the length of the whole schedule, in place of --epochs")
    add(
        "--batch-size",
        type=int,
        metavar="B",
        help=f"{'windows' if text else 'images'} in a step, over all devices and ranks",
    )
    add("--lr", type=float, metavar="RATE", help="the main learning rate: for the presets' nets, that of Muon")
    add("--patience", type=int, metavar="E", help="stop after E epochs with no gain on val, and keep the best weights")
    if not text:
        add("--balance", action="store_true", default=None, help="draw equally many images of each class")
        add("--flip", action=argparse.BooleanOptionalAction, help="whether to train on flipped images too")
    add("--precision", choices=PRECISIONS, help="of the products (default: auto)")
    add("--set", action="append", default=[], metavar="FIELD=VALUE", help="any field of the recipe; may be repeated")
    add("--seed", type=int, default=0, metavar="S", help="of the weights, the order and the augmentation (default: 0)")
    add("--out", type=Path, metavar="DIR", help="the run's folder (default: a new one under runs/)")
    add("--resume", action="store_true", help="continue the run in --out, or start it if there is none")
    add("--overwrite", action="store_true", help="replace the run in --out")
    add("--checkpoint-every", type=int, metavar="STEPS", help="(default: every 30 seconds)")
    add("--runs", type=int, default=1, metavar="N", help="train N seeds, and report their mean and its interval")
    add("--devices", type=int, default=1, metavar="N", help="shard each batch over N devices of this machine")
    (_add_text_flags if text else add_loading_flags)(parser)
    flags = parser.parse_args()
    if flags.runs < 1:
        parser.error(f"--runs is {flags.runs}, and must be 1 or more")
    check_options(flags.out, flags.resume, flags.overwrite)
    choose_recipe("quick", recipe_keywords(flags), "muon_lr")  # a mistake, before a long download
    return flags


def announce(data: str, what: str) -> None:
    """Prints a command's first line. `what` names the preset or the model."""
    device = backend.default_device()
    how = f"{fast_cores()} threads"
    if not backend.is_cpu(device):
        from extra.kernels import choice

        how = f"{selftest.renderer(device)} renderer, {choice.backend_for(device).name} kernels"
    note(f"data {data}, {what}, backend {device}, device {backend.describe(device)}, {how}")
    if selftest.renderer(device) == "PTX" and "PTX" not in os.environ.get("DEV", ""):
        note(f"NVIDIA's compiler was not found, so tinygrad writes PTX itself, which is not tested here. {REMEDY}")


def _continuation(out: Path, flags: argparse.Namespace) -> str:
    """This very command, with what it needs to resume."""
    choosers = "GPU", *backend.FLAGS, "TINYFEED_KERNELS"
    variables = [f"{name}={os.environ[name]}" for name in choosers if name in os.environ]
    launcher = ["mpiexec", "-n", str(world().size)] if world().size > 1 else []
    program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if len(program) > 1 and Path(program[1]).name == "tinyfeed":  # the installed command, which names its own Python
        program = ["tinyfeed", *program[2:]]
    arguments = [word for word in sys.argv[1:] if not (len(word) > 3 and "--overwrite".startswith(word))]
    added = ["--out", str(out)] * (flags.out is None) + ["--resume"] * (not flags.resume)
    return shlex.join([*variables, *launcher, *program, *arguments, *added])


def _say(text: str) -> None:
    if world().rank == 0:
        say(text, flush=True)


class Training:
    """What the flags ask for: `data` and `load_options` for `load`, and the `recipe` and `runs` for `fit`."""

    def __init__(self, flags: argparse.Namespace, name: str, recipe: Recipe | None = None) -> None:
        """`name` is that of the preset, and goes into the name of a new folder."""
        self.data, self.load_options, self.recipe = flags.data, loading_options(flags), recipe or Recipe()
        self._flags, self.name, self._out = flags, name, flags.out and flags.out.expanduser()
        self._results: list[dict[str, Any]] = []

    def runs(self, data: Dataset | None = None) -> Iterator[dict[str, Any]]:
        """The keywords of `fit` for each seed. With `data`, it first says if a pretrained model would do better."""
        from extra.trainer.runs import files, folder

        flags, photos = self._flags, data.paths.get("train", ()) if data else ()
        if data and 0 < len(photos) <= FEW_PHOTOS and data.splits["train"].x.shape[1] == 3:
            note(f"On so few photos a pretrained model does far better: tinyfeed finetune {shlex.quote(flags.data)}")
        options = {name: value for name in _RUN_FLAGS if (value := getattr(flags, name)) is not None}
        if flags.runs > 1:
            self._out = self._out or world().first(folder.new_folder(self.name) if world().rank == 0 else Path())
            if (self._out / files.RESULT).exists():
                raise UsageError(f"{self._out} holds a finished run of one seed. Give another --out.")
        for seed in range(flags.seed, flags.seed + flags.runs):
            out = self._out / f"seed-{seed}" if flags.runs > 1 else self._out
            yield {"seed": seed, "out": out, **options, **recipe_keywords(flags)}

    def report(self, run: "Run") -> None:
        """Prints a run's score, and after the last of several their mean."""
        from extra.trainer.runs.summary import summarize

        self._results.append(result := run.result)
        speed, unit = run._speed()
        _say(f"{run._in_words()}; trained in {result['train_seconds']:.0f} s, {speed:,.0f} {unit}/s")
        _say(f"The model and report.html are in {run.path}")
        if len(self._results) == self._flags.runs > 1 and world().rank == 0:
            summary = summarize(self._results, (metric := run._task.followed).key)
            write_whole(self._out / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
            numbers = summary["mean"], summary["deviation"], *summary["interval_95"]
            mean, deviation, low, high = (metric.text(number, 2) for number in numbers)
            _say(f"{len(self._results)} runs: mean {mean}, deviation {deviation}, 95% interval {low} to {high}")

    @contextlib.contextmanager
    def continuable(self) -> Iterator["Training"]:
        """An interruption in the block gets the command that continues as its message."""
        try:
            yield self
        except Interrupted as stop:
            saved = f"; step {stop.step} is saved" if stop.step else " before the first checkpoint"
            if self._flags.overwrite and not stop.step:
                stop.args = (f"Stopped{saved}. Run it again.",)
            else:
                stop.args = f"Stopped{saved}. Continue with:", _continuation(self._out or stop.folder, self._flags)
            raise


@contextlib.contextmanager
def training_errors() -> Iterator[None]:
    """Ends the command on a mistake, whose message names a field of the recipe by its flag or else by --set."""
    with as_command(ranks=True), named_as_flags(set(FIELDS) - set(_FIELD_FLAGS)):
        yield


def as_edited(recipe: Recipe) -> Recipe:
    """A field that a script changes in a preset counts as given, as a flag does, and so is not adapted."""
    base, changes = edits(recipe)
    return with_given(base, **changes) if base.adapt and None not in changes.values() else recipe


@contextlib.contextmanager
def training_command(
    about: str | None, *, data: str | None, presets: Mapping[str, Recipe], on_cards: str = "quick", text: bool = False
) -> Iterator[Training]:
    """Reads a training script's flags. Inside the block, a mistake or Ctrl-C ends it with a message of a line or two.

        with training_command(__doc__, data="mnist", presets=MNIST_PRESETS) as command:
            data = load(command.data, **command.load_options)
            for options in command.runs(data):
                command.report(fit(data, recipe=command.recipe, **options))

    `data` is the default of --data. The default preset is "quick", or `on_cards` on NVIDIA and AMD cards. With
    `text`, the flags are those for `fetch_tokens` and not for `load`.
    """
    with training_errors():
        parser = new_parser(about, data)
        parser.add_argument("--preset", metavar="|".join(presets), help="the recipe")
        parser.add_argument("--widths", type=int, nargs="+", metavar="W", help="the channels of each block of the net")
        flags = parse_training_flags(parser, text)
        on_card = not flags.preset and backend.default_device().split(":")[0] in ("CUDA", "NV", "AMD")
        name = flags.preset or (on_cards if on_card else "quick")
        recipe = as_edited(preset(name, dict(presets)))
        announce(flags.data, f"preset {name}")  # before a long download, which a missing backend would waste
        with Training(flags, name, recipe).continuable() as command:
            yield command

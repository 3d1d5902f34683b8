"""The command line of a training script, and the commands `train` and `finetune`."""

import argparse
import contextlib
import json
import os
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from extra import trainer
from extra.cli.flags import add_data, load_keywords, new_parser, text_keywords
from extra.cli.training_flags import FIELD_FLAGS, fit_keywords, parse_training_flags
from extra.data.dataset import Dataset
from extra.errors import Interrupted, UsageError
from extra.kernels import choice
from extra.runtime import backend, selftest
from extra.runtime.nvidia import REMEDY
from extra.system.command import as_command, say
from extra.system.files import write_whole
from extra.system.limits import fast_cores
from extra.system.options import named_as_flags
from extra.system.outputs import RESULT, SUMMARY
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.building import series_of_seeds
from extra.trainer.presets import DEFAULT_MODEL, PRESETS, preset
from extra.trainer.recipe import FIELDS, Recipe
from extra.trainer.report.reporters import reporter_for
from extra.trainer.run import Run
from extra.trainer.runs import folder, ownership
from extra.trainer.runs.summary import summarize
from tinyfeed.datasets import load

__all__ = ["training_command"]
FEW_PHOTOS = 5000


def _announce(data: str, what: str) -> None:
    """Prints a command's first line. `what` names the preset or the model."""
    device = backend.default_device()
    how = f"{fast_cores()} threads"
    if not backend.is_cpu(device):
        how = f"{selftest.renderer(device)} renderer, {choice.backend_for(device).name} kernels"
    note(f"data {data}, {what}, backend {device}, device {backend.describe(device)}, {how}")
    if selftest.renderer(device) == "PTX" and "PTX" not in os.environ.get("DEV", ""):
        note(f"NVIDIA's compiler was not found, so tinygrad writes PTX itself, which is not tested here. {REMEDY}")


def _continuation(out: Path, flags: argparse.Namespace) -> str:
    """This very command, with what it needs to resume."""
    words = [f"{name}={os.environ[name]}" for name in ("GPU", *backend.FLAGS, "TINYFEED_KERNELS") if name in os.environ]
    if world().size > 1:
        words += ["mpiexec", "-n", str(world().size)]
    program = sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    if len(program) > 1 and Path(program[1]).name == "tinyfeed":  # the installed command, which names its own Python
        program = ["tinyfeed", *program[2:]]
    words += program
    words += [word for word in sys.argv[1:] if not (len(word) > 3 and "--overwrite".startswith(word))]
    if flags.out is None:
        words += ["--out", str(out)]
    if not flags.resume:
        words.append("--resume")
    return shlex.join(words)


def _say(text: str) -> None:
    if world().rank == 0:
        say(text, flush=True)


class Training:
    """What the flags ask for: `data` and `load_options` for `load`, and the `recipe` and `runs` for `fit`."""

    def __init__(self, flags: argparse.Namespace, name: str, recipe: Recipe, text: bool = False) -> None:
        self.data: str = flags.data
        self.load_options = load_keywords(flags)
        if text:
            self.load_options = {"tokenizer": flags.tokenizer, **text_keywords(flags)}
        self.recipe = recipe
        self.name = name  # of the preset, which goes into the name of a new folder
        self._flags = flags
        self._out = flags.out and flags.out.expanduser()
        self._results: list[dict[str, Any]] = []

    def _claim_folder_of_seeds(self) -> None:
        self._out = self._out or world().first(folder.new_folder(self.name) if world().rank == 0 else Path())
        if ownership.is_ours(self._out / RESULT):
            raise UsageError(f"{self._out} holds a finished run of one seed. Give another --out.")
        summary = self._out / SUMMARY
        if summary.exists() and not ownership.is_ours(summary):
            raise ownership.refuse_to_replace(summary)

    def runs(self, data: Dataset | None = None) -> Iterator[dict[str, Any]]:
        """The keywords of `fit` for each seed. With `data`, it first says if a pretrained model would do better."""
        flags = self._flags
        if data and 0 < len(data.paths.get("train", ())) <= FEW_PHOTOS and data.splits["train"].x.shape[1] == 3:
            note(f"On so few photos a pretrained model does far better: tinyfeed finetune {shlex.quote(flags.data)}")
        if flags.runs > 1:
            self._claim_folder_of_seeds()
        for seed in range(flags.seed, flags.seed + flags.runs):
            out = self._out / f"seed-{seed}" if flags.runs > 1 else self._out
            yield fit_keywords(flags) | {"seed": seed, "out": out}

    def report(self, run: Run) -> None:
        """Prints a run's score, and after the last of several their mean."""
        reporter = reporter_for(run.problem)
        speed = f"{reporter.speed(run.result):,.0f} {reporter.unit}/s"
        _say(f"{run.score_in_words()}; trained in {run.result['train_seconds']:.0f} s, {speed}")
        _say(f"The model and report.html are in {run.path}")
        self._results.append(run.result)
        if len(self._results) == self._flags.runs > 1 and world().rank == 0:
            summary = summarize(self._results, reporter.metric.key)
            write_whole(self._out / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
            numbers = summary["mean"], summary["deviation"], *summary["interval_95"]
            mean, deviation, low, high = (reporter.metric.text(number, 2) for number in numbers)
            _say(f"{len(self._results)} runs: mean {mean}, deviation {deviation}, 95% interval {low} to {high}")

    @contextlib.contextmanager
    def running(self) -> Iterator["Training"]:
        """An interruption in the block gets the command that continues as its message."""
        try:
            with series_of_seeds() if self._flags.runs > 1 else contextlib.nullcontext():
                yield self
        except Interrupted as stop:
            saved = f"; step {stop.step} is saved" if stop.step else " before the first checkpoint"
            if self._flags.overwrite and not stop.step:
                stop.args = (f"Stopped{saved}. Run it again.",)
            else:
                stop.args = f"Stopped{saved}. Continue with:", _continuation(self._out or stop.folder, self._flags)
            raise


@contextlib.contextmanager
def _training_errors() -> Iterator[None]:
    """Ends the command on a mistake, whose message names a field of the recipe by its flag or else by --set."""
    with as_command(ranks=True), named_as_flags(set(FIELDS) - set(FIELD_FLAGS)):
        yield


@contextlib.contextmanager
def training_command(
    about: str | None, *, data: str | None, presets: Mapping[str, Recipe], on_cards: str = "quick", text: bool = False
) -> Iterator[Training]:
    """Reads a training script's flags. Inside the block, a mistake or Ctrl-C ends it with a message of a line or two.

        with training_command(__doc__, data="mnist", presets=MNIST_PRESETS) as command:
            data = load(command.data, **command.load_options)
            for options in command.runs(data):
                command.report(fit(data, recipe=command.recipe, **options))

    `data` is the default of --data. The default preset is "quick", or `on_cards` on NVIDIA and AMD GPUs. With
    `text`, the flags are those for `fetch_tokens` and not for `load`.
    """
    with _training_errors():
        parser = new_parser(about)
        add_data(parser, data)
        parser.add_argument("--preset", metavar="|".join(presets), help="the recipe")
        parser.add_argument("--widths", type=int, nargs="+", metavar="W", help="the channels of each block of the net")
        flags = parse_training_flags(parser, text)
        on_card = not flags.preset and backend.default_device().split(":")[0] in ("CUDA", "NV", "AMD")
        name = flags.preset or (on_cards if on_card else "quick")
        recipe = preset(name, presets)
        _announce(flags.data, f"preset {name}")  # before a long download, which a missing backend would waste
        with Training(flags, name, recipe, text).running() as command:
            yield command


def train() -> None:
    about = (
        "Train a small convolutional net from scratch, on a named set or on your own images.\n\n"
        "The net and the presets are those of train_cifar.py, adapted to the size of the set and of its images.\n"
        "The default preset is 94 on NVIDIA and AMD GPUs, and quick elsewhere."
    )
    with training_command(about, data=None, presets=PRESETS, on_cards="94") as command:
        data = load(command.data, **command.load_options)
        for options in command.runs(data):
            command.report(trainer.fit(data, recipe=command.recipe, **options))


def finetune() -> None:
    """Teach a pretrained model the classes, tags or numbers of your own photos. A few for each class are enough.

    head   fits a linear layer on the model's frozen features, which are kept in the cache (the default)
    full   trains every weight by AdamW, with warm-up, a lower rate for the body, and random resized crops

    With a run's folder as --model, it continues from that run, on the old photos and the new.
    """
    with _training_errors():
        parser = new_parser(finetune)
        add_data(parser)
        add = parser.add_argument
        add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER|RUN", help=f"(default: {DEFAULT_MODEL})")
        add("--mode", choices=("head", "full"), default="head", help="(default: head)")
        dropping = "give up a class, tag or number of the run in --model; may be repeated"
        add("--drop-class", action="append", metavar="NAME", help=dropping)
        flags = parse_training_flags(parser)
        _announce(flags.data, f"model {flags.model}")
        with Training(flags, flags.mode, Recipe()).running() as command:
            for options in command.runs():
                options |= command.load_options | {"mode": flags.mode, "drop_class": flags.drop_class}
                command.report(trainer.finetune(flags.data, flags.model, **options))

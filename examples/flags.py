"""The names by which scripts of versions 0.1 and 0.2 got their command line. It is now in datasets/flags.py."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from datasets import load
from datasets.flags import Training, new_parser, parse_training_flags, training_command
from extra.trainer import Recipe, Run, fit

__all__ = ["new_parser", "parse_training_flags", "run_seeds", "train"]


def run_seeds(flags: argparse.Namespace, name: str, train_one: Callable[..., Run]) -> None:
    """Calls `train_one` with the keywords of `fit` that the flags stand for, once for each seed."""
    with Training(flags, name).continuable() as command:
        for options in command.runs():
            command.report(train_one(**options))


def train(about: str | None, *, data: str | None, presets: dict[str, Recipe], on_cards: str = "quick") -> NoReturn:
    """Reads the flags, loads the data and calls `fit` with one of the `presets`, just as it is."""
    with training_command(about, data=data, presets=presets, on_cards=on_cards) as command:
        dataset = load(command.data, **command.load_options)
        for options in command.runs(dataset):
            command.report(fit(dataset, recipe=presets[command.name], **options))
    sys.exit(0)

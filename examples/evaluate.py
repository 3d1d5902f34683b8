#!/usr/bin/env python3
"""Score a trained model on labelled images: their test split, else val, else train. Labels are matched by name.

A model of text is scored on the validation part of a text.
"""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from datasets import fetch_tokens, load
from datasets.flags import add_loading_flags, add_text_column, loading_options
from extra.data.tokenizer import Characters
from extra.errors import UsageError
from extra.system.command import Parser, run_command, say
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.run import Run
from extra.trainer.text.run import TextRun
from extra.trainer.transfer.backbones import open_classifier


def of_images(run: Run, flags: argparse.Namespace) -> dict[str, Any]:
    if flags.task not in (None, run.task):
        raise UsageError(f"{flags.run} has learnt {run.task}, and not {flags.task}. Leave --task out.")
    for flag in ("size", "resize"):
        if getattr(flags, flag):
            note(f"--{flag} has no effect: the images are loaded as the run's were.")
    as_trained: dict[str, Any] = {
        "task": run.task,
        "size": run._preparation.shape[1:],
        "resize": replace(run._preparation.rule, settled=True),
    }
    return run.evaluate(load(flags.data, **loading_options(flags) | as_trained))


def of_text(run: TextRun, flags: argparse.Namespace) -> dict[str, Any]:
    """Characters are numbered by the text itself, and `evaluate` turns them into the run's."""
    if given := [name for name, value in loading_options(flags).items() if value]:
        note(f"{' and '.join(map(option, given))}: no effect, since the run has learnt text.")
    tokenizer = None if isinstance(run._tokenizer, Characters) else run._tokenizer
    return run.evaluate(fetch_tokens(flags.data, tokenizer=tokenizer, text_column=flags.text_column))


def evaluate() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR|MODEL", help="the folder that training wrote, or a pretrained model")
    parser.add_argument("data", metavar="DATA", help="a set's name, or your own file or folder")
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_loading_flags(parser)
    add_text_column(parser)
    flags = parser.parse_args()
    run = open_classifier(flags.run, or_text=True)
    scores = of_text(run, flags) if isinstance(run, TextRun) else of_images(run, flags)
    if flags.json:
        print(json.dumps(scores))
        return
    say(run._in_words(scores))
    for line in run._task.lines(scores):
        say(line)


def main() -> None:
    run_command(evaluate)


if __name__ == "__main__":
    main()

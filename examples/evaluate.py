#!/usr/bin/env python3
"""Score a trained model on labelled images: their test split, else val, else train. Labels are matched by name."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from datasets import load
from datasets.flags import add_loading_flags, loading_options
from extra.errors import UsageError
from extra.system.command import Parser, run_command, say
from extra.system.progress import note
from extra.trainer.transfer.backbones import open_classifier


def evaluate() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("run", metavar="RUN_DIR|MODEL", help="the folder that training wrote, or a pretrained model")
    parser.add_argument("data", metavar="DATA", help="a set's name, or your own file or folder")
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    add_loading_flags(parser)
    flags = parser.parse_args()
    run = open_classifier(flags.run)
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
    scores = run.evaluate(load(flags.data, **loading_options(flags) | as_trained))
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

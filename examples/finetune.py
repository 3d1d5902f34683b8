#!/usr/bin/env python3
"""Teach a pretrained model the classes of your own photos. A few for each class are enough.

head   fits a logistic classifier on the model's frozen features, which are kept in the cache (the default)
full   trains every weight by AdamW, with warm-up, a lower rate for the body, and random resized crops
"""

import sys
from pathlib import Path
from typing import Any

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import new_parser, parse_training_flags, run_seeds

from datasets.flags import loading_options
from datasets.photos import with_model
from extra.system.command import run_command
from extra.trainer import Run, finetune
from extra.trainer.plan import announce
from extra.trainer.transfer.backbones import DEFAULT_MODEL
from extra.trainer.transfer.finetuning import MODES


def command() -> None:
    parser = new_parser(__doc__, None)
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER", help=f"(default: {DEFAULT_MODEL})")
    parser.add_argument("--mode", choices=MODES, default="head", help="(default: head)")
    flags = parse_training_flags(parser)
    announce(flags.data, f"model {flags.model}")
    data, first = with_model(flags.data, flags.model, **loading_options(flags))

    def train_one(**options: Any) -> Run:
        fresh = flags.mode == "head" or options["seed"] == flags.seed  # training in full changes the model
        return finetune(data, first if fresh else flags.model, mode=flags.mode, size=flags.size, **options)

    run_seeds(flags, flags.mode, train_one)


def main() -> None:
    run_command(command, ranks=True)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Teach a pretrained model the classes of your own photos. A few for each class are enough.

head   fits a logistic classifier on the model's frozen features, which are kept in the cache (the default)
full   trains every weight by AdamW, with warm-up, a lower rate for the body, and random resized crops
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that a clone works without being installed

from datasets.flags import Training, announce, new_parser, parse_training_flags, training_errors
from datasets.photos import with_model
from extra.trainer.fitting import MODES, finetune
from extra.trainer.presets import DEFAULT_MODEL


def main() -> None:
    with training_errors():
        parser = new_parser(__doc__, None)
        parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER", help=f"(default: {DEFAULT_MODEL})")
        parser.add_argument("--mode", choices=MODES, default="head", help="(default: head)")
        flags = parse_training_flags(parser)
        announce(flags.data, f"model {flags.model}")
        with Training(flags, flags.mode).continuable() as command:
            data, first = with_model(flags.data, flags.model, **command.load_options)
            for options in command.runs():
                fresh = flags.mode == "head" or options["seed"] == flags.seed  # training in full changes the model
                model = first if fresh else flags.model
                command.report(finetune(data, model, mode=flags.mode, size=flags.size, **options))


if __name__ == "__main__":
    main()

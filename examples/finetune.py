#!/usr/bin/env python3
"""Teach a pretrained model the classes, tags or numbers of your own photos. A few for each class are enough.

head   fits a linear layer on the model's frozen features, which are kept in the cache (the default)
full   trains every weight by AdamW, with warm-up, a lower rate for the body, and random resized crops

With a run's folder as --model, it goes on from that run, on the old photos and the new.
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
        parser.add_argument(
            "--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER|RUN", help=f"(default: {DEFAULT_MODEL})"
        )
        parser.add_argument("--mode", choices=MODES, default="head", help="(default: head)")
        parser.add_argument(
            "--drop-class",
            action="append",
            metavar="NAME",
            help="give up a class, tag or number of the run in --model; may be repeated",
        )
        flags = parse_training_flags(parser)
        announce(flags.data, f"model {flags.model}")
        with Training(flags, flags.mode).continuable() as command:
            data, first = with_model(flags.data, flags.model, **command.load_options)
            for options in command.runs():
                model = first if options["seed"] == flags.seed else flags.model  # training changes the model
                options |= {"mode": flags.mode, "size": flags.size, "drop_class": flags.drop_class}
                command.report(finetune(data, model, **options))


if __name__ == "__main__":
    main()

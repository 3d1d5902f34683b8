#!/usr/bin/env python3
"""Train a small convolutional net from scratch, on a named set or on your own images.

The net and the presets are those of train_cifar.py, adapted to the size of the set and of its images.
The default preset is 94 on NVIDIA and AMD cards, and quick elsewhere.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that a clone works without being installed

from tinyfeed import PRESETS, fit, load, training_command


def main() -> None:
    with training_command(__doc__, data=None, presets=PRESETS, on_cards="94") as command:
        data = load(command.data, **command.load_options)
        for options in command.runs(data):
            command.report(fit(data, recipe=command.recipe, **options))


if __name__ == "__main__":
    main()

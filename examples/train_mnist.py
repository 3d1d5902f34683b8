#!/usr/bin/env python3
"""Train a small convolutional net on MNIST, or with --data on any other images. Copy this file and edit it.

The net is that of train_cifar.py, made narrower:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     8 x 27 x 27
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 13 x 13
    Block                                                               widths[1] x 6 x 6
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero. Images are
shifted by up to 1 pixel, and never flipped.

    quick    the default
    full     a wider net that trains for longer, and scores three views of each image
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that a clone works without being installed

from tinyfeed import MNIST_PRESETS, fit, load, training_command

# Any field of Recipe may be added here. One that you change is kept as it is, and the others adapt to the data.
QUICK = replace(MNIST_PRESETS["quick"], widths=(32, 64, 64), epochs=2, batch_size=250)
FULL = replace(MNIST_PRESETS["full"], widths=(32, 64, 128), epochs=6, batch_size=500)


def main() -> None:
    with training_command(__doc__, data="mnist", presets={"quick": QUICK, "full": FULL}) as command:
        data = load(command.data, **command.load_options)  # memory-mapped arrays: x, y = data.train
        for options in command.runs(data):  # one for each seed, with the flags as keywords
            run = fit(data, recipe=command.recipe, **options)  # train_cifar.py shows how to change the net
            command.report(run)


if __name__ == "__main__":
    main()

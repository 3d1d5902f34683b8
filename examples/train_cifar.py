#!/usr/bin/env python3
"""Train a small convolutional net on CIFAR-10, or with --data on any other images. Copy this file and edit it.

The net and its recipe follow Keller Jordan's airbench:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     24 x 31 x 31
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 15 x 15
    Block                                                               widths[1] x 7 x 7
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero. Images are
flipped and shifted by up to 2 pixels, and a test image that the net is unsure of gets six views.

    quick    a few minutes on a CPU, and the default there and on a Mac
    94       airbench's own recipe, and the default on NVIDIA and AMD GPUs
    94-cpu   the same net in smaller batches, which need less memory; it begins on shrunken images
"""

import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # so that a clone works without being installed

from tinyfeed import PRESETS, Block, Head, Net, Whiten, fit, load, training_command

# Any field of Recipe may be added here. One that you change is kept as it is, and the others adapt to the data.
QUICK = replace(PRESETS["quick"], widths=(48, 96, 128), epochs=4, batch_size=500)
FULL = replace(PRESETS["94"], widths=(64, 256, 256), epochs=8, batch_size=2000)


def build_net(channels: int, widths: tuple[int, ...], classes: int) -> Net:
    """`fit` calls this under the run's seed. Any layer may be one of your own: docs/experiments.md has an example."""
    whiten = Whiten(channels)
    blocks = [Block(inputs, width) for inputs, width in pairwise([whiten.width, *widths])]
    return Net(whiten, blocks, Head(widths[-1], classes))


def main() -> None:
    presets = PRESETS | {"quick": QUICK, "94": FULL}
    with training_command(__doc__, data="cifar10", presets=presets, on_cards="94") as command:
        data = load(command.data, **command.load_options)  # memory-mapped arrays: x, y = data.train
        for options in command.runs(data):  # one for each seed, with the flags as keywords
            run = fit(data, recipe=command.recipe, model=build_net, **options)
            command.report(run)


if __name__ == "__main__":
    main()

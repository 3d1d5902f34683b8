#!/usr/bin/env python3
"""Train a small convolutional net on MNIST, or with --data on any other images.

The net (extra/nets/airbench.py) is that of train_cifar.py, made narrower:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     8 x 27 x 27
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 13 x 13
    Block                                                               widths[1] x 6 x 6
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero. Images are
shifted by up to 1 pixel, and never flipped.

The presets (extra/trainer/presets.py) adapt to other data:

    quick    widths 32, 64, 64     2 epochs   batches of 250    the default
    full     widths 32, 64, 128    6 epochs   batches of 500    scores three views of each image
"""

import sys
from pathlib import Path

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import train

from extra.trainer.presets import MNIST_PRESETS

QUICK, FULL = MNIST_PRESETS["quick"], MNIST_PRESETS["full"]


def main() -> None:
    train(__doc__, data="mnist", presets=MNIST_PRESETS)


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Train a small convolutional net on CIFAR-10, or with --data on any other images.

The net (extra/nets/airbench.py) and its recipe follow Keller Jordan's airbench:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     24 x 31 x 31
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 15 x 15
    Block                                                               widths[1] x 7 x 7
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero. Images are
flipped and shifted by up to 2 pixels, and six views of each test image are scored.

The presets (extra/trainer/presets.py) adapt to other data:

    quick    widths 48, 96, 128    4 epochs   batches of 500    the default on a CPU and a Mac
    94       widths 64, 256, 256   8 epochs   batches of 2000   the default on NVIDIA and AMD cards
    94-cpu   widths 64, 256, 256  10 epochs   batches of 500    on images of 20, 24 and then 32 pixels
"""

import sys
from pathlib import Path

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import train

from extra.trainer.presets import PRESETS

QUICK, FULL = PRESETS["quick"], PRESETS["94"]


def main() -> None:
    train(__doc__, data="cifar10", presets=PRESETS, on_cards="94")


if __name__ == "__main__":
    main()

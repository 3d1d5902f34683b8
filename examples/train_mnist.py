#!/usr/bin/env python3
"""Train a small convolutional net on MNIST, or with --data on any other images.

The net (extra/nets/airbench.py) is that of train_cifar.py, made narrower:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     8 x 27 x 27
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 13 x 13
    Block                                                               widths[1] x 6 x 6
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero.
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import train

from extra.trainer import Recipe

QUICK = Recipe(
    name="quick",
    widths=(32, 64, 64),
    epochs=2,
    batch_size=250,
    muon_lr=0.08,
    flip=False,  # a mirrored digit is no digit
    shift=1,
    tta=False,
    adapt=("widths", "epochs", "batch_size", "muon_lr"),  # to other data; MNIST changes none
)
FULL = replace(QUICK, name="full", widths=(32, 64, 128), epochs=6, batch_size=500, muon_lr=0.12, tta=True)

if __name__ == "__main__":
    train(__doc__, data="mnist", presets={"quick": QUICK, "full": FULL})

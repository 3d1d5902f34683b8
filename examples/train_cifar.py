#!/usr/bin/env python3
"""Train a small convolutional net on CIFAR-10, or with --data on any other images.

The net (extra/nets/airbench.py) and its recipe follow Keller Jordan's airbench:

    Whiten   frozen 2x2 convolution that decorrelates patches, GELU     24 x 31 x 31
    Block    3x3 conv, 2x2 max-pool, norm, GELU, 3x3 conv, norm, GELU   widths[0] x 15 x 15
    Block                                                               widths[1] x 7 x 7
    Block                                                               widths[2] x 3 x 3
    Head     maximum over the map, linear                               10

Muon trains the filters and Nesterov SGD the rest, and all rates fall linearly to zero.
The default preset is 94 on NVIDIA and AMD cards, and quick elsewhere.
"""

import sys
from dataclasses import replace
from pathlib import Path

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import train

from extra.trainer import Recipe

FULL = Recipe(
    name="94",
    widths=(64, 256, 256),
    epochs=8,
    batch_size=2000,
    muon_lr=0.24,  # orthogonalised steps let the filters learn in few of them
    bias_lr=0.053,  # the loss is summed over the batch, so these two rates suit any batch size
    head_lr=0.67,
    whiten_share=3 / 8,  # the whitening bias settles early, and then its gradient need not be computed
    label_smoothing=0.2,
    flip=True,  # each image is mirrored in every other epoch, which repeats less than a coin would
    shift=2,
    tta=True,  # score six views of each image: itself, two shifts, and their mirrors
    half=True,  # on GPUs only
    adapt=("widths", "epochs", "batch_size", "muon_lr", "flip", "shift"),  # to other data; CIFAR-10 changes none
)
# A third of the arithmetic for each image, in smaller batches, so that half the epochs are still enough steps.
QUICK = replace(FULL, name="quick", widths=(48, 96, 128), epochs=4, batch_size=500, muon_lr=0.12, whiten_share=1 / 8)

if __name__ == "__main__":
    train(__doc__, data="cifar10", presets={"quick": QUICK, "94": FULL}, on_cards="94")

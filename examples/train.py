#!/usr/bin/env python3
"""Train a small convolutional net from scratch, on a named set or on your own images.

The net and the presets are those of train_cifar.py, adapted to the size of the set and of its images.
The default preset is 94 on NVIDIA and AMD cards, and quick elsewhere.
"""

import sys
from pathlib import Path

sys.path[:0] = map(str, Path(__file__).resolve().parents[:2])  # so that a clone works without being installed

from flags import train

from extra.trainer.presets import PRESETS


def main() -> None:
    train(__doc__, data=None, presets=PRESETS, on_cards="94")


if __name__ == "__main__":
    main()

"""Cuts sample.npz from Fashion-MNIST: each class's first 400 training and 100 test images, in their first order.

Run `python -m datasets.sample.cut [SOURCE]` from the repository's root. Debian's dataset-fashion-mnist is a source.
"""

import sys
from pathlib import Path

import numpy as np

from extra.data.dataset import Array

from ..loading import load

PER_CLASS = {"train": 400, "test": 100}


def cut(source: str) -> dict[str, Array]:
    full, arrays = load(source), dict[str, Array]()
    if full.official != "fashion-mnist":
        sys.exit(f"{source} is not the published Fashion-MNIST.")
    for name, count in PER_CLASS.items():
        x, y = full.splits[name]
        rows = np.sort(np.concatenate([np.flatnonzero(y == label)[:count] for label in range(len(full.classes))]))
        arrays |= {f"x_{name}": x[rows, 0], f"y_{name}": y[rows].astype(np.uint8)}
    return arrays


if __name__ == "__main__":
    found = cut(sys.argv[1] if len(sys.argv) > 1 else "fashion-mnist")
    np.savez_compressed(Path(__file__).with_name("sample.npz"), **found)  # type: ignore[arg-type]

"""Pictures whose tags and numbers are known, since they are drawn from them."""

import csv
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"blue": (40, 60, 230), "dark red": (150, 20, 20), "green": (30, 200, 50), "yellow": (235, 220, 40)}


def _ground(count, side, rng):
    return rng.integers(90, 130, (count, 3, side, side), np.uint8)


def bars(count, side=32, seed=0):
    """An upright white bar on noise, and its left edge in pixels."""
    rng, width = np.random.default_rng(seed), max(1, side // 10)
    x, y = _ground(count, side, rng), rng.integers(0, side - width + 1, count)
    for image, left in zip(x, y, strict=True):
        image[:, :, left : left + width] = 255
    return x, y[:, None].astype(np.float32)


def squares(count, side=32, seed=0):
    """A square of each of some of the `COLOURS`, anywhere on noise but never on another, and which they are."""
    rng, size, half = np.random.default_rng(seed), max(2, side // 5), side // 2
    x, y = _ground(count, side, rng), (rng.random((count, len(COLOURS))) < 0.4).astype(np.uint8)
    for image, tags in zip(x, y, strict=True):
        for colour, is_there, quarter in zip(COLOURS.values(), tags, rng.permutation(4), strict=True):
            top, left = np.multiply(divmod(quarter, 2), half) + rng.integers(0, half - size + 1, 2)
            if is_there:
                image[:, top : top + size, left : left + size] = np.reshape(colour, (3, 1, 1))
    return x, y


def as_folder(folder, splits, task, names):
    """PNG files and labels.csv, from pairs of arrays by split."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    rows = [["image", *(["tags"] if task == "tags" else names), "split"]]
    for split, (x, y) in splits.items():
        for image, target in zip(x, y, strict=True):
            Image.fromarray(image.transpose(1, 2, 0).squeeze()).save(Path(folder, name := f"{len(rows):05}.png"))
            cells = [", ".join(np.array(names)[target > 0])] if task == "tags" else target.tolist()
            rows.append([name, *cells, split])
    with Path(folder, "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return Path(folder)

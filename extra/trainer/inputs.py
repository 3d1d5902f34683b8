"""Checks the images and labels that `fit` is given, and says how they are turned into the model's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra import augment
from extra.dataset import Array, Dataset, Split, channel_statistics
from extra.errors import DatasetError, UsageError

Columns = tuple[Any, Any]


@dataclass(frozen=True)
class Preparation:
    """What a model expects of its images. It is saved with the weights."""

    shape: tuple[int, ...]  # channels, height, width
    mean: tuple[float, ...] | None  # of uint8 images; None if the model was trained on floats
    std: tuple[float, ...] | None

    def __call__(self, x: Tensor) -> Tensor:
        if self.mean is None or self.std is None or x.is_floating_point():
            return x.float()
        return augment.normalize(x, self.mean, self.std)

    def on_host(self, x: Array) -> Array:
        if self.mean is None or self.std is None:
            return x.astype(np.float32)
        mean, std = (np.array(values, np.float32)[:, None, None] * 255 for values in (self.mean, self.std))
        return (x - mean) / std


@dataclass(frozen=True)
class Inputs:
    name: str
    train: Split
    scored: Split | None
    classes: tuple[str, ...]
    preparation: Preparation


def as_images(x: Any, what: str) -> Array:
    images = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
    if images.ndim != 4:
        flat = {784: "1, 28, 28", 3072: "3, 32, 32"}.get(int(np.prod(images.shape[1:])), "channels, height, width")
        raise UsageError(f"{what} have the shape {images.shape}, not NCHW. Pass x.reshape(-1, {flat}).")
    if images.dtype != np.uint8 and images.dtype.kind != "f":
        raise UsageError(f"{what} are {images.dtype}. Convert them to uint8 (0..255) or to normalised float32.")
    return images


def for_device(images: Array) -> Array:
    """Not every backend has the other float types."""
    return images if images.dtype == np.uint8 else images.astype(np.float32, copy=False)


def _split(columns: Columns, name: str) -> Split:
    if not isinstance(columns, tuple | list) or len(columns) != 2:
        raise UsageError(f"`{name}` is a {type(columns).__name__}. Pass (images, labels), or to `train` load(...).")
    x = as_images(columns[0], f"The {name} images")
    y = columns[1].numpy() if isinstance(columns[1], Tensor) else np.asarray(columns[1])
    if y.shape != x.shape[:1] or y.dtype.kind not in "iu" or not len(y):
        raise UsageError(
            f"There are {len(x)} {name} images, and labels of {y.dtype}{list(y.shape)}. "
            "Give one or more images, each with one integer label."
        )
    return Split(x, y)


def gather_inputs(
    train: Dataset | Columns, test: Columns | None, val: Columns | None, classes: Sequence[str] | None
) -> Inputs:
    name, statistics = "arrays", None
    if isinstance(train, Dataset):
        if train.train is None:
            raise DatasetError(f"{train.name} has no training split. Give a source that has one.")
        name, statistics, classes = train.name, (train.mean, train.std), train.classes if classes is None else classes
        train, test, val = train.train, test or train.test, val or train.val
    training, held = _split(train, "train"), test or val
    scored = _split(held, "test" if test else "val") if held else None
    if scored and (scored.x.shape[1:], scored.x.dtype.kind) != (training.x.shape[1:], training.x.dtype.kind):
        found = [f"{split.x.dtype}{list(split.x.shape[1:])}" for split in (training, scored)]
        raise UsageError(f"The training images are {found[0]} and those to score {found[1]}. Make them alike.")
    names = tuple(map(str, range(int(training.y.max()) + 1) if classes is None else classes))
    for split in filter(None, (training, scored)):
        if (wrong := np.flatnonzero((split.y < 0) | (split.y >= len(names)))).size:
            raise UsageError(
                f"Row {wrong[0]} has the label {split.y[wrong[0]]}, but there are {len(names)} classes. "
                "Number the labels from 0, and name every class in `classes`."
            )
    preparation = Preparation(training.x.shape[1:], None, None)
    if training.x.dtype == np.uint8:
        mean, std = statistics or channel_statistics(training.x)
        preparation = Preparation(training.x.shape[1:], mean, tuple(s if s > 1e-6 else 1.0 for s in std))
    return Inputs(name, training, scored, names, preparation)

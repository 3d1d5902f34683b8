"""Checks the images and labels that `fit` is given, and says how they are turned into the model's input."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra import augment
from extra.data.collate import to_numpy
from extra.data.dataset import Array, Dataset, channel_statistics, look_like_glyphs, rows_per_chunk
from extra.data.order import shuffled_rows
from extra.data.rows import Columns, View, as_view
from extra.errors import DatasetError, UsageError

HELD_OUT = 0.1  # of each class, where there is nothing else to score on


@dataclass(frozen=True)
class Preparation:
    """What a model expects of its images. It is saved with the weights."""

    shape: tuple[int, ...]  # channels, height, width
    dtype: str  # "uint8", or "float32" for all others
    mean: tuple[float, ...] | None  # None if the images were taken as they are
    std: tuple[float, ...] | None

    def __call__(self, x: Tensor) -> Tensor:
        """Floats that are given to a model of uint8 images are taken to be normalised already."""
        if self.mean is None or self.std is None or x.is_floating_point() != (self.dtype == "float32"):
            return x.float()
        return augment.normalize(x, self.mean, self.std)

    def on_host(self, x: Array) -> Array:
        if self.mean is None or self.std is None:
            return x.astype(np.float32)
        top = 255 if self.dtype == "uint8" else 1
        mean, std = (np.array(values, np.float32)[:, None, None] * top for values in (self.mean, self.std))
        centred: Array = np.subtract(x, mean, dtype=np.float32)
        centred /= std
        return centred


class Images(View):
    """Rows of NCHW images with their labels, on the host."""

    def __init__(self, x: Array, y: Array, rows: Array | None = None) -> None:
        super().__init__(Columns((x, y)), rows)
        self.x, self.labels = x, (y if rows is None else y[rows]).astype(np.int64)
        self.y, self.rows = y, rows

    def images(self, positions: Array) -> Array:
        found: Array = self.x[self.source_rows(positions)]
        return found

    def part(self, chosen: Array) -> "Images":
        return Images(self.x, self.y, self.source_rows(np.flatnonzero(chosen)))

    def digest(self) -> str:
        digest, step = hashlib.sha256(f"{self.x.dtype}{self.x.shape[1:]}".encode()), rows_per_chunk(self.x)
        for start in range(0, len(self), step):
            digest.update(self.images(np.arange(start, min(len(self), start + step))).tobytes())
        return hashlib.sha256(digest.digest() + self.labels.tobytes()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class Inputs:
    name: str
    train: Images
    scored: Images
    scored_on: str  # "test", "val" or "hold-out"
    classes: tuple[str, ...]
    mirror: bool
    preparation: Preparation
    fingerprint: str


def as_images(x: Any, what: str) -> Array:
    images = to_numpy(x)
    if images.ndim != 4:
        flat = {784: "1, 28, 28", 3072: "3, 32, 32"}.get(int(np.prod(images.shape[1:])), "channels, height, width")
        raise UsageError(f"{what} have the shape {images.shape}, not NCHW. Pass x.reshape(-1, {flat}).")
    if images.dtype.kind not in "uif":
        raise UsageError(f"{what} are {images.dtype}. Convert them to uint8 (0..255) or to normalised float32.")
    return images


def for_device(images: Array) -> Array:
    """Not every backend has the other types."""
    return images if images.dtype == np.uint8 else images.astype(np.float32, copy=False)


def _images(data: Any, name: str) -> Images:
    view = as_view(tuple(data) if isinstance(data, list) and len(data) == 2 else data)
    if not isinstance(view.source, Columns) or len(view.source.columns) != 2:
        raise UsageError(f"`{name}` is not a pair of images and labels. Pass (x, y), a subset of one, or load(...).")
    x, y = as_images(view.source.columns[0], f"The {name} images"), to_numpy(view.source.columns[1])
    if y.ndim != 1 or y.dtype.kind not in "iu" or not len(view):
        raise UsageError(
            f"The {name} labels are {y.dtype}{[len(view), *y.shape[1:]]}. Give one integer for each image."
        )
    return Images(x, y, view.source_rows(np.arange(len(view))) if isinstance(data, View) else None)


def _hold_out(images: Images, name: str) -> tuple[Images, Images]:
    """The same rows for every run's seed, so that runs can be compared. Each class keeps an image for training."""
    order = shuffled_rows(len(images), 0, -1, 0, len(images))
    order = order[np.argsort(images.labels[order], kind="stable")]
    held = np.zeros(len(images), bool)
    for rows in np.split(order, np.flatnonzero(np.diff(images.labels[order])) + 1):
        held[rows[: min(len(rows) - 1, max(1, round(HELD_OUT * len(rows))))]] = True
    if not held.any():
        raise DatasetError(f"{name} has no test split, and with one image in a class none can be held out. Add images.")
    return images.part(~held), images.part(held)


def _classes(given: Sequence[str] | None, train: Images, scored: Images | None) -> tuple[str, ...]:
    names = tuple(map(str, range(int(train.labels.max()) + 1) if given is None else given))
    for labels in (images.labels for images in (train, scored) if images):
        if (wrong := np.flatnonzero((labels < 0) | (labels >= len(names)))).size:
            raise UsageError(
                f"Row {wrong[0]} has the label {labels[wrong[0]]}, but there are {len(names)} classes. "
                "Number the labels from 0, and name every class in `classes`."
            )
    return names


def gather_inputs(train: Any, test: Any, val: Any, classes: Sequence[str] | None) -> Inputs:
    dataset, own_splits = train if isinstance(train, Dataset) else None, test is None and val is None
    if dataset:
        if dataset.train is None:
            raise DatasetError(f"{dataset.name} has no training split. Give a source that has one.")
        train, classes = dataset.train, dataset.classes if classes is None else classes
        test, val = (dataset.test, dataset.val) if own_splits else (test, val)
    name, scored_on = (
        dataset.name if dataset else "arrays",
        "test" if test is not None else "val" if val is not None else "hold-out",
    )
    training = _images(train, "train")
    scored = None if scored_on == "hold-out" else _images(val if test is None else test, scored_on)
    forms = [f"{for_device(images.x[:0]).dtype}{list(images.x.shape[1:])}" for images in (training, scored) if images]
    if len(set(forms)) > 1:
        raise UsageError(f"The training images are {forms[0]} and those to score {forms[1]}. Make them alike.")
    names = _classes(classes, training, scored)
    if len(names) < 2:
        raise DatasetError(f"{name} has only the class {names[0]!r}. Give two classes or more.")
    digests = (
        [dataset.fingerprint]
        if dataset and own_splits
        else [images.digest() for images in (training, scored) if images]
    )
    shape, dtype = training.x.shape[1:], str(for_device(training.x[:0]).dtype)
    preparation = Preparation(shape, dtype, None, None)
    if dataset or dtype == "uint8":
        mean, std = (dataset.mean, dataset.std) if dataset else channel_statistics(training.x, training.rows)
        preparation = Preparation(shape, dtype, mean, tuple(s if s > 1e-12 else 1.0 for s in std))
    if scored is None:
        training, scored = _hold_out(training, name)
    return Inputs(
        name=name,
        train=training,
        scored=scored,
        scored_on=scored_on,
        classes=names,
        mirror=dataset.mirror if dataset else shape[0] == 3 if classes is None else not look_like_glyphs(names),
        preparation=preparation,
        fingerprint=hashlib.sha256(ascii([digests, names]).encode()).hexdigest(),
    )

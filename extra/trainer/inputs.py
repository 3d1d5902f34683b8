"""Checks the splits that `fit` is given, and decides which images train, which validate and which are scored."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from extra.data.dataset import SPLITS, Dataset, channel_statistics, look_like_glyphs
from extra.data.images import DEFAULT_RULE
from extra.data.labels import count_classes
from extra.data.order import shuffled_rows
from extra.errors import DatasetError, UsageError
from extra.nets.contract import Trainable
from extra.trainer.labelled import Images
from extra.trainer.preparation import Preparation, for_device
from extra.trainer.recipe import Recipe

HELD_OUT = 0.1  # of each class, where there is nothing else to score or to validate on


@dataclass(frozen=True, kw_only=True)
class Inputs:
    name: str
    train: Images
    val: Images | None  # scored after each epoch
    held_out: bool  # whether `val` was taken from the training images
    scored: Images  # scored at the end
    scored_on: str  # "test", "val" or "hold-out"
    classes: tuple[str, ...]
    mirror: bool
    preparation: Preparation
    with_hold_out: Callable[[], Preparation]  # as in format 1, whose statistics counted the held-out images too
    fingerprint: str


def _hold_out(images: Images, name: str) -> tuple[Images, Images]:
    """The same rows for every run's seed, so that runs can be compared. Each class keeps an image for training."""
    order = shuffled_rows(len(images), 0, -1, 0, len(images))
    order = order[np.argsort(images.labels[order], kind="stable")]
    held = np.zeros(len(images), bool)
    for rows in np.split(order, np.flatnonzero(np.diff(images.labels[order])) + 1):
        held[rows[: min(len(rows) - 1, max(1, round(HELD_OUT * len(rows))))]] = True
    if not held.any():
        raise DatasetError(f"{name} has one image in each class, so none can be held out for scoring. Add images.")
    return images.take(np.flatnonzero(~held)), images.take(np.flatnonzero(held))


def _splits(train: Any, test: Any, val: Any) -> dict[str, Images]:
    """A `val` that is given beside a Dataset is the one that is scored, so the Dataset's `test` is then left out."""
    given = {"train": train, "val": val, "test": test}
    if not isinstance(train, Dataset):
        return {name: Images.of(data, name) for name, data in given.items() if data is not None}
    if train.train is None:
        raise DatasetError(f"{train.name} has no training split. Give a source that has one.")
    own = {name: split for name, split in train.splits.items() if name != "test" or val is None}
    found = {name: Images.of(split, name, train.paths.get(name)) for name, split in own.items()}
    return found | {name: Images.of(given[name], name) for name in SPLITS[1:] if given[name] is not None}


def _classes(given: Sequence[str] | None, splits: dict[str, Images], source: str) -> tuple[str, ...]:
    train = splits["train"].labels
    names = tuple(map(str, range(count_classes({"`train`": train}, error=UsageError)) if given is None else given))
    for split, images in splits.items():
        if (wrong := np.flatnonzero(images.labels >= len(names))).size:
            raise UsageError(
                f"Row {wrong[0]} of `{split}` has the label {images.labels[wrong[0]]}, but there are {len(names)} "
                "classes. Number the labels from 0, and name every class in `classes`."
            )
        if not np.isin(images.labels, train).any():
            raise DatasetError(
                f"The {split} split of {source} shares no class with train: it has {names[images.labels[0]]!r}, and "
                f"train has {names[train[0]]!r}. Label both with the same classes, or leave {split} out."
            )
    if len(names) < 2:
        raise DatasetError(f"{source} has only the class {names[0]!r}. Give two classes or more.")
    return names


def _preparation(images: Images, dataset: Dataset | None) -> Preparation:
    """The statistics are of these very images. Floats that come in no Dataset are taken as they are."""
    shape, dtype = images.x.shape[1:], str(for_device(images.x[:0]).dtype)
    if not dataset and dtype != "uint8":
        return Preparation(shape, dtype, None, None)
    whole = dataset and images.rows is None
    mean, std = (dataset.mean, dataset.std) if dataset and whole else channel_statistics(images.x, images.rows)
    std = tuple(value if value > 1e-12 else 1.0 for value in std)
    return Preparation(shape, dtype, mean, std, dataset.rule if dataset else DEFAULT_RULE)


def gather_inputs(
    train: Any, test: Any, val: Any, classes: Sequence[str] | None, *, needs_val: bool = False, hold_out: bool = True
) -> Inputs:
    """Without `hold_out`, a set that has nothing else to score on gets all its training images as `scored`."""
    dataset = train if isinstance(train, Dataset) else None
    name, splits = dataset.name if dataset else "arrays", _splits(train, test, val)
    forms = {split: f"{for_device(found.x[:0]).dtype}{list(found.x.shape[1:])}" for split, found in splits.items()}
    if odd := [split for split, form in forms.items() if form != forms["train"]]:
        raise UsageError(
            f"The train images are {forms['train']} and the {odd[0]} ones {forms[odd[0]]}. Make them alike."
        )
    classes = dataset.classes if dataset and classes is None else classes
    names = _classes(classes, splits, name)
    scored_on = next((split for split in ("test", "val") if split in splits), "hold-out")
    if dataset and test is None and val is None:
        digests = [dataset.fingerprint]
    else:
        digests = [splits[split].digest() for split in ("train", scored_on) if split in splits]
    whole, validated = splits["train"], splits.get("val")
    held_out = hold_out and validated is None and (needs_val or scored_on == "hold-out")
    training, validated = _hold_out(whole, name) if held_out else (whole, validated)
    return Inputs(
        name=name,
        train=training,
        val=validated,
        held_out=held_out,
        scored=splits.get("test") or validated or whole,
        scored_on=scored_on,
        classes=names,
        mirror=dataset.mirror if dataset else whole.x.shape[1] == 3 if classes is None else not look_like_glyphs(names),
        preparation=_preparation(training, dataset),
        with_hold_out=lambda: _preparation(whole, dataset),
        fingerprint=hashlib.sha256(ascii([digests, names]).encode()).hexdigest(),
    )


def normalised_for(inputs: Inputs, recipe: Recipe, offered: Trainable) -> Inputs:
    """Puts the recipe's mean and deviation, or else the model's, in the place of the data's."""
    usual, channels = inputs.preparation, inputs.preparation.shape[0]
    rule = usual.rule if inputs.train.paths is not None else offered.rule or usual.rule
    if usual.mean is None and not (recipe.mean or recipe.std):
        return inputs
    mean, std = recipe.mean or offered.mean or usual.mean or (0.0,), recipe.std or offered.std or usual.std or (1.0,)
    count = len(offered.mean) if offered.mean and channels == 1 else channels
    for name, values in (("mean", mean), ("std", std)):
        if len(values) not in (1, count):
            raise UsageError(f"`{name}` has {len(values)} values for {channels} channels. Give one for each channel.")
    if recipe.mean and usual.dtype == "uint8" and max(recipe.mean) > 1:
        raise UsageError(f"`mean` is {recipe.mean}, but uint8 images count as 0..1. Divide `mean` and `std` by 255.")
    mean, std = (values * (count // len(values)) for values in (mean, std))
    return replace(inputs, preparation=replace(usual, mean=mean, std=std, rule=rule))

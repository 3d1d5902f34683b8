"""Checks the splits that a run is given, and decides which images train, which validate and which are scored."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from extra.data.dataset import (
    SPLITS,
    Array,
    Dataset,
    channel_statistics,
    look_like_glyphs,
)
from extra.data.groups import held_out
from extra.data.images import DEFAULT_RULE
from extra.data.order import shuffled_rows
from extra.data.rows import View
from extra.errors import DatasetError, UsageError
from extra.nets.contract import Trainable
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.earlier import Earlier
from extra.trainer.images import Images
from extra.trainer.preparation import Preparation, are_bytes, looks_unnormalised
from extra.trainer.recipe import Recipe
from extra.trainer.tasks import DEFAULT_TASK, Task, task_named
from extra.trainer.tasks.tokens import NextToken

HELD_OUT = 0.1  # of each stratum, where there is nothing else to score or to validate on


def fingerprint_of(digests: Sequence[str], task: Task) -> str:
    return hashlib.sha256(ascii([list(digests), task.names]).encode()).hexdigest()


@dataclass(frozen=True, kw_only=True)
class Problem:
    """What a run learns from, as far as the solver must know it."""

    unit: ClassVar[str]  # what a row is
    name: str
    task: Task
    train: View
    val: View | None
    fingerprint: str
    earlier: Earlier | None = None

    @property
    def groups(self) -> Array | None:
        return None

    def val_digest(self) -> str | None:
        """Of the validation split, unless the fingerprint covers that."""
        return None


@dataclass(frozen=True, kw_only=True)
class Inputs(Problem):
    unit = "images"
    dataset: Dataset | None
    whole: Images  # the training images, with those that are held out
    train: Images
    val: Images | None  # scored after each epoch
    scored: Images  # scored at the end
    scored_on: str  # "test", "val", "hold-out" or "cross-validation"
    flips: bool  # whether a flipped image is likely to keep its target
    are_bytes: bool  # whether all their pixels are integers within 0..255
    unseen: Array  # the positions in `whole` that no earlier run was trained on, and that so may be held out

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @property
    def groups(self) -> Array | None:
        return self.whole.groups

    def val_digest(self) -> str | None:
        return self.val.digest() if self.val else None


def by_stratum(strata: Array, seed: int, draw: int) -> Array:
    """The positions of one stratum after another, each shuffled. A negative `draw` is unlike any epoch's order."""
    order = shuffled_rows(len(strata), seed, draw, 0, len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def _hold_out(images: Images, strata: Array, unseen: Array, name: str) -> tuple[Images, Images]:
    """The same rows for every run's seed, so that runs can be compared. Each stratum keeps an image for training."""
    held, own = np.zeros(len(images), bool), strata[unseen]
    if images.groups is None:
        order = by_stratum(own, 0, -1)
        for rows in np.split(unseen[order], np.flatnonzero(np.diff(own[order])) + 1):
            held[rows[: min(len(rows) - 1, max(1, round(HELD_OUT * len(rows))))]] = True
    elif len(unseen):
        held[unseen] = held_out(images.groups[unseen], own, HELD_OUT, 0)
    if not held.any():
        raise too_few_images(name, images, unseen)
    return images.take(np.flatnonzero(~held)), images.take(np.flatnonzero(held))


def _unseen(images: Images, earlier: Earlier | None) -> Array:
    """One image of a group that was seen stands for them all."""
    seen = earlier.seen_among(images) if earlier else np.zeros(len(images), bool)
    return np.flatnonzero(~(seen if images.groups is None else np.isin(images.groups, images.groups[seen])))


def balanced(strata: Array, seed: int, epoch: int) -> Array:
    """An epoch's worth of positions, with equally many of each stratum.

    Each stratum is read round and round in one shuffled order, so a large one is seen whole over several epochs.
    """
    order, counts = by_stratum(strata, seed, -2), np.unique(strata, return_counts=True)[1]
    lap, stratum = np.divmod(np.arange(len(strata)) + epoch * len(strata), len(counts))
    positions: Array = order[(np.cumsum(counts) - counts)[stratum] + lap % counts[stratum]]
    return positions


def too_few_images(name: str, images: Images, unseen: Array) -> DatasetError:
    if len(unseen) < len(images):
        return DatasetError(
            f"An earlier run was trained on {len(images) - len(unseen):,} of the {len(images):,} images of {name}, "
            "which leaves none to hold out. Add new images, or give the set a val split."
        )
    if images.groups is not None:
        return DatasetError(
            f"Each group of {name} holds all of some class, so none can be held out for scoring. "
            "Add groups, or give the set a val or a test split."
        )
    return DatasetError(f"{name} has one image in each class, so none can be held out for scoring. Add images.")


def _splits(train: Any, test: Any, val: Any, kind: Task) -> dict[str, Images]:
    """A `val` that is given beside a Dataset is the one that is scored, so the Dataset's `test` is then left out."""
    given = {"train": train, "val": val, "test": test}
    if not isinstance(train, Dataset):
        return {name: Images.of(data, name, kind) for name, data in given.items() if data is not None}
    if train.train is None:
        raise DatasetError(f"{train.name} has no training split. Give a source that has one.")
    splits = {name: Images.of_split(train, name, kind) for name in train.splits if name != "test" or val is None}
    return splits | {name: Images.of(given[name], name, kind) for name in SPLITS[1:] if given[name] is not None}


def gather_inputs(
    train: Any,
    test: Any,
    val: Any,
    names: Sequence[str] | None,
    *,
    needs_val: bool = False,
    hold_out: bool = True,
    by_groups: bool = True,
    task: object = None,
    earlier: Earlier | None = None,
) -> Inputs:
    """Without `hold_out`, a set that has nothing else to score on gets all its training images as `scored`."""
    dataset = train if isinstance(train, Dataset) else None
    usual = dataset.task if dataset else earlier.task.name if earlier else DEFAULT_TASK
    kind = task_named(usual if task is None else task)
    if isinstance(kind, NextToken):
        raise UsageError(
            "Tokens are learnt from a stream of them. Pass fetch_tokens(path), or windows(tokens, length)."
        )
    name, splits = dataset.name if dataset else "arrays", _splits(train, test, val, kind)
    whole, validated = splits["train"], splits.get("val")
    if whole.groups is not None and not by_groups:
        note("The run began without the groups of its data, and goes on without them.")
        whole = Images(whole.x, whole.y, whole.rows, None, whole.dataset, whole.split)
    in_bytes = all(are_bytes(images.x) for images in splits.values())
    for split, images in splits.items():
        one_is_uint8 = (images.x.dtype == np.uint8) != (whole.x.dtype == np.uint8)
        if images.x.shape[1:] != whole.x.shape[1:] or (one_is_uint8 and not in_bytes):
            ours, theirs = (f"{x.dtype}{list(x.shape[1:])}" for x in (whole.x, images.x))
            raise UsageError(f"The train images are {ours} and the {split} ones {theirs}. Make them alike.")
    names = tuple(map(str, names)) if names is not None else dataset.classes if dataset else None
    if earlier:
        earlier.check_names(kind, whole.targets, names, name)
    posed = kind.of({split: images.targets for split, images in splits.items()}, names, name)
    scored_on = next((split for split in ("test", "val") if split in splits), "hold-out")
    if dataset and test is None and val is None:
        digests = [dataset.fingerprint]
    else:
        digests = [splits[split].digest() for split in ("train", scored_on) if split in splits]
    training, unseen = whole, _unseen(whole, earlier)
    calibrates = posed.calibrates and len(unseen)  # with no new image, an earlier run's calibration stands
    if hold_out and validated is None and (needs_val or calibrates or scored_on == "hold-out"):
        training, validated = _hold_out(whole, posed.strata(whole.targets), unseen, name)
    posed.prepare(training.targets, earlier.task if earlier else None)
    guessed_flips = whole.x.shape[1] == 3 if names is None else not look_like_glyphs(posed.names)
    return Inputs(
        name=name,
        dataset=dataset,
        task=posed,
        whole=whole,
        train=training,
        val=validated,
        scored=splits.get("test") or validated or whole,
        scored_on=scored_on,
        flips=dataset.mirror if dataset else guessed_flips,
        are_bytes=in_bytes,
        fingerprint=fingerprint_of(digests, posed),
        earlier=earlier,
        unseen=unseen,
    )


def _statistics(images: Images, dataset: Dataset | None, scale: int = 1) -> list[tuple[float, ...]]:
    """The mean and the deviation of these very images, divided by `scale`."""
    whole = images.rows is None
    mean, std = (dataset.mean, dataset.std) if dataset and whole else channel_statistics(images.x, images.rows)
    return [tuple(v / scale for v in mean), tuple(v / scale if v > 1e-12 else 1.0 for v in std)]


def preparation_of_format_1(inputs: Inputs) -> Preparation:
    """A checkpoint of format 1 holds none. Its statistics counted the held-out images, and only uint8 was pixels."""
    dtype = "uint8" if inputs.whole.x.dtype == np.uint8 else "float32"
    mean, std = _statistics(inputs.whole, inputs.dataset) if inputs.dataset or dtype == "uint8" else (None, None)
    return Preparation(inputs.shape, dtype, mean, std, inputs.dataset.rule if inputs.dataset else DEFAULT_RULE)


def choose_preparation(inputs: Inputs, recipe: Recipe, offered: Trainable) -> Preparation:
    """It normalises by the recipe's mean and deviation, else the model's, else the training images'.

    Floats that come in no Dataset are taken as they are. The rule is the one that made the training images. For arrays
    that is unknown, so it is the model's without its crop, which would change an image that has the right size.
    """
    x, channels, dtype = inputs.train.x, inputs.shape[0], "uint8" if inputs.are_bytes else "float32"
    rule = replace(offered.rule or DEFAULT_RULE, crop=None)
    if inputs.dataset:
        rule = inputs.dataset.rule
    elif inputs.task.sees_all and not rule.keeps_all:
        rule = rule.by("squash")
    as_they_are, widened = not inputs.dataset and x.dtype.kind == "f", inputs.are_bytes and x.dtype != np.uint8
    if as_they_are and not (recipe.mean or recipe.std):
        if looks_unnormalised(inputs.train.images(np.arange(min(64, len(inputs.train))))):
            note("The images are floats, which are not normalised, but they look like pixels. Pass x.astype('uint8').")
        return Preparation(inputs.shape, dtype, None, None, rule)
    own = [(0.0,), (1.0,)] if as_they_are else _statistics(inputs.train, inputs.dataset, 255 if widened else 1)
    models = [offered.mean, offered.std]
    if dtype != "uint8" and offered.rule and max(own[0]) > 1:  # a published model's are for pixels of 0..1
        models = [None, None]
    given = [recipe.mean, recipe.std]
    if widened and max([*(recipe.mean or ()), *(recipe.std or ()), 0]) > 1:  # they are on the scale of the integers
        given = [values and tuple(value / 255 for value in values) for values in given]
    elif recipe.mean and dtype == "uint8" and max(recipe.mean) > 1:
        raise UsageError(
            f"{option('mean')} is {recipe.mean}, but uint8 images count as 0..1. Divide `mean` and `std` by 255."
        )
    chosen = [first or second or third for first, second, third in zip(given, models, own, strict=True)]
    count = len(offered.mean) if offered.mean and channels == 1 else channels
    for name, values in zip(("mean", "std"), chosen, strict=True):
        if len(values) not in (1, count):
            raise UsageError(
                f"{option(name)} has {len(values)} values for {channels} channels. Give one for each channel."
            )
    mean, std = (values * (count // len(values)) for values in chosen)
    return Preparation(inputs.shape, dtype, mean, std, rule)

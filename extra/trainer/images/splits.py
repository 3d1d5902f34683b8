"""Checks the images that a run is given, and decides which train, which validate and which are scored."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from extra.data.dataset import Array, Dataset, channel_statistics
from extra.data.groups import parts_a_group
from extra.data.rows import Redrawn
from extra.errors import DatasetError, UsageError
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.images import sampling
from extra.trainer.images.parent import Parent
from extra.trainer.images.pixels import pixel_scale
from extra.trainer.images.rows import Images
from extra.trainer.options import FitOptions
from extra.trainer.runs.saved_plan import Policy, SavedPlan
from extra.trainer.splits import HELD_OUT, Splits
from extra.trainer.tasks import DEFAULT_TASK, Task, task_named
from extra.trainer.tasks.labelled import Labelled
from extra.trainer.tasks.tokens import NextToken


@dataclass(frozen=True, kw_only=True)
class ImageSplits(Splits):
    unit = "images"
    train: Images
    val: Images | None
    scored: Images
    whole: Images  # the training images, with those that are held out
    dataset: Dataset | None
    parent: Parent | None
    policy: Policy
    pixel_scale: int | None  # by which the images' values become pixels of 0..255, if they are such
    uncropped: Images | None = None  # the training images with nothing cut away, where random crops are cut from those

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.x.shape[1:]

    @functools.cached_property
    def unseen(self) -> tuple[Array, Array | None]:
        """The positions in `train` that may be held out, and their groups, which a hold-out or a fold never parts.

        They are those that no parent run was trained on. One image of a group that was seen stands for them all.
        """
        groups = self.train.groups_with_copies() if self.policy.groups_copies else self.train.groups
        seen = self.parent.seen_among(self.train) if self.parent else np.zeros(len(self.train), bool)
        if groups is None:
            return np.flatnonzero(~seen), None
        positions = np.flatnonzero(~np.isin(groups, groups[seen]))
        return positions, groups[positions]

    def too_few(self) -> DatasetError:
        """For a set of which nothing can be held out."""
        positions, groups = self.unseen
        count = len(self.train)
        if len(positions) < count:
            return DatasetError(
                f"An earlier run was trained on {count - len(positions):,} of the {count:,} images of {self.name}, "
                "which leaves none to hold out. Add new images, or give the set a val split."
            )
        if groups is None:
            return DatasetError(
                f"{self.name} has one image in each class, so none can be held out for scoring. Add images."
            )
        if self.whole.groups is None:
            return DatasetError(
                f"Each class of {self.name} has only copies of one image, so none can be held out for scoring. "
                "Add other images."
            )
        return DatasetError(
            f"Each group of {self.name} holds all of some class, so none can be held out for scoring. "
            f"Add groups, give the set a val or a test split, or load it with {option('group_column', False)}."
        )

    def with_hold_out(self, share: float) -> "ImageSplits":
        """Copies change the rows that are drawn only if those would part some."""
        positions, groups = self.unseen
        held = np.zeros(len(self.whole), bool)
        if len(positions):
            strata = self.task.strata(self.whole.targets)[positions]
            drawn = sampling.hold_out(strata, self.whole.take(positions).groups, share)
            if parts_a_group(drawn, groups):
                drawn = sampling.hold_out(strata, groups, share)
            held[positions] = drawn
        if not held.any():
            raise self.too_few()
        val = self.whole.take(np.flatnonzero(held))
        scored = self.scored if self.scored_on == "test" else val
        return replace(self, train=self.whole.take(np.flatnonzero(~held)), val=val, scored=scored)


def fingerprint_of(digests: Sequence[str], task: Task) -> str:
    return hashlib.sha256(ascii([list(digests), task.names]).encode()).hexdigest()


def statistics_of(images: Images, scale: float = 1) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and the standard deviation of these very images, divided by `scale`."""
    if images.dataset and images.rows is None:
        mean, std = images.dataset.mean, images.dataset.std
    else:
        mean, std = channel_statistics(images.x, images.rows)
    return tuple(value / scale for value in mean), tuple(value / scale if value > 1e-12 else 1.0 for value in std)


def _task(data: Any, options: FitOptions, parent: Parent | None) -> Task:
    usual = parent.task.name if parent else DEFAULT_TASK
    if isinstance(data, Dataset):
        usual = data.task
    task = task_named(usual if options.task is None else options.task)
    if isinstance(task, NextToken):
        raise UsageError(
            "Tokens are learnt from a stream of them. Pass fetch_tokens(path), or windows(tokens, length)."
        )
    return task


def _by_name(data: Any, options: FitOptions, task: Task) -> dict[str, Images]:
    """A `val` that is given beside a Dataset is the one that is scored, so the Dataset's `test` is then left out."""
    if not isinstance(data, Dataset):
        splits = {"train": Images.of(data, "train", task)}
    elif data.train is None:
        raise DatasetError(f"{data.name} has no training split. Give a source that has one.")
    else:
        names = [name for name in data.splits if name != "test" or options.val is None]
        splits = {name: Images.of_split(data, name, task) for name in names}
    for name, given in (("val", options.val), ("test", options.test)):
        if given is not None:
            splits[name] = Images.of(given, name, task)
    return splits


def _common_scale(splits: dict[str, Images]) -> int | None:
    """Checks that the splits are alike, and gives their `pixel_scale` if they all are pixels."""
    scales = {name: pixel_scale(images.x) for name, images in splits.items()}
    train = splits["train"].x
    for name, images in splits.items():
        both_are_pixels = scales[name] and scales["train"]
        one_is_uint8 = (images.x.dtype == np.uint8) != (train.dtype == np.uint8)
        if images.x.shape[1:] != train.shape[1:] or (
            scales[name] != scales["train"] and (both_are_pixels or one_is_uint8)
        ):
            ours, theirs = (f"{x.dtype}{list(x.shape[1:])} up to {x[:64].max():.3g}" for x in (train, images.x))
            raise UsageError(f"The train images are {ours} and the {name} ones {theirs}. Make them alike.")
    return scales["train"] if all(scales.values()) else None


def split_images(
    data: Any,
    options: FitOptions,
    saved: SavedPlan | None = None,
    *,
    parent: Parent | None = None,
    needs_hold_out: bool = True,
) -> ImageSplits:
    """Unless a hold-out is needed or asked for, a set with nothing else to score gets all of train as `scored`."""
    dataset = data if isinstance(data, Dataset) else None
    name = dataset.name if dataset else "arrays"
    policy = saved.policy if saved else Policy()
    if isinstance(data, Redrawn) and not policy.groups_copies:
        data.take_first_draw()
    task = _task(data, options, parent)
    given = _by_name(data, options, task)
    whole = given["train"]
    if saved and whole.groups is not None and "groups" not in saved.identity:
        note("The run began without the groups of its data, and continues without them.")
        whole = Images(whole.x, whole.y, whole.rows, None, whole.dataset, whole.split)

    names = dataset.classes if dataset else None
    if options.classes is not None:
        names = tuple(map(str, options.classes))
    if parent:
        parent.check_names(task, whole.targets, names, name)
    scale = _common_scale(given)
    if parent and parent.preparation.dtype != "uint8" and whole.x.dtype.kind == "f":
        scale = None  # its weights are for floats as they are
    task = task.of({split: images.targets for split, images in given.items()}, names, name)

    scored_on = next((split for split in ("test", "val") if split in given), "hold-out")
    if dataset and options.test is None and options.val is None:
        digests = [dataset.fingerprint]
    else:
        digests = [given[split].digest() for split in ("train", scored_on) if split in given]
    splits = ImageSplits(
        name=name,
        task=task,
        train=whole,
        val=given.get("val"),
        scored=given.get(scored_on, whole),
        scored_on=scored_on,
        fingerprint=fingerprint_of(digests, task),
        whole=whole,
        dataset=dataset,
        parent=parent,
        policy=policy,
        pixel_scale=scale,
    )
    if splits.val is None and (options.hold_out or (needs_hold_out and _lacks_val(splits, options))):
        splits = splits.with_hold_out(options.hold_out or HELD_OUT)

    task.prepare(splits.train.targets)
    if parent and isinstance(task, Labelled) and type(parent.task) is type(task):
        task.inherit(parent.task, policy.follows_new_units)
    return splits


def _lacks_val(splits: ImageSplits, options: FitOptions) -> bool:
    """With no new image, a parent run's calibration stands."""
    if splits.scored_on == "hold-out" or options.hooks.patience:
        return True
    return bool(splits.task.calibrates and len(splits.unseen[0]))

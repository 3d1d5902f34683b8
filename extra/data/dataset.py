"""The record that `load` returns and `fit` takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from extra.data.images import DEFAULT_RULE, Rule, Shape

Array = NDArray[Any]
SPLITS = ("train", "val", "test")
TASKS = ("classes", "tags", "numbers")  # what a set's labels may be


class Split(NamedTuple):
    """Images as NCHW, and their labels: int64 classes, or for each image a row of uint8 tags or float32 numbers."""

    x: Array
    y: Array


class GroupedSplit(Split):
    """A split whose rows belong to groups, such as patients. `groups` has a number for each row."""

    groups: Array


def with_groups(split: Split, groups: Array | None) -> Split:
    if groups is None:
        return split
    grouped = GroupedSplit(*split)
    grouped.groups = groups
    return grouped


class Files(NamedTuple):
    """The way back from a Dataset to its source, which `load` provides."""

    pixels: Mapping[str, Array]  # of each split as it was loaded, since a copy of the Dataset may be given others
    resized: bool  # whether those may differ in size from the source's own
    # Loads the source at a shape and by a rule, or as it is for None. It gives None if the files have changed.
    read: Callable[[Shape | None, Rule], "Dataset | None"]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset:
    """What `load` returns: a set's splits as read-only memory maps, and what is known about them.

        data = load("sample")
        x, y = data.train
        print(data.classes[y[0]], data.mean)

    `mean` and `std` are per channel, of the first split there is, and on the 0..1 scale for uint8 images.
    `fingerprint` is a hash of the images and labels: it is the same wherever and in whichever format they lay.
    `official` is the name of the published set that has this very content, or None. `mirror` says whether
    a flipped image of that set keeps its label, and is None for any other set.
    `rule` is how pictures became these pixels, and `paths` gives each row's file, relative to the source, for each
    split that came from picture files: `data.paths["test"][7]`. `layout` says where the labels and the splits
    came from, and `notes` what was left out or changed. Through `files`, a run reads the source again at its own size.
    `aspects` has each picture's width over its height, as it was before any resizing.
    `task` says whether `y` holds "classes", "tags" or "numbers". For the last two, `classes` names its columns.
    """

    name: str
    train: Split | None
    val: Split | None
    test: Split | None
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    fingerprint: str
    official: str | None
    mirror: bool | None
    rule: Rule = DEFAULT_RULE
    paths: Mapping[str, Sequence[str]] = field(default_factory=dict)
    layout: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    files: Files | None = None
    task: str = "classes"
    aspects: Mapping[str, Array] = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, Split]:
        """Those that the set has, by name."""
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @property
    def groups(self) -> dict[str, Array]:
        """Each row's group as a number, by split, where a table has a column of patients or the like."""
        return {name: split.groups for name, split in self.splits.items() if isinstance(split, GroupedSplit)}

    def __repr__(self) -> str:
        splits = "".join(f"{name}={split.x.dtype}{list(split.x.shape)}, " for name, split in self.splits.items())
        return f"Dataset({self.name!r}, {splits}{len(self.classes)} {self.task})"

    def _repr_html_(self) -> str:
        from extra.data.summary import as_html

        return as_html(self.name, self.task, self.classes, self.splits)


def rows_per_chunk(x: Array, size: int = 1 << 22) -> int:
    """How many rows of `x` hold about `size` values: the unit in which large arrays are passed through memory."""
    return max(1, size // max(1, math.prod(x.shape[1:])))


def channel_statistics(x: Array, rows: Array | None = None) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Each channel's mean and deviation over NCHW images, or over some `rows` of them; on the 0..1 scale for uint8."""
    length, step = len(x if rows is None else rows), rows_per_chunk(x, 1 << 17)
    origin = x[0 if rows is None else rows[0]].mean((1, 2), np.float64)
    total, squares = np.zeros((2, x.shape[1]))
    for start in range(0, length, step):
        centred = np.array(x[slice(start, start + step) if rows is None else rows[start : start + step]], np.float64)
        centred -= origin[:, None, None]
        total += np.einsum("nchw->c", centred)
        squares += np.einsum("nchw,nchw->c", centred, centred)
    count, scale = length * x.shape[2] * x.shape[3], 255 if x.dtype == np.uint8 else 1
    deviation = np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))
    return tuple(((origin + total / count) / scale).tolist()), tuple((deviation / scale).tolist())

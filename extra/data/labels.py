"""Turns an array of labels into checked class numbers, tags or measurements, for the readers and for `fit` alike."""

from collections.abc import Callable, Mapping

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError
from extra.system.options import option

MOST_CLASSES = 1_000_000
LARGEST_NUMBER = 1e18  # whose square float32 still holds
Error = Callable[[str], Exception]


def multi_label(origin: object, where: str, labels: str) -> str:
    """The message that refuses data in which one image may have several labels."""
    return (
        f"{origin} is multi-label data: {where} has {labels}. "
        f"Give {option('task', 'tags')} to learn several for an image, or keep one label for each."
    )


def _from_one_hot(y: Array, origin: object, first_row: int, error: Error) -> Array:
    if (odd := np.argwhere((y != 0) & (y != 1))).size:
        raise error(
            f"{origin} has {y.shape[1]} values for each image, and row {first_row + odd[0][0]} holds "
            f"{y[tuple(odd[0])]}, so they are not one-hot. Give one class number for each image, such as their argmax, "
            f"or {option('task', 'numbers')} if they are measurements."
        )
    marked = np.count_nonzero(y, 1)
    if marked.max() > 1:
        row = int(np.argmax(marked > 1))
        raise error(multi_label(origin, f"row {first_row + row}", f"{marked[row]} classes marked"))
    if not marked.all():
        raise error(
            f"{origin} has one-hot labels, but row {first_row + marked.argmin()} marks no class. "
            f"Mark one, remove that image, or give {option('task', 'tags')} if they are tags."
        )
    return np.asarray(y.argmax(1), np.int64)


def class_numbers(y: Array, origin: object, *, first_row: int = 0, error: Error = DatasetError) -> Array:
    """One int64 class number for each row of `y`, which holds whole numbers as (N,) or (N, 1), or one-hot rows.

        class_numbers(np.eye(3)[[2, 0]], "The training set")  # array([2, 0])

    Anything else raises `error` with a message that begins with `origin`. Multi-label rows are refused by that name.
    """
    y = y[:, 0] if y.shape[1:] == (1,) else y
    if y.ndim not in (1, 2) or y.dtype.kind not in "uifb" or y.shape[1:] == (0,):
        raise error(f"{origin} has labels of {y.dtype}{list(y.shape)}. Give one class number for each image.")
    if y.ndim == 2:
        return _from_one_hot(y, origin, first_row, error) if len(y) else np.zeros(0, np.int64)
    values = y.astype(np.float64)
    if (wrong := np.flatnonzero(~((values >= 0) & (values < MOST_CLASSES) & (values == np.floor(values))))).size:
        raise error(
            f"{origin} has the label {y[wrong[0]]} in row {first_row + wrong[0]}. "
            f"Number the classes with whole numbers from 0, below {MOST_CLASSES:,}, "
            f"or give {option('task', 'numbers')} if they are measurements."
        )
    return y.astype(np.int64, copy=False)


def target_rows(task: str, y: Array, origin: object, *, first_row: int = 0, error: Error = DatasetError) -> Array:
    """`y` as (N, k): uint8 zeros and ones for "tags", and float32 for "numbers". An array of (N,) is one column."""
    y, is_tags = y[:, None] if y.ndim == 1 else y, task == "tags"
    wanted = "0 or 1 for each tag" if is_tags else "a finite number for each column"
    if y.ndim != 2 or y.dtype.kind not in "uifb" or not y.shape[1]:
        raise error(f"{origin} has labels of {y.dtype}{list(y.shape)}. Give each image a row with {wanted}.")
    if (odd := np.argwhere((y != 0) & (y != 1) if is_tags else ~(np.abs(y, dtype=np.float64) < LARGEST_NUMBER))).size:
        row, column = odd[0]
        raise error(f"{origin} has {y[row, column]} in row {first_row + row}, column {column}. Give {wanted}.")
    return y.astype(np.uint8 if is_tags else np.float32, copy=False)


def first_stray(counts: Array) -> int | None:
    """The lowest label that lies far above the others, given each label's number of rows, or None if none does.

    A label is a stray if a few rows have it and it is over five times any of a nearly unbroken run from 0, or if it
    makes over a thousand classes of which 99 in 100 are empty. A part of ImageNet's labels is neither.
    """
    used = np.flatnonzero(counts)
    rows_from = np.cumsum(counts[used][::-1])[::-1]
    for at in np.flatnonzero(used[1:] >= np.maximum(50, 5 * (used[:-1] + 1))) + 1:
        if used[at - 1] < 2 * at and rows_from[at] <= max(1, rows_from[0] // 20):
            return int(used[at])
    if used.size and used[-1] > max(1000, 100 * len(used)):
        return int(used[np.diff(used, prepend=0).argmax()])
    return None


def stray_label(origin: object, label: int, row: int, counts: Array) -> str:
    """The message that refuses the label that `first_stray` found."""
    used = np.flatnonzero(counts)
    return (
        f"{origin} has the label {label} in row {row}, which would make {used[-1] + 1:,} classes, of which only "
        f"{len(used):,} have images. Mend or remove such rows, or number the classes from 0 with no gaps."
    )


def count_classes(labels: Mapping[str, Array], *, error: Error = DatasetError) -> int:
    """How many classes some class numbers stand for, where no list of names says so. A stray label raises `error`.

        count_classes({"The training set": np.array([0, 2, 1]), "The test set": np.array([3])})  # 4

    The keys name the arrays in the message.
    """
    counts = np.bincount(np.concatenate([np.zeros(0, np.int64), *labels.values()]))
    if (stray := first_stray(counts)) is not None:
        origin, y = next((origin, y) for origin, y in labels.items() if (y == stray).any())
        raise error(stray_label(origin, stray, int(np.argmax(y == stray)), counts))
    return len(counts)

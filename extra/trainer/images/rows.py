"""Some rows of a split, as the trainer passes them around."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from extra.data.collate import to_numpy
from extra.data.dataset import (
    Array,
    Dataset,
    Split,
    rows_per_chunk,
    with_groups,
)
from extra.data.rows import Columns, View, as_view
from extra.errors import UsageError
from extra.system.options import option
from extra.system.progress import note
from extra.system.world import World
from extra.trainer.images.preparation import as_images, read_again
from extra.trainer.tasks import TASKS, Task

WHOLE_SCALE = 4 / 3  # of the pixels that random crops are cut from, so that a crop of a photo is not blurred


class Images(View):
    """Some `rows` of NCHW images and their targets, on the host. `groups` is for all the source's rows.

    They may be of the `split` of a `dataset`.
    """

    has_spatial_targets = False  # whether `of` was given a mask, a map or a list of points for each image

    def __init__(
        self,
        x: Array,
        y: Array,
        rows: Array | None = None,
        groups: Array | None = None,
        dataset: Dataset | None = None,
        split: str = "",
    ) -> None:
        super().__init__(Columns(with_groups(Split(x, y), groups)), rows)
        self.x = x
        self.y = y
        self.rows = rows
        self.dataset = dataset
        self.split = split
        self.targets: Array = y if rows is None else y[rows]

    @classmethod
    def of(cls, data: Any, name: str, task: Task) -> "Images":
        """From a pair of images and targets, or a view of one. `name` is the keyword by which it was given."""
        view = as_view(tuple(data) if isinstance(data, list) and len(data) == 2 else data)
        if not isinstance(view.source, Columns) or len(view.source.columns) != 2:
            raise UsageError(
                f"`{name}` is not a pair of images and labels. Pass (x, y), a subset of one, or load(...)."
            )
        if not len(view):
            raise UsageError(f"`{name}` has no images. Give one or more.")
        x = as_images(view.source.columns[0], f"The {name} images")
        y = to_numpy(view.source.columns[1])
        if isinstance(data, View):
            rows = view.source_rows(np.arange(len(view)))
            chosen = task.targets(y[rows], f"`{name}`")  # the other rows may have none
            targets = np.zeros((len(y), *chosen.shape[1:]), chosen.dtype)
            targets[rows] = chosen
            images = cls(x, targets, rows, view.source.groups)
        else:
            images = cls(x, task.targets(y, f"`{name}`"), None, view.source.groups)
        is_flat_map = images.targets[0].size % (x.shape[2] * x.shape[3]) == 0 and task.name != "tags"
        images.has_spatial_targets = max(y.ndim, images.y.ndim) > 2 or (is_flat_map and images.y.ndim == 2)
        return images

    @classmethod
    def of_split(cls, data: Dataset, split: str, task: Task) -> "Images":
        if task.name != data.task and task.name in TASKS:
            raise UsageError(
                f"{data.name} is loaded as {data.task}, and {task.name} are wanted. "
                f"Load it with {option('task', task.name)}."
            )
        images = cls.of(data.splits[split], split, task)
        images.dataset = data
        images.split = split
        return images

    def with_pixels(self, data: Dataset) -> "Images":
        """The same rows of their set, which has been read again."""
        return Images(data.splits[self.split].x, self.y, self.rows, self.source.groups, data, self.split)

    def images(self, positions: Array) -> Array:
        images: Array = self.x[self.source_rows(positions)]
        return images

    def pieces(self, size: int | None = None) -> Iterator[Array]:
        """All the images in order, `size` at a time."""
        size = size or rows_per_chunk(self.x)
        return (self.images(np.arange(start, min(len(self), start + size))) for start in range(0, len(self), size))

    def take(self, positions: Array) -> "Images":
        return Images(self.x, self.y, self.source_rows(positions), self.source.groups, self.dataset, self.split)

    def spread(self, count: int) -> "Images":
        """Up to so many of them, evenly spaced."""
        return self.take(np.unique(np.linspace(0, len(self) - 1, min(count, len(self))).astype(np.int64)))

    def share(self, ranks: World) -> "Images":
        """This rank's part of them."""
        return self.take(np.array_split(np.arange(len(self)), ranks.size)[ranks.rank])

    def describe(self, position: int) -> str:
        """The image's file, or else its row."""
        row = int(self.source_rows(np.array([position]))[0])
        paths = self.dataset.paths.get(self.split) if self.dataset else None
        return f"row {row}" if paths is None else paths[row]

    def digest(self) -> str:
        digest = hashlib.sha256(f"{self.x.dtype}{self.x.shape[1:]}".encode())
        for piece in self.pieces():
            digest.update(piece.tobytes())
        return hashlib.sha256(digest.digest() + self.targets.tobytes()).hexdigest()


def image_hashes(pieces: Iterable[Array], length: int = 8) -> list[bytes]:
    """The first bytes of a hash of each image's pixels."""
    return [hashlib.sha256(image).digest()[:length] for piece in pieces for image in np.ascontiguousarray(piece)]


def whole_pictures(images: Images) -> Images | None:
    """The images with nothing cut away, for random crops. None if they have all already, or if nothing can be read."""
    data = images.dataset
    channels, *sides = images.x.shape[1:]
    if not (data and data.paths and data.files and data.files.resized) or data.rule.keeps_all:
        return None
    shape = channels, *(round(WHOLE_SCALE * side) for side in sides)
    if (whole := read_again(data, shape, replace(data.rule.by("squash"), settled=True))) and whole.aspects:
        return images.with_pixels(whole)
    note(f"The files of {data.name} are gone or have changed, so random crops are cut from its centre crops.")
    return None

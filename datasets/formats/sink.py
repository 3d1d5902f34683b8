"""Where a reader puts what it has read. The checks that hold for every format are made here."""

from collections.abc import Sequence

import numpy as np

from extra.data import images
from extra.data.dataset import Array, Dataset
from extra.data.labels import class_numbers, first_stray, stray_label, target_rows
from extra.errors import DatasetError

from ..members import Listing
from ..options import LoadOptions
from ..store import Writer
from ..tables.spelling import lookalikes

DEFAULT_SIZE = 64, 64  # of pictures that are large or differ in size


class ChangedError(Exception):
    """The source now gives other rows than the `stored` set has."""


class Sink:
    def __init__(self, listing: Listing, options: LoadOptions, writer: Writer, stored: Dataset | None = None) -> None:
        """With a `stored` set, pictures are compared with its paths and are not decoded."""
        self.listing, self.options, self._writer, self.stored = listing, options, writer, stored
        self.spool = writer.spool
        self.notes: list[str] = []
        self.layout: dict[str, str] = {}
        self.rule = options.resize or images.DEFAULT_RULE
        self.transposed, self.first_label = False, 0  # how the source stores its images, and counts its classes
        self.interleaved: bool | None = None  # whether its flat colour rows run pixel by pixel, once that is known
        self.reset()

    def reset(self) -> None:
        """Forgets the rows so far, for a reader that must start again."""
        self._writer.reset()
        self._rows: dict[str, list[int]] = {}  # images and labels
        self._kind: str | None = None
        self._firsts: dict[int, tuple[object, int]] = {}  # where each label was first met
        self._counts, self._width = np.zeros(0, np.int64), 0

    def note(self, text: str) -> None:
        """Keeps a note for the user with the set. It is printed at each load."""
        self.notes.append(f"{self.listing.where}: {text}.")

    def describe(self, what: str, source: str) -> None:
        """Where the labels, the splits or the like come from, for `tinyfeed info`."""
        self.layout[what] = source

    def add_images(self, split: str, x: Array, origin: object) -> None:
        """Appends NCHW rows to a split, from the file `origin`."""
        if not len(x):
            return
        if x.dtype.kind not in "uif" or not x.size:
            raise DatasetError(
                f"{origin} holds {x.dtype}{list(x.shape[1:])}, which is no image. Save pixels as numbers."
            )
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            row = self._rows.get(split, [0])[0] + np.argwhere(~np.isfinite(x))[0][0]
            raise DatasetError(f"{origin} has NaN or infinity in image {row}. Mend or remove that image.")
        x = x.astype(x.dtype.newbyteorder("="), copy=False).swapaxes(2, 3 if self.transposed else 2)
        if self.options.size and (x.shape[2:] != self.options.size or self.rule.crop):
            x = images.resize(x, *self.options.size, rule=self.rule)
        self.add_pictures(split, x, origin)

    def add_pictures(self, split: str, x: Array, origin: object) -> None:
        """As `add_images`, for pixels that `to_pixels` has already brought to their size."""
        if not len(x):
            return
        kind = f"{x.dtype}{list(x.shape[1:])}"
        if self._kind not in (None, kind):
            raise DatasetError(f"{origin} has images of {kind}, but others are {self._kind}. Keep one set in a source.")
        self._kind = kind
        self.count_pictures(split, len(x))
        self._writer.append(split, "x", x)

    def count_pictures(self, split: str, count: int) -> None:
        if count:
            self._rows.setdefault(split, [0, 0])[0] += count

    def add_groups(self, split: str, groups: Array) -> None:
        self._writer.append_groups(split, groups)

    def add_paths(self, split: str, paths: Sequence[str], shapes: Sequence[images.Shape]) -> None:
        """The files of more rows, and their pictures' own shapes. A split has them for all its rows or for none."""
        self._writer.append_paths(split, paths, [min(width / height, 1000) for _, height, width in shapes])

    def add_labels(self, split: str, y: Array, origin: object) -> None:
        if not len(y):
            return
        before = self._rows.setdefault(split, [0, 0])[1]
        self._rows[split][1] += len(y)
        if self.options.has_columns:
            y = target_rows(self.options.task or "", y, origin, first_row=before)
            if self._width not in (0, y.shape[1]):
                raise DatasetError(
                    f"{origin} has {y.shape[1]} {self.options.task} in a row, but others have {self._width}. "
                    "Give all the splits the same columns."
                )
            self._width = y.shape[1]
            self._writer.append(split, "y", y)
            return
        y = class_numbers(y.astype(np.int64) - self.first_label if self.first_label else y, origin, first_row=before)
        for label, row in zip(*(found.tolist() for found in np.unique(y, return_index=True)), strict=True):
            self._firsts.setdefault(label, (origin, before + row))
        counts = np.bincount(y, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts
        self._writer.append(split, "y", y)

    def finish(self, classes: Sequence[str] | None) -> tuple[str, ...]:
        if not self._rows:
            raise DatasetError(f"{self.listing.where} holds no labelled images. Give a source that has some.")
        for split, (x, y) in self._rows.items():
            if x != y:
                raise DatasetError(
                    f"{self.listing.where} has {x} images and {y} labels in its {split} split. "
                    "Check that the files belong together."
                )
        if self._width:
            if classes is not None and len(classes) != self._width:
                raise DatasetError(
                    f"{self.listing.where} has {len(classes)} names for {self._width} columns. Name each once."
                )
            return tuple(classes or map(str, range(self._width)))
        highest = len(self._counts) - 1
        origin = self._firsts[highest][0]
        if classes is None and (stray := first_stray(self._counts)) is not None:
            raise DatasetError(stray_label(self._firsts[stray][0], stray, self._firsts[stray][1], self._counts))
        if classes is not None and highest >= len(classes):
            raise DatasetError(
                f"{origin} has the label {highest}, but there are {len(classes)} classes. Copy it again."
            )
        if alike := lookalikes(classes or ()):
            self.note(alike)
        return tuple(map(str, range(highest + 1)) if classes is None else classes)

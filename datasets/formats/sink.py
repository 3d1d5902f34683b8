"""Where a reader puts what it has read. The checks that hold for every format are made here."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from typing import IO

import numpy as np

from extra.data import images
from extra.data.dataset import Array
from extra.errors import DatasetError

from ..members import Listing
from ..store import Writer

MOST_CLASSES = 1_000_000


@dataclass(frozen=True)
class Options:
    """The arguments of `load` that change what is stored."""

    size: tuple[int, int] | None
    skip_unreadable: bool
    coarse: bool
    resize: images.Rule = images.DEFAULT_RULE
    labels: str | None = None
    label_column: str | int | None = None
    class_level: int | None = None

    def key(self) -> dict[str, object]:
        """What names a set's folder in the cache. A default is left out, so that a new option keeps the old names."""
        values = asdict(self)
        return {field.name: values[field.name] for field in fields(self) if getattr(self, field.name) != field.default}


class Sink:
    def __init__(self, listing: Listing, options: Options, writer: Writer) -> None:
        self.listing, self.options, self._writer = listing, options, writer
        self.notes: list[str] = []
        self.rule = options.resize
        self.reset()

    def reset(self) -> None:
        """Forgets the rows so far, for a reader that must start again."""
        self._writer.reset()
        self._rows: dict[str, list[int]] = {}  # images and labels
        self._kind: str | None = None
        self._highest: tuple[int, object] = (-1, None)

    def note(self, text: str) -> None:
        """Something that the user should know. It is kept, and said at each load."""
        self.notes.append(f"{self.listing.where}: {text}.")

    def spool(self, blocks: Iterable[bytes]) -> IO[bytes]:
        return self._writer.spool(blocks)

    def add_images(self, split: str, x: Array, origin: object) -> None:
        """More NCHW rows of a split, from the file `origin`."""
        if not len(x):
            return
        if x.dtype.kind not in "uif" or not x.size:
            raise DatasetError(
                f"{origin} holds {x.dtype}{list(x.shape[1:])}, which is no image. Save pixels as numbers."
            )
        if x.dtype.kind == "f" and not np.isfinite(x).all():
            row = self._rows.get(split, [0])[0] + np.argwhere(~np.isfinite(x))[0][0]
            raise DatasetError(f"{origin} has NaN or infinity in image {row}. Mend or remove that image.")
        x = x.astype(x.dtype.newbyteorder("="), copy=False)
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
        self._rows.setdefault(split, [0, 0])[0] += len(x)
        self._writer.append(split, "x", x)

    def add_paths(self, split: str, paths: Sequence[str]) -> None:
        """The files of more rows. A split has them for all its rows or for none."""
        self._writer.append_paths(split, paths)

    def add_labels(self, split: str, y: Array, origin: object) -> None:
        if not len(y):
            return
        y = y[:, 0] if y.shape[1:] == (1,) else y
        if y.ndim != 1 or y.dtype.kind not in "uifb":
            remedy = "Save one class number for each image; for one-hot rows, their argmax."
            raise DatasetError(f"{origin} has labels of {y.dtype}{list(y.shape)}. {remedy}")
        if (wrong := np.flatnonzero(~((y >= 0) & (y.astype(np.float64) < MOST_CLASSES) & (y == np.floor(y))))).size:
            row = self._rows.get(split, [0, 0])[1] + wrong[0]
            raise DatasetError(
                f"{origin} has the label {y[wrong[0]]} in row {row}. "
                f"Number the classes with whole numbers from 0, below {MOST_CLASSES:,}."
            )
        if y.max() > self._highest[0]:
            self._highest = int(y.max()), origin
        self._rows.setdefault(split, [0, 0])[1] += len(y)
        self._writer.append(split, "y", y.astype(np.int64))

    def finish(self, classes: Sequence[str] | None) -> tuple[str, ...]:
        if not self._rows:
            raise DatasetError(f"{self.listing.where} holds no labelled images. Give a source that has some.")
        for split, (x, y) in self._rows.items():
            if x != y:
                raise DatasetError(
                    f"{self.listing.where} has {x} images and {y} labels in its {split} split. "
                    "Check that the files belong together."
                )
        highest, origin = self._highest
        if classes is not None and highest >= len(classes):
            raise DatasetError(
                f"{origin} has the label {highest}, but there are {len(classes)} classes. Copy it again."
            )
        return tuple(map(str, range(highest + 1)) if classes is None else classes)

"""Images with their labels, as the trainer holds a split."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from extra.data.collate import to_numpy
from extra.data.dataset import Array, rows_per_chunk
from extra.data.labels import class_numbers
from extra.data.rows import Columns, View, as_view
from extra.errors import UsageError
from extra.trainer.preparation import as_images


class Images(View):
    """Some `rows` of NCHW images and their labels, on the host. `paths` has the file of each of the source's rows."""

    def __init__(self, x: Array, y: Array, rows: Array | None = None, paths: Sequence[str] | None = None) -> None:
        super().__init__(Columns((x, y)), rows)
        self.x, self.labels = x, (y if rows is None else y[rows]).astype(np.int64)
        self.y, self.rows, self.paths = y, rows, paths

    @classmethod
    def of(cls, data: Any, name: str, paths: Sequence[str] | None = None) -> "Images":
        """From a pair of images and labels, or a view of one. `name` is the keyword by which it was given."""
        view = as_view(tuple(data) if isinstance(data, list) and len(data) == 2 else data)
        if not isinstance(view.source, Columns) or len(view.source.columns) != 2:
            raise UsageError(
                f"`{name}` is not a pair of images and labels. Pass (x, y), a subset of one, or load(...)."
            )
        if not len(view):
            raise UsageError(f"`{name}` has no images. Give one or more.")
        x, y = as_images(view.source.columns[0], f"The {name} images"), to_numpy(view.source.columns[1])
        if not isinstance(data, View):
            return cls(x, class_numbers(y, f"`{name}`", error=UsageError), None, paths)
        rows, labels = view.source_rows(np.arange(len(view))), np.zeros(len(y), np.int64)
        labels[rows] = class_numbers(y[rows], f"`{name}`", error=UsageError)  # the other rows may be unlabelled
        return cls(x, labels, rows, paths)

    def images(self, positions: Array) -> Array:
        found: Array = self.x[self.source_rows(positions)]
        return found

    def pieces(self, size: int) -> Iterator[Array]:
        """All the images in order, `size` at a time."""
        return (self.images(np.arange(start, min(len(self), start + size))) for start in range(0, len(self), size))

    def take(self, positions: Array) -> "Images":
        return Images(self.x, self.y, self.source_rows(positions), self.paths)

    def describe(self, position: int) -> str:
        """The image's file, or else its row."""
        row = int(self.source_rows(np.array([position]))[0])
        return f"row {row}" if self.paths is None else self.paths[row]

    def digest(self) -> str:
        digest = hashlib.sha256(f"{self.x.dtype}{self.x.shape[1:]}".encode())
        for piece in self.pieces(rows_per_chunk(self.x)):
            digest.update(piece.tobytes())
        return hashlib.sha256(digest.digest() + self.labels.tobytes()).hexdigest()

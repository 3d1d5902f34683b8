"""Batches of rows, in order or shuffled."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra import backend  # noqa: F401  (chooses the device)
from extra.errors import UsageError
from extra.order import shuffled_rows

__all__ = ["batches"]


class Batches:
    """What `batches` returns. Each pass over it is the next epoch."""

    def __init__(
        self, data: tuple[Any, ...], batch_size: int, shuffle: bool, seed: int, epoch: int, last: str, indices: bool, tensors: bool
    ) -> None:
        self._columns = [column.numpy() if isinstance(column, Tensor) else np.asarray(column) for column in data]
        lengths = [len(column) for column in self._columns]
        if len(set(lengths)) != 1:
            raise UsageError(f"The columns have {lengths} rows. Give columns of one length.")
        if batch_size < 1:
            raise UsageError(f"batch_size is {batch_size}. Give 1 or more.")
        if last not in ("keep", "drop"):
            raise UsageError(f"last is {last!r}. Give 'keep' or 'drop'.")
        self._rows, self._batch_size, self._last = lengths[0], batch_size, last
        self._shuffle, self._seed, self._epoch, self._indices, self._tensors = shuffle, seed, epoch, indices, tensors
        if not len(self):
            raise UsageError(f"{self._rows} rows give no batch of {batch_size}. Give more rows or a smaller batch_size.")

    def __len__(self) -> int:
        return self._rows // self._batch_size if self._last == "drop" else -(-self._rows // self._batch_size)

    def __iter__(self) -> Iterator[Any]:
        epoch, self._epoch = self._epoch, self._epoch + 1
        for start in range(0, len(self) * self._batch_size, self._batch_size):
            stop = min(self._rows, start + self._batch_size)
            rows = shuffled_rows(self._rows, self._seed, epoch, start, stop) if self._shuffle else np.arange(start, stop)
            batch = [column[rows] for column in self._columns] + [rows] * self._indices
            yield tuple(Tensor(column).realize() if self._tensors else column for column in batch)


def batches(
    data: tuple[Any, ...],
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    epoch: int = 0,
    last: str = "keep",
    indices: bool = False,
    tensors: bool = True,
) -> Batches:
    """Batches of `data`, a tuple of arrays or Tensors of one length."""
    return Batches(data, batch_size, shuffle, seed, epoch, last, indices, tensors)

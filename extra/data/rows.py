"""Data as rows that can be taken by number: columns, sequences of samples, and views of either."""

import math
import operator
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.collate import collate, empty, leaves, needs_narrowing, to_numpy
from extra.data.dataset import Array, Dataset, GroupedSplit
from extra.data.groups import held_out, parts_a_group, with_copies
from extra.data.order import shuffled_rows
from extra.data.tokens import Tokens
from extra.errors import UsageError
from extra.runtime import internals
from extra.runtime.turns import turn

Pending = Callable[[], Any]  # waits for a batch and finishes it; Tensors are touched only here, in the caller's thread
_PROBES = 64  # rows that a checksum looks at
_FLAT_IMAGE = 64  # values. Flat rows with fewer are features, which may well be equal and no copies


def _gather(column: Array, rows: Array) -> Array:
    if not column.flags.c_contiguous or not column.dtype.isnative or column.dtype.hasobject:
        taken: Array = column[rows]  # np.take would first copy the whole of such a column
        return taken
    return np.take(column, rows, 0, empty((len(rows), *column.shape[1:]), column.dtype), "clip")


@turn()
def _gather_on_device(column: Tensor, rows: Array) -> Tensor:
    return column[Tensor(rows, device=column.device)].clone()


def _checksum(value: Any, start: int) -> int:
    for leaf in leaves(value):
        array = to_numpy(leaf)
        content = b"" if array.dtype.hasobject else array.astype(array.dtype.newbyteorder("<")).tobytes()
        start = zlib.crc32(content, zlib.crc32(f"{array.dtype.name}{array.shape}".encode(), start))
    return start


def as_column(column: Any) -> Any:
    """A Tensor on the disk or the CPU is read as an array; a GPU's stays there, unless no kernel there can read it."""
    if not isinstance(column, Tensor):
        return np.asarray(column)
    if (view := internals.host_view(column)) is not None:
        return view
    on_disk = str(column.device).startswith("DISK") or column.device is None
    with turn():
        return column.numpy() if on_disk or needs_narrowing(column) else column.contiguous().realize()


class Source(ABC):
    """Rows that the loader can take by number."""

    threads = 1
    groups: Array | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, row: int) -> Any: ...

    @abstractmethod
    def begin(self, rows: Array, pool: Executor) -> Pending: ...

    @abstractmethod
    def checksum(self, rows: Array) -> int: ...

    def shuffled(self, seed: int, epoch: int) -> "Source":
        """The rows of a shuffled epoch. Only windows differ from one to the next."""
        return self


class Columns(Source):
    """Arrays or Tensors of one length."""

    def __init__(self, columns: Sequence[Any], *, bare: bool = False) -> None:
        self._bare, self.groups = bare, columns.groups if isinstance(columns, GroupedSplit) else None
        self.columns = [as_column(column) for column in columns]
        lengths = [column.shape[0] if column.ndim else "no" for column in self.columns]
        if len(set(lengths)) != 1 or "no" in lengths:
            raise UsageError(
                f"The columns have {', '.join(map(str, lengths)) or 'no'} rows. "
                "Give a tuple of arrays of one length, or a list of samples."
            )

    def __len__(self) -> int:
        return int(self.columns[0].shape[0])

    def __getitem__(self, row: int) -> Any:
        sample = tuple(column[row] for column in self.columns)
        return sample[0] if self._bare else sample

    def _host_part(self, rows: Array) -> list[Any]:
        return [column if isinstance(column, Tensor) else _gather(column, rows) for column in self.columns]

    def _finish(self, parts: list[Any], rows: Array) -> Any:
        batch = tuple(_gather_on_device(part, rows) if isinstance(part, Tensor) else part for part in parts)
        return batch[0] if self._bare else batch

    def take(self, rows: Array) -> Any:
        return self._finish(self._host_part(rows), rows)

    def begin(self, rows: Array, pool: Executor) -> Pending:
        future = pool.submit(self._host_part, rows)
        return lambda: self._finish(future.result(), rows)

    def checksum(self, rows: Array) -> int:
        return _checksum(self.take(rows), 0)


class Samples(Source):
    """Any sequence. Its items are fetched by several threads at once, and must all be of one form."""

    def __init__(self, samples: Any, threads: int) -> None:
        self._samples, self.threads = samples, threads
        self._first: list[tuple[int, Any]] = []

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, row: int) -> Any:
        try:
            return self._samples[row]
        except Exception as error:
            if len(error.args) <= 1 and all(isinstance(text, str) for text in error.args):
                error.args = (" ".join([*error.args, f"(row {row})"]),)
            else:
                error.add_note(f"while reading row {row}")
            raise

    def begin(self, rows: Array, pool: Executor) -> Pending:
        parts = np.array_split(rows, min(len(rows), self.threads))
        futures: list[Future[list[Any]]] = [
            pool.submit(lambda part: [self[r] for r in part], p.tolist()) for p in parts
        ]

        def finish() -> Any:
            samples = [sample for future in futures for sample in future.result()]
            self._first = self._first or [(int(rows[0]), samples[0])]
            return collate(samples, rows, *self._first[0])

        return finish

    def checksum(self, rows: Array) -> int:
        """A sequence that makes its samples may make them anew each time, so only a list's content is looked at."""
        if isinstance(self._samples, list):
            return _checksum([self._samples[row] for row in rows], 0)
        return zlib.crc32(ascii(getattr(self._samples, "fingerprint", "")).encode())


class View:
    """Some rows of a source, in a given order: what `subset` returns. It is a sequence of samples."""

    def __init__(self, source: Source, rows: Array | None = None) -> None:
        self.source, self._rows = source, rows

    def __len__(self) -> int:
        return len(self.source if self._rows is None else self._rows)

    def __getitem__(self, position: int) -> Any:
        position = range(len(self))[operator.index(position)]
        return self.source[position if self._rows is None else int(self._rows[position])]

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    @property
    def is_whole(self) -> bool:
        return self._rows is None

    def source_rows(self, positions: Array) -> Array:
        return positions if self._rows is None else self._rows[positions]

    @property
    def groups(self) -> Array | None:
        """Each row's group, if the source has groups."""
        groups = self.source.groups
        return groups if groups is None or self._rows is None else groups[self._rows]

    def groups_with_copies(self) -> Array | None:
        """Likewise, but the exact copies of an image are in one group too. Images are the first column of arrays."""
        x = self.source.columns[0] if isinstance(self.source, Columns) else None
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "uif" or (x.ndim < 3 and x[0].size < _FLAT_IMAGE):
            return self.groups
        return with_copies(self.groups, x, self.source_rows(np.arange(len(self))))

    def checksum(self) -> int:
        """A checksum of which rows were chosen, and of the content of a few of them."""
        probes = self.source_rows(np.linspace(0, len(self) - 1, min(_PROBES, len(self)), dtype=np.int64))
        return _checksum([] if self._rows is None else self._rows, self.source.checksum(probes))


class Redrawn(View):
    """A side of a `random_split` whose `first` draw parted some copies. A stored state or run may be of that draw."""

    def __init__(self, rows: View, first: View, sides: list["Redrawn"]) -> None:
        super().__init__(rows.source, rows._rows)
        self.first = first
        self._sides = sides
        sides.append(self)

    def take_first_draw(self) -> None:
        """The other side does too, so that no row is on both."""
        for side in self._sides:
            side._rows = side.first._rows


def as_view(data: Any, threads: int = 4) -> View:
    if isinstance(data, View):
        return data
    if isinstance(data, tuple):
        return View(Columns(data))
    if isinstance(data, np.ndarray | Tensor):
        return View(Columns([data], bare=True))
    if isinstance(data, Mapping | str) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        remedies = {Dataset: "one of its splits, such as .train", Tokens: "windows(tokens.train, length)"}
        remedy = remedies.get(type(data), "a tuple of arrays, or a sequence")
        raise UsageError(f"The data is a {type(data).__name__}. Give {remedy}.")
    return View(Samples(data, threads))


def subset(data: Any, rows: Any) -> View:
    """Returns a view of some `rows` of `data`, given as numbers, a slice or a mask. No image is copied.

    ones = subset(data.train, data.train.y == 1)
    """
    view = as_view(data)
    chosen = np.arange(*rows.indices(len(view))) if isinstance(rows, slice) else np.array(rows)
    if chosen.dtype == bool and chosen.shape == (len(view),):
        chosen = np.flatnonzero(chosen)
    if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
        raise UsageError(
            f"rows is {chosen.dtype}{list(chosen.shape)}. Give row numbers, a slice, or a mask of {len(view)}."
        )
    if (outside := chosen[(chosen < 0) | (chosen >= len(view))]).size:
        raise UsageError(f"There is no row {outside[0]} among {len(view)} rows. Give rows from 0 to {len(view) - 1}.")
    return View(view.source, view.source_rows(chosen.astype(np.int64)))


def random_split(data: Any, val_size: float, *, seed: int = 42) -> tuple[View, View]:
    """Splits `data` at random into two views, each in the source's order. `val_size` is rows, or a share below 1.

    train, val = random_split(data.train, 0.1, seed=42)

    A group stays on one side, and so do the exact copies of an image, as near to `val_size` as they allow.
    """
    view = as_view(data)
    size = math.ceil(round(val_size * len(view), 6)) if 0 < val_size < 1 else val_size
    if not 0 <= size < len(view) or size != int(size):
        raise UsageError(
            f"val_size is {val_size}, of {len(view)} rows. Give a number of rows below that, or a share below 1."
        )
    if not size:
        return subset(view, slice(None)), subset(view, slice(0))

    def drawn(groups: Array | None) -> Array:
        if groups is not None:
            return held_out(groups, np.zeros(len(view), np.int64), size / len(view), seed)
        mask = np.zeros(len(view), bool)
        mask[shuffled_rows(len(view), seed, -1, 0, int(size))] = True  # no loader's epoch shares this order
        return mask

    held = drawn(view.groups)
    if not held.any():
        raise UsageError("All the rows are of one group, so none can be held out. Add groups, or give val_size=0.")
    train = subset(view, ~held)
    val = subset(view, held)
    groups = view.groups_with_copies()
    if not parts_a_group(held, groups):
        return train, val
    held = drawn(groups)
    if not held.any():  # rows that are all alike, such as placeholders, have no better split
        return train, val
    sides: list[Redrawn] = []
    return Redrawn(subset(view, ~held), train, sides), Redrawn(subset(view, held), val, sides)

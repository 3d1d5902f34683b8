"""`batches`: exact, resumable and sharded passes over any data. docs/loader.md is its manual."""

import functools
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from extra.data.collate import map_leaves, pad, to_numpy, to_tensor
from extra.data.dataset import Array
from extra.data.order import shuffled_rows
from extra.data.rows import Redrawn, View, as_view
from extra.errors import UsageError
from extra.runtime import backend  # noqa: F401  (chooses the device)
from extra.system.options import check_whole

STATE_VERSION = 1
_LAST = ("keep", "drop", "pad")
_AHEAD = 2  # batches that are read while the caller has one
_ORDER_ROWS = 1 << 14  # the order is worked out for about so many rows at a time, to spread the cost of numpy's calls

Transform = Callable[[Any], Any]


@dataclass(frozen=True, kw_only=True)
class _Options:
    batch_size: int
    shuffle: bool
    last: str
    limit: int | None
    rank: int
    world_size: int
    transform: Transform | None
    indices: bool
    tensors: bool


def _count_batches(rows: int, o: _Options) -> int:
    """Checks that the options can work, and give something."""
    check_whole("batch_size", o.batch_size, 1)
    check_whole("world_size", o.world_size, 1)
    check_whole("limit", 1 if o.limit is None else o.limit, 1)
    if o.rank not in range(o.world_size):
        raise UsageError(f"rank is {o.rank}, and world_size {o.world_size}. Give a rank from 0 to {o.world_size - 1}.")
    if o.last not in _LAST:
        raise UsageError(f"last is {o.last!r}. Give 'keep', 'drop' or 'pad'.")
    if not rows:
        raise UsageError("The data is empty. Give one row or more.")
    if o.batch_size % o.world_size:
        raise UsageError(
            f"{o.world_size} ranks cannot share a batch of {o.batch_size}. Give a multiple of {o.world_size}."
        )
    full, rest = divmod(rows, o.batch_size)
    count = min(full + bool(rest and o.last != "drop"), o.limit or rows)
    if not count:
        raise UsageError(
            f"{rows} rows give no batch of {o.batch_size} under last='drop'. Give a smaller batch_size, or last='keep'."
        )
    if count > full and o.last == "keep" and rest % o.world_size:
        raise UsageError(
            f"{o.world_size} ranks cannot share the last batch, of {rest} rows. Give last='drop' or 'pad'."
        )
    return int(count)


class Batches:
    """What `batches` returns. Each pass over it is the next epoch, and `len()` is a whole pass."""

    def __init__(self, view: View, options: _Options, seed: int, epoch: int, start: int) -> None:
        self._view = view
        self._options = options
        self._shared: tuple[Any, Any] = None, None
        self._seek(seed, epoch, start)

    def _seek(self, seed: int, epoch: int, start: int) -> None:
        seed, epoch, start = (
            check_whole("seed", seed, 0),
            check_whole("epoch", epoch, 0),
            check_whole("start", start, 0),
        )
        if start >= len(self):
            raise UsageError(
                f"start is {start}, but a pass has {len(self)} batches, so none is left. Give the next epoch."
            )
        self._seed = seed
        self._next_pass = self._consumed = epoch, start

    def __len__(self) -> int:
        return _count_batches(len(self._view), self._options)

    def __iter__(self) -> Iterator[Any]:
        epoch, start = self._consumed = self._next_pass
        self._next_pass = epoch + 1, 0
        return self._pass(self._seed, epoch, start)

    def _rows(self, seed: int, epoch: int, start: int) -> Iterator[Array]:
        """This rank's source rows, for each batch. Under "pad" the last may be fewer than its share, or none."""
        o, size = self._options, len(self._view)
        step, end = max(1, _ORDER_ROWS // o.batch_size) * o.batch_size, min(size, len(self) * o.batch_size)
        for first in range(start * o.batch_size, end, step):
            stop = min(end, first + step)
            block = shuffled_rows(size, seed, epoch, first, stop) if o.shuffle else np.arange(first, stop)
            block = self._view.source_rows(block)
            for at in range(0, len(block), o.batch_size):
                rows = block[at : at + o.batch_size]
                share = (o.batch_size if o.last == "pad" else len(rows)) // o.world_size
                yield rows[o.rank * share : (o.rank + 1) * share]

    def _pass(self, seed: int, epoch: int, start: int) -> Iterator[Any]:
        moves = self._options.shuffle and self._view.is_whole
        source = self._view.source.shuffled(seed, epoch) if moves else self._view.source
        pool = ThreadPoolExecutor(source.threads, thread_name_prefix="tinyfeed-loader")
        try:
            stand_in = self._view.source_rows(np.zeros(1, np.int64))  # gives its shape to a batch that is all padding
            begun = (
                (rows, source.begin(rows if len(rows) else stand_in, pool)) for rows in self._rows(seed, epoch, start)
            )
            ahead = deque(itertools.islice(begun, _AHEAD))
            count = len(self)
            for done in range(start + 1, count + 1):
                rows, pending = ahead.popleft()
                ahead.extend(itertools.islice(begun, 1))
                batch = self._finish(pending(), rows)
                self._consumed = (epoch, done) if done < count else (epoch + 1, 0)
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)

    def _finish(self, batch: Any, rows: Array) -> Any:
        o = self._options
        if o.transform and (batch := o.transform(map_leaves(batch, to_numpy))) is None:
            raise UsageError("transform returned None. Have it return the batch.")
        size = o.batch_size // o.world_size
        if o.last == "pad":
            batch = pad(batch, len(rows), size)
        if o.indices:
            numbers = pad(rows.copy(), len(rows), size) if o.last == "pad" else rows.copy()
            if isinstance(batch, Mapping):
                batch = {**batch, "index": numbers}
            else:
                batch = (*batch, numbers) if isinstance(batch, tuple | list) else (batch, numbers)
        if not o.tensors:
            return map_leaves(batch, to_numpy)
        return map_leaves(batch, lambda value: to_tensor(value, ours=o.transform is None), self._shared_tensor)

    def _shared_tensor(self, array: Any) -> Any:
        if self._shared[0] is not array:
            self._shared = array, to_tensor(array, ours=False)
        return self._shared[1]

    @functools.cached_property
    def _identity(self) -> dict[str, int]:
        o = self._options
        data = {"rows": len(self._view), "checksum": self._view.checksum()}
        return data | {"batch_size": int(o.batch_size), "shuffle": int(o.shuffle), "batches": len(self)}

    def state_dict(self) -> dict[str, int]:
        """Returns the place after the last batch that you took, as a few numbers that JSON can hold.

        saved = json.dumps(loader.state_dict())
        """
        epoch, batch = self._consumed
        return {"version": STATE_VERSION, **self._identity, "seed": self._seed, "epoch": epoch, "batch": batch}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Makes the next pass go on from a saved place, with its seed. The number of ranks may have changed.

        loader.load_state_dict(json.loads(saved))
        """
        if not isinstance(state, Mapping):
            raise UsageError(
                f"`state` is a {type(state).__name__}. Give the dict that state_dict() returned; "
                "if you saved that as JSON, read it back with json.loads."
            )
        if state.get("version") != STATE_VERSION or self.state_dict().keys() - state.keys():
            raise UsageError(
                f"This is not a whole loader state of version {STATE_VERSION} (its version is {state.get('version')}). "
                "Give what state_dict() returned, and upgrade tinyfeed if that was a newer one."
            )
        if isinstance(self._view, Redrawn) and state["checksum"] == self._view.first.checksum():
            self._view.take_first_draw()
            del self._identity
        if differs := [
            f"{key} {state[key]}, not {value}" for key, value in self._identity.items() if state[key] != value
        ]:
            raise UsageError(
                f"The state was made for other data or batches: {'; '.join(differs)}. "
                "Make the loader as it was made then."
            )
        self._seek(state["seed"], state["epoch"], state["batch"])


def batches(
    data: Any,
    batch_size: int,
    *,
    shuffle: bool = False,
    seed: int = 0,
    epoch: int = 0,
    start: int = 0,
    last: str = "keep",
    limit: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    transform: Transform | None = None,
    indices: bool = False,
    tensors: bool = True,
) -> Batches:
    """Iterates over `data` in batches of Tensors. Each pass is the next epoch.

        for x, y in batches((images, labels), 128, shuffle=True, last="drop"):
            step(x, y)

    `data` is a tuple of columns (arrays or Tensors of one length), or any other sequence of samples.
    `start` skips batches in the first pass, and `limit` ends each pass after so many, counted from batch 0.
    `batch_size` is the global batch, of which `rank` gets its contiguous slice. A short last batch is kept, dropped, or
    padded with zeros and the label -100. `transform` takes and returns a numpy batch. `indices` adds the source's row
    numbers as a last column, and `tensors=False` gives numpy arrays.
    """
    options = _Options(
        batch_size=batch_size,
        shuffle=bool(shuffle),
        last=last,
        limit=limit,
        rank=rank,
        world_size=world_size,
        transform=transform,
        indices=indices,
        tensors=tensors,
    )
    return Batches(as_view(data), options, seed, epoch, start)

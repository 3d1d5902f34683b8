"""An embedding, whose gradient needs neither a one-hot product nor atomics, and so is the same in every run.

The indices are sorted by counting those before each. A scan then sums the gradients of equal neighbours, and each row
of the table takes the last sum of its run.
"""

import functools
import operator

from tinygrad import Tensor, dtypes

from extra.graph.reroute import Declined
from extra.kernels.portable.operation import Operation, require_one_device, stored
from extra.kernels.shapes import round_up, sizes
from extra.runtime.generating import BLOCK

RADIX = 8  # terms in a step of the scan
LONGEST_PICK = 32767  # tinygrad turns a one-hot sum into a load, but splits a longer one first


def is_at(indices: Tensor, length: int) -> Tensor:
    """A one-hot mask along a new last axis."""
    return indices.unsqueeze(-1) == Tensor.arange(length)


def picked(x: Tensor, indices: Tensor) -> Tensor:
    """The value along the last axis that each index names, or zero if it is out of range. The others broadcast."""
    picks = [
        is_at(indices - number * LONGEST_PICK, sizes(piece)[-1]).where(piece, 0).sum(-1, dtype=x.dtype)
        for number, piece in enumerate(x.split(LONGEST_PICK, -1))
    ]
    return functools.reduce(operator.add, picks)


def _rows(table: Tensor, indices: Tensor) -> Tensor:
    return picked(table.T, indices.unsqueeze(-1))


def _sums(x: Tensor) -> Tensor:
    return stored(x.cast(dtypes.int32).sum(-1))


def _forward(_: None, table: Tensor, indices: Tensor) -> Tensor:
    return stored(_rows(stored(table, in_order=False), stored(indices, device=table.device)))


def _earlier(x: Tensor, distance: int) -> Tensor:
    return x.pad(((distance, 0), None))[: x.shape[0]]


def _order(indices: Tensor) -> Tensor:
    """The positions that sort them. Equal ones keep their order."""
    positions = Tensor.arange(indices.shape[0])
    is_earlier = positions < positions[:, None]
    ranks = _sums((indices < indices[:, None]) | ((indices == indices[:, None]) & is_earlier))
    return _sums((ranks == positions[:, None]).where(positions, 0))


def _scanned(rows: Tensor, runs: Tensor) -> Tensor:
    """Each row plus those before it that have the same number in `runs`."""
    count = sizes(rows)[0]
    runs = runs.unsqueeze(1)
    step = 1
    while step < count:
        distances = range(step, min(step * RADIX, count), step)
        terms = ((_earlier(runs, distance) == runs).where(_earlier(rows, distance), 0) for distance in distances)
        rows = stored(sum(terms, rows))
        step *= RADIX
    return rows


def _backward(_: None, dy: Tensor, __: Tensor, table: Tensor, indices: Tensor) -> list[Tensor | None]:
    indices = stored(indices, device=table.device)
    order = _order(indices)
    runs = stored(picked(indices, order))
    sums = _scanned(stored(_rows(stored(dy, in_order=False), order)), runs)
    words = Tensor.arange(round_up(sizes(table)[0], BLOCK))
    last = _sums(indices <= words[:, None]) - 1
    last = stored((picked(runs, last) == words).where(last, -1))
    return [_rows(sums, last[: table.shape[0]]), None]


def _stock(_: None, table: Tensor, indices: Tensor) -> Tensor:
    return _rows(table, indices)


_EMBEDDING = Operation(_forward, _backward, _stock)


def take(x: Tensor, axis: int, indices: Tensor, wraps: bool) -> Tensor:
    """Rows of `x`. If it `wraps`, negative indices count from the end."""
    require_one_device(x, indices)
    if axis or int(indices.numel()) > int(x.numel()):  # sorting so many would cost more than the one-hot product
        raise Declined
    rows = sizes(x)[0]
    wide = indices.flatten().cast(dtypes.int64 if indices.dtype.itemsize > 4 else dtypes.int32)
    if wraps:
        wide = (wide < 0).where(wide + rows, wide)
    inside = ((wide >= 0) & (wide < rows)).where(wide, -1).cast(dtypes.int32)
    return _EMBEDDING(None, x.reshape(rows, -1), inside).reshape(indices.shape + x.shape[1:])

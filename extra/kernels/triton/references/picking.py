"""The references of the kernels that pick images or rows, and of the scatter."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.kernels.triton.references.common import Array, Arrays, Comparison, shaped, some


def images(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    whole = shaped(given["x"], s.set_images, s.channels, s.set_height, s.set_width)
    for image in some(s.images, 32):
        numbers = given["numbers"][image :: s.images] if "numbers" in given else np.zeros(0, int)
        source = image if s.pick is None else numbers[s.pick]
        x = whole[source] if source >= -len(whole) else 0 * whole[0]
        x = x[..., ::-1] if s.flip is not None and numbers[s.flip] else x
        if s.shift is not None:
            margin = 16 + max(s.height, s.width)
            top, left = margin + numbers[s.shift : s.shift + 2]
            x = np.pad(x, ((0, 0), (margin, margin), (margin, margin)), "reflect")
            x = x[:, top : top + s.height, left : left + s.width]
        if s.padded is not None:
            x = np.pad((x.transpose(1, 2, 0) - np.array(s.offset)) * s.scale, ((0, 0), (0, 0), (0, s.padded - len(x))))
        yield Comparison("y", found["y"].reshape(s.images, *x.shape)[image], x.astype(np.float64))


def _rows_named(s: Any, indices: Array) -> Array:
    """The row that each pick names, or `size`."""
    index = indices[: s.picks].astype(np.int64)
    index = np.where(index < 0, index + s.size, index) if s.wraps else index
    return np.where((index >= 0) & (index < s.size), index, s.size)


def _sorted(s: Any, indices: Array) -> dict[str, Array]:
    index, firsts = _rows_named(s, indices), range(0, s.picks, s.span)
    order = np.concatenate([first + np.argsort(index[first : first + s.span], kind="stable") for first in firsts])
    starts = [first + np.searchsorted(index[order][first : first + s.span], np.arange(s.size + 1)) for first in firsts]
    return {"indices": indices, "order": order, "ordered": index[order], "starts": np.concatenate(starts)}


def sorted_picks(s: Any) -> dict[str, Array]:
    """Random indices, some of them out of range, and what each stage of the scatter makes of them."""
    return _sorted(s, np.random.default_rng(0).integers(-2, s.size + 2, s.picks))


def take(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    picks = some(s.picks, 100)
    index = _rows_named(s, given["indices"])[picks]
    rows = shaped(given["x"], s.outer, s.size, s.inner)[:, index % s.size].astype(np.float64)
    yield Comparison("y", found["y"].reshape(s.outer, s.picks, -1)[:, picks], rows * (index < s.size)[:, None])


def sort(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    expected = _sorted(s, given["indices"])
    return (Comparison(name, found[name], expected[name]) for name in ("order", "ordered"))


def search(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    yield Comparison("starts", found["starts"], sorted_picks(s)["starts"])


def scatter(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    index = _rows_named(s, sorted_picks(s)["indices"])
    rows = np.union1d(some(s.size, 20), index[some(s.picks, 20)] % s.size)
    dy = shaped(given["dy"], s.outer, s.picks, s.inner)
    expected = np.stack([dy[:, index == row].sum(1, np.float64) for row in rows], 1)
    yield Comparison("dx", found["dx"].reshape(s.outer, s.size, -1)[:, rows], expected)

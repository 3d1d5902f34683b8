"""Hold-outs and folds that keep the rows of a group, such as a patient's pictures, together."""

import hashlib
import zlib
from collections import Counter

import numpy as np

from extra.data.dataset import Array
from extra.data.order import shuffled_rows

_REACH = 32  # values on each side of an image's centre, which tell most images apart


def _shuffled(groups: Array, strata: Array, seed: int, draw: int) -> tuple[Array, list[dict[int, int]]]:
    """Numbers the groups in a random order. Returns each row's number, and each group's rows by stratum."""
    names, numbers = np.unique(groups, return_inverse=True)
    numbers = shuffled_rows(len(names), seed, draw, 0, len(names))[numbers]
    members: list[dict[int, int]] = [{} for _ in names]
    for (number, stratum), count in Counter(zip(numbers.tolist(), strata.tolist(), strict=True)).items():
        members[number][stratum] = count
    return numbers, members


def held_out(groups: Array, strata: Array, share: float, seed: int) -> Array:
    """A mask of whole groups, with about `share` of each stratum. Every stratum keeps some of its rows."""
    numbers, members = _shuffled(groups, strata, seed, -1)
    sizes, held, taken = np.bincount(strata).tolist(), Counter[int](), np.zeros(len(members), bool)

    def take(number: int) -> None:
        if all(held[stratum] + count < sizes[stratum] for stratum, count in members[number].items()):
            taken[number] = True
            held.update(members[number])

    for number, rows in enumerate(members):
        if sum(count * (count + 2 * (held[stratum] - share * sizes[stratum])) for stratum, count in rows.items()) < 0:
            take(number)  # which brings the squared distance from the wanted counts down
    for number in sorted(np.flatnonzero(~taken).tolist(), key=lambda number: sum(members[number].values())):
        if not all(held[stratum] for stratum in members[number]):
            take(number)  # the smallest group of a stratum whose groups are all too large
    mask: Array = taken[numbers]
    return mask


def folds_of_groups(groups: Array, strata: Array, count: int, seed: int) -> Array:
    """Each row's fold, with the strata spread as evenly as whole groups allow.

    A group that holds all of a stratum is in no fold and gets -1, since nothing else could teach that stratum.
    """
    numbers, members = _shuffled(groups, strata, seed, -3)
    sizes, chosen = np.bincount(strata).tolist(), np.full(len(members), -1)
    filled, totals = [Counter[int]() for _ in range(count)], [0] * count
    for number in sorted(range(len(members)), key=lambda number: -sum(members[number].values())):
        rows = members[number].items()
        if all(size < sizes[stratum] for stratum, size in rows):
            crowding = [sum(size * fold[stratum] / sizes[stratum] for stratum, size in rows) for fold in filled]
            chosen[number] = fold = min(zip(crowding, totals, range(count), strict=True))[2]
            filled[fold].update(members[number])
            totals[fold] += sum(size for _, size in rows)
    by_row: Array = chosen[numbers]
    return by_row


def joined(groups: Array, pairs: list[tuple[int, int]]) -> Array:
    """The groups, where those of each pair of rows have become one."""
    into: dict[int, int] = {}

    def root(group: int) -> int:
        while group in into:
            group = into[group]
        return group

    for pair in pairs:
        low, high = sorted(root(int(groups[row])) for row in pair)
        if low != high:
            into[high] = low
    return np.array([root(group) for group in groups.tolist()], np.int64)


def with_copies(groups: Array | None, images: Array, rows: Array) -> Array | None:
    """The `groups` of some `rows`, where an image's exact copies are in one. None if there are no groups or copies.

    Only an image whose middle is like another's is read whole.
    """
    *line, centre = (side // 2 for side in images.shape[1:])
    middles = np.ascontiguousarray(images[rows, *line, max(0, centre - _REACH) : centre + _REACH])
    _, kinds, counts = np.unique(list(map(zlib.crc32, middles)), return_inverse=True, return_counts=True)
    first_with: dict[bytes, int] = {}
    copies = []
    for position in np.flatnonzero(counts[kinds] > 1).tolist():
        pixels = hashlib.sha256(images[rows[position]].tobytes()).digest()
        if first_with.setdefault(pixels, position) != position:
            copies.append((position, first_with[pixels]))
    if not copies:
        return groups
    return joined(np.arange(len(rows)) if groups is None else groups, copies)


def parts_a_group(held: Array, groups: Array | None) -> bool:
    """Whether some group has rows on both sides of this mask."""
    return groups is not None and bool(np.isin(groups[held], groups[~held]).any())

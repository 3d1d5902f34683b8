"""Which rows are held out, which fold each is in, and which make a balanced epoch."""

import numpy as np

from extra.data.dataset import Array
from extra.data.groups import folds_of_groups, held_out
from extra.data.order import shuffled_rows

FOLDS = 5


def _by_stratum(strata: Array, seed: int, draw: int) -> Array:
    """The positions of one stratum after another, each shuffled. A negative `draw` is unlike any epoch's order."""
    order = shuffled_rows(len(strata), seed, draw, 0, len(strata))
    return order[np.argsort(strata[order], kind="stable")]


def hold_out(strata: Array, groups: Array | None, share: float) -> Array:
    """A mask of whole groups. It is the same for every run's seed, and each stratum keeps a row for training."""
    if groups is not None:
        return held_out(groups, strata, share, 0)
    held = np.zeros(len(strata), bool)
    order = _by_stratum(strata, 0, -1)
    for rows in np.split(order, np.flatnonzero(np.diff(strata[order])) + 1):
        held[rows[: min(len(rows) - 1, max(1, round(share * len(rows))))]] = True
    return held


def folds_of(strata: Array, seed: int, groups: Array | None = None) -> Array:
    """Each row's fold, with every stratum spread evenly. The only image of a stratum is in none, and gets -1."""
    if groups is not None:
        return folds_of_groups(groups, strata, FOLDS, seed)
    folds = np.empty(len(strata), np.int64)
    folds[_by_stratum(strata, seed, -3)] = np.arange(len(strata)) % FOLDS
    return np.where(np.bincount(strata)[strata] > 1, folds, -1)


def balanced(strata: Array, seed: int, epoch: int) -> Array:
    """An epoch's worth of positions, with equally many of each stratum.

    Each stratum is read round and round in one shuffled order, so a large one is seen whole over several epochs.
    """
    order = _by_stratum(strata, seed, -2)
    counts = np.unique(strata, return_counts=True)[1]
    lap, stratum = np.divmod(np.arange(len(strata)) + epoch * len(strata), len(counts))
    positions: Array = order[(np.cumsum(counts) - counts)[stratum] + lap % counts[stratum]]
    return positions

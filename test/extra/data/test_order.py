import itertools
import math
from collections import Counter

import numpy as np
import pytest

from extra.data.order import shuffled_rows


def whole(size, seed=0, epoch=0):
    return shuffled_rows(size, seed, epoch, 0, size)


def assert_uniform(counts):
    """Pearson's statistic, within five deviations of its mean."""
    counts = np.asarray(counts, float).ravel()
    statistic, freedom = ((counts - counts.mean()) ** 2).sum() / counts.mean(), len(counts) - 1
    assert abs(statistic - freedom) < 5 * math.sqrt(2 * freedom)


def test_golden_values():
    """Saved loader states and checkpoints depend on these. They must never change."""
    assert shuffled_rows(10, 0, 0, 0, 10).tolist() == [3, 9, 2, 6, 0, 1, 7, 5, 8, 4]
    assert shuffled_rows(1024, 3, 1, 0, 5).tolist() == [658, 99, 496, 803, 26]
    assert shuffled_rows(1025, 3, 1, 0, 5).tolist() == [636, 1004, 719, 1002, 377]
    assert shuffled_rows(50000, 42, 7, 49995, 50000).tolist() == [41778, 10297, 10777, 8009, 44212]
    assert shuffled_rows(1000000000, 1, 2, 500, 504).tolist() == [78172107, 95930082, 988482889, 57280658]


def test_each_row_comes_once_and_any_stretch_agrees_with_the_whole():
    rng = np.random.default_rng(0)
    for size in [*range(1, 20), 1023, 1024, 1025, 1026, *rng.integers(1000, 70_000, 20).tolist()]:
        seed, epoch = rng.integers(2**62, size=2).tolist()
        order, (start, stop) = whole(size, seed, epoch), sorted(rng.integers(size + 1, size=2).tolist())
        np.testing.assert_array_equal(np.sort(order), np.arange(size))
        np.testing.assert_array_equal(shuffled_rows(size, seed, epoch, start, stop), order[start:stop])


@pytest.mark.parametrize("size", [50, 5000])
def test_no_two_pairs_share_an_order(size):
    numbers = [0, 1, 2, 11, 12, 2**32, 2**32 + 1, 2**64]
    assert len({whole(size, *pair).tobytes() for pair in itertools.product(numbers, numbers)}) == len(numbers) ** 2


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_all_orders_of_a_tiny_set_are_equally_likely(size):
    counts = Counter(tuple(whole(size, 7, epoch)) for epoch in range(6000))
    assert len(counts) == math.factorial(size)
    assert_uniform(list(counts.values()))


@pytest.mark.parametrize("size", [1000, 1025, 1500])
def test_places_and_neighbours_are_uniform(size):
    orders = np.array([whole(size, seed) for seed in range(400)])
    assert_uniform(np.bincount((orders * 25 // size * 25 + np.arange(size) * 25 // size).ravel()))
    assert_uniform(np.bincount((np.diff(orders) % size).ravel())[1:])

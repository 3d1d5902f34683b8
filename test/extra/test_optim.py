"""Muon's orthogonalisation against its definition on the singular values, in float64."""

import numpy as np
import pytest
from tinygrad import Tensor

from extra.optim import orthogonalize


def by_singular_values(matrix, steps):
    left, values, right = np.linalg.svd(matrix.astype(np.float64), full_matrices=False)
    values /= np.linalg.norm(values) + 1e-7
    for _ in range(steps):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(64, 216), (40, 9)])
@pytest.mark.parametrize(("steps", "tolerance"), [(0, 1e-6), (1, 1e-6), (3, 2e-5), (5, 1e-4)])
def test_singular_values_over_four_decades(shape, steps, tolerance):
    left, values, right = np.linalg.svd(np.random.default_rng(steps).standard_normal(shape), full_matrices=False)
    matrix = (left * np.logspace(2, -2, len(values)) @ right).astype(np.float32)
    error = orthogonalize(Tensor(matrix), steps).numpy() - by_singular_values(matrix, steps)
    assert np.linalg.norm(error, 2) < tolerance


def test_many_steps_on_a_matrix_of_low_rank_stay_bounded():
    rng = np.random.default_rng(0)
    matrix = rng.standard_normal((32, 2), np.float32) @ rng.standard_normal((2, 90), np.float32)
    assert 0.6 < np.linalg.norm(orthogonalize(Tensor(matrix), 12).numpy(), 2) < 1.25


def test_a_zero_gradient_gives_no_update():
    assert not orthogonalize(Tensor(np.zeros((8, 20), np.float32)), 3).numpy().any()

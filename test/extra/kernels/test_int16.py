"""The linear layer on 16-bit integers, against numpy in float64."""

import numpy as np
import pytest
from tinygrad import Tensor

from extra.nn import for_run

SHAPES = [(1, 1, 1), (5, 7, 3), (49, 33, 17), (13, 384, 70), (7, 1537, 130)]  # rows, inputs, outputs


def linear(x, weight, bias=None):
    with for_run("int16"):
        return Tensor(x).linear(Tensor(weight).T, None if bias is None else Tensor(bias)).numpy()


@pytest.mark.parametrize(("rows", "depth", "columns"), SHAPES)
def test_the_error_is_small_against_each_rows_length_and_no_row_depends_on_another(rows, depth, columns, ran):
    rng = np.random.default_rng(depth)
    x, weight = (
        np.float32(rng.normal(0, 1, (n, depth)) * 10.0 ** rng.integers(-4, 5, (n, 1))) for n in (rows, columns)
    )
    lengths = np.outer(*(np.linalg.norm(each, axis=1) for each in (x, weight)))
    y, bias = linear(x, weight), np.float32(rng.normal(0, 1, columns))
    assert "linear_int16" in ran and np.abs((y - x.astype(float) @ weight.T) / lengths).max() < 1e-4
    np.testing.assert_array_equal(linear(x[-1:], weight), y[-1:])
    np.testing.assert_allclose(linear(x[None], weight, bias)[0], y + bias, 1e-6, 1e-6)


def test_the_largest_sums_do_not_overflow_and_zeros_and_nan_stay():
    x = np.float32([np.ones(4096), -np.ones(4096), np.eye(4096)[0], np.zeros(4096), np.full(4096, np.nan)])
    np.testing.assert_allclose(linear(x, x[:4]), x.astype(float) @ x[:4].T, 1e-3)

"""Each case's values and gradients against PyTorch in float64. test_builds.py runs this file on other builds too."""

import numpy as np
import pytest
from tinygrad import Tensor

from extra.nn import accelerate
from test.extra.kernels.cases import CASES
from test.extra.kernels.running import by_pytorch, traced

TOLERANCE = 1e-5  # of the largest value


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", CASES)
def test_case(name, ran):
    results, dy = traced(case := CASES[name])
    with accelerate():
        Tensor.realize(*(results := [result.contiguous() for result in results]))
    for kernel in case.kernels.split():
        assert (kernel.removeprefix("-") in ran) != kernel.startswith("-"), f"{kernel} is not true of {set(ran)}"
    assert "stock" in case.kernels or "stock" not in ran

    for number, (result, expected) in enumerate(zip(results, by_pytorch(case, dy), strict=True)):
        assert result.shape == expected.shape
        if case.each_value and number == 0:
            np.testing.assert_allclose(result.numpy(), expected, rtol=TOLERANCE, atol=1e-36)
        np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=TOLERANCE * np.abs(expected).max() + 1e-30)

"""Each case's values and gradients against PyTorch in float64. test_builds.py runs this file on other builds too."""

import numpy as np
import pytest
import torch
from tinygrad import Context, Tensor

from extra.nn import accelerate
from test.extra.kernels.cases import CASES

TOLERANCE = 1e-5  # of the largest value


def lying(values, layout):
    """A Tensor of these values, whose memory has that layout."""
    if layout == "a slice" and values.ndim:
        return Tensor(np.pad(values, 1)).realize()[(slice(1, -1),) * values.ndim]
    order = list(range(values.ndim))
    if layout == "reversed axes":
        order.reverse()
    elif layout == "channels last" and values.ndim > 2:
        order.append(order.pop(1))
    stored = Tensor(values.transpose(order).reshape(-1).copy()).realize()
    return stored.reshape(values.transpose(order).shape).permute(np.argsort(order).tolist())


def arrays_of(case):
    rng = np.random.default_rng(0)
    return [
        given if isinstance(given, np.ndarray) else np.float32(case.scale * rng.standard_normal(given))
        for given in case.inputs
    ]


def traced(case, precision="float32"):
    """The result and the gradients, not yet computed, and the gradient that they start from."""
    inputs = [lying(np.asarray(array), case.layout) for array in arrays_of(case)]
    with accelerate(precision), Context(TRAINING=int(case.training)):
        y = case.ours(*inputs)
        dy = np.asarray(np.random.default_rng(1).standard_normal(y.shape), np.float32)
        return [y, *y.gradient(*filter(Tensor.is_floating_point, inputs), gradient=lying(dy, case.layout))], dy


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", CASES)
def test_case(name, ran):
    results, dy = traced(case := CASES[name])
    with accelerate():
        Tensor.realize(*(results := [result.contiguous() for result in results]))
    for kernel in case.kernels.split():
        assert (kernel.removeprefix("-") in ran) != kernel.startswith("-"), f"{kernel} is not true of {set(ran)}"
    assert "stock" in case.kernels or "stock" not in ran

    twins = [torch.tensor(array) for array in arrays_of(case)]
    twins = [twin.double().requires_grad_() if twin.is_floating_point() else twin for twin in twins]
    y = case.theirs(*twins)
    grads = torch.autograd.grad(y, [twin for twin in twins if twin.requires_grad], torch.tensor(dy).double())
    for number, (result, expected) in enumerate(zip(results, [y, *grads], strict=True)):
        expected = expected.detach().numpy()
        assert result.shape == expected.shape
        if case.each_value and number == 0:
            np.testing.assert_allclose(result.numpy(), expected, rtol=TOLERANCE, atol=1e-36)
        np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=TOLERANCE * np.abs(expected).max() + 1e-30)

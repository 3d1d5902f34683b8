"""Products in bfloat16 against PyTorch in float64. Any CPU runs these, since one without the instructions emulates."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tinygrad import Tensor

from extra import nn
from extra.errors import UsageError
from extra.optim import orthogonalize


def rounded(values):
    return torch.tensor(values).bfloat16().double()


def errors(ours, theirs, *shapes, prepare=lambda values: torch.tensor(values).double()):
    """The relative error of the result and of each gradient. `prepare` gives the reference its operands."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    inputs, twins = [Tensor(array) for array in arrays], [prepare(array).requires_grad_() for array in arrays]
    with nn.accelerate("bfloat16"):
        y = ours(*inputs)
    dy, expected = rng.standard_normal(y.shape, np.float32), theirs(*twins)
    found = [y, *y.gradient(*inputs, gradient=Tensor(dy))]  # outside the block: a gradient follows its operation
    wanted = [expected.detach(), *torch.autograd.grad(expected, twins, prepare(dy))]
    return [float((torch.tensor(a.numpy()) - b).norm() / b.norm()) for a, b in zip(found, wanted, strict=True)]


@pytest.mark.parametrize("seed", range(16))
def test_a_product_is_exactly_that_of_the_rounded_operands(seed):
    rng = random.Random(seed)
    rows, depth, columns = (rng.choice([2, 7, 33, 50, 129, 515, 2051][: 7 - (n != seed % 3)]) for n in range(3))
    flips = [(lambda t: t), (lambda t: t.transpose(-1, -2))]
    left, right, batch = flips[seed % 2], flips[seed // 2 % 2], (3,) * (seed // 4 == 3)
    shapes = (*batch, *(rows, depth)[:: 1 - 2 * (seed % 2)]), (*batch, *(depth, columns)[:: 1 - 2 * (seed // 2 % 2)])

    def product(a, b):
        return left(a) @ right(b)

    assert max(errors(product, product, *shapes, prepare=rounded)) < 2e-6


@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 2), (2, 1)])
def test_so_is_a_convolution_that_is_not_winograds(taps, stride):
    found = errors(
        lambda x, w: x.conv2d(w, stride=stride, padding=taps // 2),
        lambda x, w: F.conv2d(x, w, stride=stride, padding=taps // 2),
        (6, 19, 9, 11),
        (35, 19, taps, taps),
        prepare=rounded,
    )
    assert max(found) < 2e-6


@pytest.mark.parametrize("seed", range(14))
def test_winograd_convolutions_lose_under_two_percent(seed):
    rng = random.Random(seed)
    channels, filters = [8, 13, 16, 25, 35, 70, 211][seed // 2], rng.choice([16, 19, 48, 65])
    shape = rng.randint(24, 31), channels, rng.randint(6, 15), rng.randint(6, 15)
    if channels > 200:  # which goes by panels
        shape, filters = (7, channels, 9, 10), 221
    found = errors(
        lambda x, w: x.conv2d(w, padding=seed % 3),
        lambda x, w: F.conv2d(x, w, padding=seed % 3),
        shape,
        (filters, channels, 3, 3),
    )
    assert min(found) > 1e-3 and max(found) < 0.02


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "causal"), [(5, 9, 7, False), (81, 81, 32, True), (3, 150, 17, False)]
)
def test_attention_loses_under_one_percent(queries, keys, depth, causal):
    found = errors(
        lambda q, k, v: q.scaled_dot_product_attention(k, v, is_causal=causal),
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
        (2, 3, queries, depth),
        (2, 3, keys, depth),
        (2, 3, keys, depth + 3),
    )
    assert min(found) > 1e-4 and max(found) < 0.01


def test_a_first_layer_and_the_optimizer_stay_float32():
    assert max(errors(Tensor.conv2d, F.conv2d, (2, 3, 12, 12), (24, 3, 2, 2))) < 1e-6
    matrix = np.random.default_rng(0).standard_normal((20, 90), np.float32)
    with nn.accelerate("bfloat16"):
        inside = orthogonalize(Tensor(matrix), 3).numpy()
    with nn.accelerate():
        np.testing.assert_array_equal(inside, orthogonalize(Tensor(matrix), 3).numpy())


def test_ties_go_to_even_and_nan_and_infinity_survive():
    values = np.array([1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan, 0], np.float32)
    values.view(np.uint32)[-1] = 0x7FFFFFFF  # a NaN that a plain addition would carry into the sign
    with nn.accelerate("bfloat16"):
        found = (Tensor(values[:, None]) @ Tensor(np.ones((1, 2), np.float32))).numpy()
    np.testing.assert_array_equal(found[:, 0], [1, 1 + 2**-6, np.inf, np.nan, np.nan])


def test_accelerate_is_float32_unless_asked():
    def square():
        return (Tensor([[1 + 2**-10, 0]]) @ Tensor([[1.0, 0], [0, 1]])).tolist()[0][0]

    with nn.accelerate("bfloat16"):
        assert square() == 1
        with nn.accelerate():
            assert square() == 1 + 2**-10
        assert square() == 1
    with nn.accelerate():
        assert square() == 1 + 2**-10
    with pytest.raises(UsageError, match="auto, float32 or bfloat16"):
        nn.accelerate("half")

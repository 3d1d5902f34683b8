"""Values and gradients against PyTorch in float64. kernels/test_builds.py runs this file on other builds too."""

import random

import numpy as np
import pytest
import tinygrad.nn
import torch
import torch.nn.functional as F
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_state_dict

from extra import nn
from extra.kernels import launch
from extra.kernels.products.matmul import matmul
from extra.kernels.threading import threads
from extra.runtime import program

TOLERANCE = 1e-5  # of the largest value


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The names of our kernels as they are called, on the CPU whatever the default device is."""
    names, call = [], program.call
    monkeypatch.setattr(program, "call", lambda name, *rest: names.append(name) or call(name, *rest))
    with Context(DEV="CPU"):
        yield names


def assert_close(found, expected):
    expected = expected.detach().numpy()
    np.testing.assert_allclose(found.numpy(), expected, rtol=0, atol=TOLERANCE * np.abs(expected).max() + 1e-30)


def check(ours, theirs, *shapes, scale=1):
    """Both take random inputs of these shapes. An image lies channels-last in memory, as it does between layers."""
    rng = np.random.default_rng(0)

    def both(shape, scale=1):
        values = scale * rng.standard_normal(shape, np.float32)
        last = len(shape) == 4 and shape[2] > 5
        tensor = Tensor(values.transpose(0, 2, 3, 1).copy()).permute(0, 3, 1, 2) if last else Tensor(values)
        return tensor, torch.tensor(values, dtype=torch.float64, requires_grad=True)

    inputs, twins = zip(*(both(shape, scale) for shape in shapes), strict=True)
    y, expected = ours(*inputs), theirs(*twins)
    dy, twin = both(tuple(expected.shape))
    grads = y.gradient(*inputs, gradient=dy)
    for found, wanted in zip([y, *grads], [expected, *torch.autograd.grad(expected, twins, twin)], strict=True):
        assert_close(found, wanted)


def holding(layer):
    def call(x, weight, bias=None):
        layer.weight, layer.bias = weight, bias
        return layer(x)

    return call


def check_conv(shape, filters, taps, *, pool=False, bias=False, **options):
    def theirs(*inputs):
        y = F.conv2d(*inputs, **options)
        return F.max_pool2d(y, 2) if pool else y

    layer = (nn.Conv2dMaxPool if pool else nn.Conv2d)(shape[1], filters, taps, **options)
    check(holding(layer), theirs, shape, layer.weight.shape, *[(filters,)] * bias)


@pytest.mark.parametrize("seed", range(12))
def test_direct_convolutions_of_random_shapes(seed, launched):
    rng = random.Random(seed)
    shape = rng.randint(1, 13), rng.choice([1, 3, 7, 17, 67]), rng.randint(6, 13), rng.randint(6, 13)
    taps, stride, padding = (
        (rng.choice(among), rng.choice(among)) for among in ([1, 2, 4, 5], [1, 1, 2, 3], [0, 1, 2])
    )
    check_conv(shape, rng.choice([1, 5, 24, 33, 70]), taps, stride=stride, padding=padding, bias=seed % 2)
    assert {"conv", "conv_weight_grad"} <= set(launched)


@pytest.mark.parametrize("seed", range(12))
def test_winograd_convolutions_of_random_shapes(seed, launched):
    rng = random.Random(seed)
    shape = rng.randint(24, 31), [8, 13, 16, 24, 35, 70][seed // 2], rng.randint(6, 15), rng.randint(6, 15)
    padding = rng.randint(0, 2), rng.randint(0, 2)
    check_conv(shape, rng.choice([16, 19, 48, 65]), 3, padding=padding, pool=seed % 2, bias=seed % 3 == 0)
    assert {"winograd", "winograd_grad"} <= set(launched)


@pytest.mark.parametrize(
    ("channels", "side", "pool"), [(64, 15, True), (256, 7, False), (256, 7, True), (256, 3, False)]
)
def test_the_widest_layers_of_the_94_net(channels, side, pool):
    check_conv((26, channels, side, side), 256, 3, padding=1, pool=pool)


@pytest.mark.parametrize("options", [{"groups": 2}, {"dilation": 2}], ids=str)
def test_stock_operations_where_there_is_no_kernel(options, launched):
    check_conv((2, 4, 7, 7), 6, 3, bias=True, **options)
    assert not launched


@pytest.mark.filterwarnings("ignore:Using padding")
def test_same_padding():
    check_conv((2, 3, 7, 8), 4, (2, 3), padding="same")


@pytest.mark.parametrize("seed", range(6))
def test_max_pool(seed, launched):
    rng = random.Random(seed)
    shape = rng.randint(1, 5), rng.choice([1, 7, 16, 37]), rng.randint(6, 11), rng.randint(4, 11)
    window = {"kernel_size": (rng.randint(2, 4), rng.randint(2, 3)), "stride": rng.randint(1, 3), "padding": seed % 2}
    check(lambda x: nn.max_pool2d(x, **window), lambda x: F.max_pool2d(x, **window), shape)
    assert "max_pool" in launched


def test_ties_in_a_pool_share_the_gradient_as_in_tinygrad():
    x = Tensor(np.random.default_rng(0).integers(0, 2, (2, 3, 4, 4)).astype(np.float32))
    ours, stock = (pool(x).sum().gradient(x)[0].numpy() for pool in (nn.max_pool2d, Tensor.max_pool2d))
    np.testing.assert_allclose(ours, stock, 1e-6)


@pytest.mark.parametrize(("shape", "scale"), [((1,), 1), ((3, 5, 7, 2), 3), ((70_001,), 3), ((99,), 1e6)])
def test_gelu(shape, scale):
    check(nn.gelu, lambda x: F.gelu(x, approximate="tanh"), shape, scale=scale)


@pytest.mark.parametrize("shape", [(7, 1), (3, 5, 9), (5, 19, 7, 3), (9, 70, 13, 11)])
@pytest.mark.parametrize("fused", [False, True])
def test_batch_norm(shape, fused):
    layer = (nn.BatchNormGELU if fused else nn.BatchNorm)(shape[1])
    running = torch.zeros(shape[1]).double(), torch.ones(shape[1]).double()
    for training in (True, False):

        def theirs(x, weight, bias, training=training):
            y = F.batch_norm(x, *running, weight, bias, training)
            return F.gelu(y, approximate="tanh") if fused else y

        with Context(TRAINING=int(training)):
            check(holding(layer), theirs, shape, shape[1:2], shape[1:2])
        assert_close(layer.running_mean, running[0])
        assert_close(layer.running_var, running[1])


def test_a_large_mean_does_not_drown_the_variance():
    x = (1000 + np.random.default_rng(0).standard_normal((50_000, 3))).astype(np.float32)
    with Context(TRAINING=1):
        np.testing.assert_allclose(nn.BatchNorm(3)(Tensor(x)).numpy().std(0, np.float64), 1, 1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_matmul(seed):
    (rows, depth, columns), ta, tb = random.Random(seed).sample(range(1, 150), 3), seed % 2 == 1, seed > 1
    check(
        lambda a, b: matmul(a, b, transpose_a=ta, transpose_b=tb),
        lambda a, b: (a.T if ta else a) @ (b.T if tb else b),
        (depth, rows) if ta else (rows, depth),
        (columns, depth) if tb else (depth, columns),
    )


def test_linear():
    check(holding(nn.Linear(7, 5)), F.linear, (2, 3, 7), (5, 7), (5,))


@pytest.mark.parametrize(("name", "arguments"), [("Conv2d", (3, 4, 3)), ("Linear", (3, 4)), ("BatchNorm", (3,))])
def test_state_dicts_are_tinygrads(name, arguments):
    ours, stock = (get_state_dict(getattr(module, name)(*arguments)) for module in (nn, tinygrad.nn))
    assert [(k, t.shape, t.dtype) for k, t in ours.items()] == [(k, t.shape, t.dtype) for k, t in stock.items()]


def test_the_same_bits_each_time_and_under_the_jit():
    layer, rng = nn.Conv2dMaxPool(16, 32, 3, padding=1), np.random.default_rng(0)

    def gradients(x):
        found = layer(x).square().sum().gradient(x, layer.weight)
        return Tensor.cat(*(grad.flatten() for grad in found)).realize()

    jitted, inputs = TinyJit(gradients), rng.standard_normal((3, 40, 16, 8, 8), np.float32)
    expected = [gradients(Tensor(x)).numpy() for x in inputs]
    for turn in range(30):
        np.testing.assert_array_equal(jitted(Tensor(inputs[turn % 3]).realize()).numpy(), expected[turn % 3])


@pytest.mark.parametrize(("side", "pool"), [(7, False), (9, False), (19, True)])
def test_the_same_bits_whichever_thread_does_a_shares_input_gradient(side, pool, monkeypatch):
    """With no workers, the first share to finish takes over all the others'. Too many workers take over at random."""
    layer = (nn.Conv2dMaxPool if pool else nn.Conv2d)(24, 35, 3, padding=1)
    x = Tensor(np.random.default_rng(0).standard_normal((150, 24, side, side), np.float32)).realize()
    found = []
    for workers in (0, 4):
        crew = threads.Pool(workers + 1)
        crew.threads = 5
        for module in (threads, launch):
            monkeypatch.setattr(module, "pool", lambda crew=crew: crew)
        for _ in range(1 + workers):
            grads = layer(x).square().sum().gradient(x, layer.weight)
            found.append(Tensor.cat(*(grad.flatten() for grad in grads)).numpy())
    for other in found[1:]:
        np.testing.assert_array_equal(other, found[0])

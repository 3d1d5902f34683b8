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


@pytest.mark.parametrize(("images", "taps", "stride"), [(1, 7, 2), (7, 3, 2), (2, 4, 1)])
def test_direct_convolutions_with_rows_of_several_tiles(images, taps, stride):
    check_conv((images, 3, 8, 39), 17, (taps, taps), stride=stride, padding=taps // 2, bias=True)


@pytest.mark.parametrize("seed", range(12))
def test_direct_convolutions_of_random_shapes(seed, launched):
    rng = random.Random(seed)
    shape = rng.choice([5, 6, 11, 12]), rng.choice([2, 3, 7, 17, 67]), rng.randint(6, 13), rng.randint(6, 13)
    taps, stride, padding = (
        (rng.choice(among), rng.choice(among)) for among in ([2, 4, 4, 5], [1, 1, 2, 3], [0, 1, 2])
    )
    check_conv(shape, rng.choice([1, 5, 24, 33, 70]), taps, stride=stride, padding=padding, bias=seed % 2)
    patches = taps[0] <= stride[0] and taps[1] <= stride[1]
    direct = stride[0] == 1 and shape[1] >= 6
    assert ({"unfold"} if patches else {"conv", "conv_weight_grad" if direct else "unfold"}) <= set(launched)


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


@pytest.mark.parametrize("seed", range(10))
def test_grouped_dilated_and_depthwise_convolutions(seed, launched):
    rng = random.Random(seed)
    groups, each, filters = rng.choice([3, 17, 70]), 1, 1
    if seed % 2:
        groups, each, filters = rng.randint(1, 3), rng.choice([1, 5, 18]), rng.choice([2, 7])
    shape, taps = (
        (rng.randint(1, 4), groups * each, rng.randint(9, 13), rng.randint(9, 13)),
        rng.sample([1, 2, 3, 5], 2),
    )
    stride, padding, dilation = (tuple(rng.choices(among, k=2)) for among in ([1, 2, 3], [0, 1, 2], [1, 2]))
    options = {"groups": groups, "stride": stride, "padding": padding, "dilation": (2, 1) if groups == 1 else dilation}
    check_conv(shape, groups * filters, tuple(taps), bias=seed % 3 == 0, **options)
    assert ("unfold" if seed % 2 else "depthwise_weight_grad") in launched


@pytest.mark.parametrize(
    ("shape", "taps", "options", "kernel"),
    [
        ((3, 19, 7, 9), 1, {}, "matmul"),
        ((7, 19, 7, 9), 1, {"stride": 2}, "unfold"),
        ((7, 3, 13, 17), 4, {"stride": 4}, "unfold"),
        ((7, 1, 9, 8), 5, {"padding": 1}, "unfold"),
        ((27, 9, 14, 12), 5, {}, "winograd"),
        ((27, 8, 10, 8), 5, {"padding": 2}, "winograd"),
    ],
)
def test_convolutions_that_are_others_in_disguise(shape, taps, options, kernel, launched):
    check_conv(shape, 11, taps, bias=True, **options)
    assert kernel in launched and "conv" not in launched


def test_a_frozen_layer_gets_no_weight_gradient(launched):
    layer = nn.Conv2d(16, 16, 3)
    weight = torch.tensor(layer.weight.numpy()).double(), torch.tensor(layer.bias.numpy()).double()
    check(layer, lambda x: F.conv2d(x, *weight), (24, 16, 9, 9))
    launched.clear()
    x = Tensor.ones(6, 3, 7, 7).contiguous()
    nn.Conv2d(3, 5, 3)(x).sum().gradient(x)[0].realize()
    assert launched == ["conv"]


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


@pytest.mark.parametrize(
    "shapes",
    [
        ((5000, 9), (9, 13)),
        ((130, 600), (600, 300)),
        ((2, 3, 7, 5), (2, 3, 5, 19)),
        ((3, 1, 7, 5), (4, 5, 2)),
        ((5,), (5, 3)),
    ],
    ids=str,
)
def test_products_long_deep_and_batched(shapes, launched):
    with nn.accelerate():
        check(Tensor.dot, torch.matmul, *shapes)
    assert "matmul" in launched


ACTIVATIONS = {
    "relu": (lambda x: nn.gelu(x).relu(), lambda x: F.gelu(x, approximate="tanh").relu()),
    "relu6": (lambda x: nn.gelu(x).relu6(), lambda x: F.relu6(F.gelu(x, approximate="tanh"))),
    "exact gelu": (lambda x: x.gelu("none"), F.gelu),
    "silu": (Tensor.silu, F.silu),
    "quick gelu": (Tensor.quick_gelu, lambda x: x * (1.702 * x).sigmoid()),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_alone_and_fused_with_batch_norm(name, launched):
    ours, theirs = ACTIVATIONS[name]
    norm = holding(tinygrad.nn.BatchNorm(19))
    with nn.accelerate(), Context(TRAINING=1):
        if name in ("exact gelu", "silu", "quick gelu"):
            shapes = (5, 19, 7, 3), (19,), (19,)
            check(lambda *t: ours(norm(*t)), lambda x, *t: theirs(F.batch_norm(x, None, None, *t, True)), *shapes)
            assert "activate" not in launched
        for scale in (4, 1e4):
            check(ours, theirs, (3, 5, 7, 11), scale=scale)
    assert "activate" in launched


@pytest.mark.parametrize("shape", [(3, 2), (2, 5, 19), (700, 70)], ids=str)
def test_softmax_and_layer_norm(shape, launched):
    with nn.accelerate():
        check(Tensor.softmax, lambda x: x.softmax(-1), shape, scale=2)
        layer = holding(tinygrad.nn.LayerNorm(shape[-1], 0.1))
        check(layer, lambda x, *affine: F.layer_norm(x, shape[-1:], *affine, 0.1), shape, shape[-1:], shape[-1:])
        check(lambda x: x.layernorm((-2, -1)), lambda x: F.layer_norm(x, shape[-2:]), shape)
    assert {"softmax", "layer_norm", "layer_norm_grad"} <= set(launched)


@pytest.mark.parametrize("seed", range(8))
def test_attention(seed, launched):
    rng = random.Random(seed)
    images, heads, queries, keys = (
        rng.randint(1, 3),
        rng.randint(1, 3),
        rng.choice([1, 7, 150]),
        rng.choice([5, 33, 80]),
    )
    depth, width = rng.choice([3, 16, 21]), rng.choice([8, 19])
    allowed = np.random.default_rng(seed).random((queries, keys)) < 0.7
    allowed[:, 0] = True

    def attend(call, make):
        def through(q, k, v, *added):
            mask = added[0] if added else make(allowed) if seed % 4 == 2 else None
            return call(*(t.transpose(1, 2) for t in (q, k, v)), mask, is_causal=seed % 4 == 1)

        return through

    shapes = (images, queries, heads, depth), (images, keys, heads, depth), (images, keys, heads, width)
    with nn.accelerate():
        ours, theirs = (
            attend(Tensor.scaled_dot_product_attention, Tensor),
            attend(F.scaled_dot_product_attention, torch.tensor),
        )
        check(ours, theirs, *shapes, *[(heads, 1, keys)] * (seed % 4 == 3))
    assert {"attention", "attention_grad"} <= set(launched)


@pytest.mark.parametrize("window", [{"kernel_size": 2}, {"kernel_size": (3, 2), "stride": 1, "padding": 1}], ids=str)
def test_average_pool(window, launched):
    with nn.accelerate():
        check(lambda x: x.avg_pool2d(**window), lambda x: F.avg_pool2d(x, **window), (3, 19, 7, 9))
    assert "depthwise" in launched and "depthwise_weight_grad" not in launched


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

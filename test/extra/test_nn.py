"""The layers of `extra.nn`. kernels/cases.py has the numbers of the operations behind them."""

import contextlib

import numpy as np
import pytest
import tinygrad.nn
import torch
import torch.nn.functional as F
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict

from extra import nn
from extra.kernels.cpu import launch
from extra.kernels.cpu.threading import threads

pytestmark = pytest.mark.usefixtures("ran")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def net_of(layers, gelu, pool, norm_then_gelu):
    first = [layers.Conv2d(8, 16, 3), layers.BatchNorm(16), gelu, pool]
    return [*first, layers.Conv2d(16, 5, 2), *norm_then_gelu, lambda x: x.flatten(1), layers.Linear(45, 3)]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_layers_and_accelerate_are_one_way_into_the_kernels(precision, ran):
    ours = net_of(nn, nn.gelu, nn.max_pool2d, [nn.BatchNormGELU(5)])
    stock = net_of(tinygrad.nn, Tensor.gelu, Tensor.max_pool2d, [tinygrad.nn.BatchNorm(5)])
    load_state_dict(stock, get_state_dict(ours), verbose=False)
    stock.insert(6, Tensor.gelu)
    found = []
    for net in (ours, stock):
        ran.clear()
        alone = net is ours and precision == "float32"
        with contextlib.nullcontext() if alone else nn.accelerate(precision), Context(TRAINING=1):
            y = Tensor(normal(12, 8, 10, 10)).sequential(net)
            grads = y.square().sum().gradient(*(tensor for tensor in get_parameters(net) if tensor.is_param))
            found.append((Tensor.cat(y.flatten(), *map(Tensor.flatten, grads)).numpy(), sorted(ran)))
    assert {"winograd_grad", "normalize_grad", "max_pool", "matmul"} <= set(found[0][1])
    np.testing.assert_equal(*found)


def test_a_frozen_layer_gets_no_weight_gradient(ran):
    layer, x = nn.Conv2d(16, 16, 3), Tensor(normal(24, 16, 9, 9))
    twin = torch.tensor(x.numpy()).double().requires_grad_()
    F.conv2d(twin, *(torch.tensor(t.numpy()).double() for t in (layer.weight, layer.bias))).square().sum().backward()
    np.testing.assert_allclose(layer(x).square().sum().gradient(x)[0].numpy(), twin.grad, atol=1e-5 * twin.grad.max())
    ran.clear()
    x = Tensor.ones(6, 3, 7, 7).contiguous()
    nn.Conv2d(3, 5, 3)(x).sum().gradient(x)[0].realize()
    assert [name for name in ran if name not in ("stock", "pointwise")] == ["conv"]


def test_ties_in_a_pool_share_the_gradient_as_in_tinygrad():
    x = Tensor(np.random.default_rng(0).integers(0, 2, (2, 3, 4, 4)).astype(np.float32))
    ours, stock = (pool(x).sum().gradient(x)[0].numpy() for pool in (nn.max_pool2d, Tensor.max_pool2d))
    np.testing.assert_allclose(ours, stock, 1e-6)


@pytest.mark.parametrize("shape", [(7, 1), (3, 5, 9), (5, 19, 7, 3), (9, 70, 13, 11)])
@pytest.mark.parametrize("fused", [False, True])
def test_batch_norm_keeps_and_uses_running_statistics(shape, fused, ran):
    layer, x = (nn.BatchNormGELU if fused else nn.BatchNorm)(shape[1]), Tensor(normal(*shape))
    running = torch.zeros(shape[1]).double(), torch.ones(shape[1]).double()
    for training in (True, False):
        twin = torch.tensor(x.numpy()).double().requires_grad_()
        y = F.batch_norm(twin, *running, training=training)
        (y := F.gelu(y, approximate="tanh") if fused else y).backward(twin.detach().flip(0))
        with Context(TRAINING=int(training)):
            found = layer(x)
        results = found, *found.gradient(x, gradient=x.flip(0)), layer.running_mean, layer.running_var
        for result, expected in zip(results, (y.detach(), twin.grad, *running), strict=True):
            np.testing.assert_allclose(result.numpy(), expected, 0, 1e-5 * expected.abs().max())
    assert "normalize_grad" in ran


def test_an_activation_joins_its_norm_in_both_directions(ran):
    layer = nn.BatchNormGELU(8, track_running_stats=False)
    x = Tensor(normal(4, 5, 5, 8)).realize(layer.weight, layer.bias)
    ran.clear()
    y = layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    nn.max_pool2d(y.permute(0, 3, 1, 2), 5).realize(*y.gradient(x, gradient=x))
    assert ran.count("normalize") == ran.count("normalize_grad") == 1 and ran.count("pointwise") <= 1


def test_a_large_mean_does_not_drown_the_variance():
    with Context(TRAINING=1):
        y = nn.BatchNorm(3)(Tensor(1000 + normal(50_000, 3))).numpy()
    np.testing.assert_allclose(y.std(0, np.float64), 1, 1e-4)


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

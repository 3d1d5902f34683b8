"""Winograd's large tiles, which only the presets' net takes, and only while it trains."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tinygrad import Context, Tensor

from extra import nn
from extra.kernels.cpu.convolution import conv, winograd
from extra.nets import Net

TOLERANCES = {5: 2e-5, 6: 4e-5, 7: 1e-4}  # of the largest value


@pytest.fixture
def planned(monkeypatch):
    seen, usual = [], conv.in_one_launch
    monkeypatch.setattr(conv, "in_one_launch", lambda c, *inputs: seen.append(c.plan) or usual(c, *inputs))
    return seen


def layers(m):
    """With maps that the tiles of this size cover nearly or wholly. The last has more filters than tiles."""
    rng = random.Random(m)
    for seed in range(8):
        pool, padding = seed % 2, (rng.randint(0, 2), rng.randint(0, 2))
        sides = [m * rng.randint(1, 2) - rng.randint(0, 2) + 2 - 2 * pad for pad in padding]
        if seed < 2:
            sides = [2 * m + pool + 2 - 2 * pad for pad in padding]
        shape = rng.randint(24, 55), rng.choice([8, 13, 24, 35]), *(max(side, 6 - 2 * min(padding)) for side in sides)
        yield shape, rng.choice([16, 19, 48, 65]), padding, pool
    yield (25, 195, m, m), 200, 1, m % 2 == 0


def force(monkeypatch, m):
    monkeypatch.setattr(winograd, "_with_large_tiles", lambda usual, pool: usual._replace(m=m, pool=bool(pool)))


def coarse(x, weight, bias, padding, pool):
    layer = (nn.Conv2dMaxPool if pool else nn.Conv2d)(x.shape[1], weight.shape[0], 3, padding=padding)
    layer.weight, layer.bias, layer._coarse = weight, bias, True
    with Context(TRAINING=1):
        return layer(x)


@pytest.mark.parametrize("m", winograd.LARGE_TILES)
def test_large_tiles_agree_with_pytorch_in_float64(m, monkeypatch, planned):
    force(monkeypatch, m)
    rng = np.random.default_rng(m)
    for shape, filters, padding, pool in layers(m):
        arrays = [rng.standard_normal(each, np.float32) for each in (shape, (filters, shape[1], 3, 3), (filters,))]
        twins = [torch.tensor(array).double().requires_grad_() for array in arrays]
        whole = F.conv2d(*twins, padding=padding)
        expected = F.max_pool2d(whole, 2) if pool else whole
        dy = rng.standard_normal(expected.shape, np.float32)
        if pool:  # where two pixels nearly tie, either may get the gradient
            best = whole.detach().unfold(2, 2, 2).unfold(3, 2, 2).flatten(4).topk(2).values.numpy()
            dy *= best[..., 0] - best[..., 1] > 2 * TOLERANCES[m] * np.abs(best).max()
        y = coarse(*(inputs := [Tensor(array) for array in arrays]), padding, pool)
        ours = [y, *y.gradient(*inputs, gradient=Tensor(dy))]
        Tensor.realize(*ours)
        theirs = [expected, *torch.autograd.grad(expected, twins, torch.tensor(dy).double())]
        for result, right in zip(ours, (tensor.detach().numpy() for tensor in theirs), strict=True):
            np.testing.assert_allclose(result.numpy(), right, rtol=0, atol=TOLERANCES[m] * np.abs(right).max())
    assert [s.m for s in planned] == [m] * 9


def test_a_pool_across_tiles_keeps_nan(monkeypatch):
    force(monkeypatch, 7)
    x = np.ones((24, 8, 14, 14), np.float32)
    x[0, 0, 2, 2] = x[1, 0, 11, 11] = np.nan
    y = coarse(Tensor(x), Tensor.ones(16, 8, 3, 3), Tensor.zeros(16), 1, True).numpy()
    assert np.isnan(y[:2, :, 3, 3]).all() and np.isfinite(y[2:]).all()


@pytest.mark.parametrize(
    ("images", "training", "precision", "tiles"),
    [
        (500, 1, "float32", [6, 5, 7, 7, 6, 3]),
        (500, 0, "float32", [4, 4, 4, 4, 3, 3]),
        (500, 1, "bfloat16", [4, 4, 4, 4, 3, 3]),
        (8, 1, "float32", [4, 4, 4, 4, 3]),
    ],
)
def test_only_large_training_steps_in_float32_take_large_tiles(images, training, precision, tiles, planned):
    with Context(TRAINING=training), nn.accelerate(precision):
        Net.of(3, (64, 256, 256), 10)(Tensor.empty(images, 3, 32, 32))
    assert [s.m for s in planned] == tiles


def test_a_pool_never_straddles_two_blocks(planned):
    for side in range(8, 60):
        coarse(Tensor.empty(500, 64, side, side), Tensor.empty(64, 64, 3, 3), Tensor.empty(64), 1, True)
    straddling = [winograd._laid_out(s, backward=False) for s in planned if s.straddles]
    assert len(straddling) > 2 and all(s.block % (s.tiles // 500) == 0 and not s.by_panels for s in straddling)

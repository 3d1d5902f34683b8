"""The shape of the kernels that tinygrad generates from the portable operations, rendered for Metal."""

import json
import re
import sys

import pytest

from test.support.processes import NO_CHOICE, ROOT, run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("portable kernels")]


@pytest.fixture(scope="module")
def kernels():
    env = NO_CHOICE | {"DEV": "NULL:METAL:Apple7", "JIT": 2, "PARALLEL": 0, "PYTHONPATH": ROOT}
    return json.loads(run(sys.executable, "-m", "test.extra.kernels.portable.rendered", env=env).stdout)


def work(kernels):
    return sum(kernel["work"] for kernel in kernels)


def on_tensor_cores(kernels):
    return [kernel for kernel in kernels if "WMMA" in kernel["source"]]


@pytest.mark.parametrize(
    ("name", "pixels", "taps"),
    [
        ("plain", 32 * 24**2, 9),
        ("strided", 32 * 12**2, 9),
        ("few images", 2 * 24**2, 9),
        ("transposed", 32 * 24**2, 16),
    ],
)
def test_a_convolution_and_its_gradients_multiply_no_zeros_and_use_tensor_cores(name, pixels, taps, kernels):
    need = 3 * 2 * pixels * taps * 64 * 64
    assert len(on_tensor_cores(kernels[name])) == 3
    assert need <= work(on_tensor_cores(kernels[name])) and work(kernels[name]) < 1.15 * need


@pytest.mark.parametrize("name", ["plain", "depthwise", "norm"])
def test_each_long_sum_has_many_threads(name, kernels):
    """Unsplit, the weight gradients would have about a thousand, and the norm's sums fewer."""
    large = [kernel["threads"] for kernel in kernels[name] if kernel["work"] > 2e7]
    assert len(large) >= 3 and min(large) > 30_000


@pytest.mark.parametrize("name", ["depthwise", "norm"])
def test_neighbouring_threads_load_neighbouring_channels(name, kernels):
    large = [kernel["source"] for kernel in kernels[name] if kernel["work"] > 2e7]
    assert large and all("lidx0 = lid.x; /* 32 */" in source for source in large)
    assert [source for source in large if re.search(r"lidx0(\*|<<)", source)] == []


def test_a_norm_reads_its_input_three_times_and_writes_only_its_gradient(kernels):
    assert sum(kernel["bytes"] for kernel in kernels["norm"]) < 4.2 * (1 << 17) * 64 * 4


def test_an_embeddings_gradient_takes_no_one_hot_product(kernels):
    assert work(kernels["embedding"]) < 512 * 50_257 * 64 / 10
    assert [kernel for kernel in kernels["embedding"] if "atomic" in kernel["source"]] == []


def test_images_stay_channels_last_across_shortcuts(kernels):
    """Only the input and its gradient lie channels-first, where a channel's stride is a multiple of 24 x 24."""
    large = [kernel["source"] for kernel in kernels["shortcuts"] if kernel["bytes"] > 4e6]
    assert len(large) > 20 and sum(bool(re.search(r"\*(576|2304|36864)\b", source)) for source in large) <= 2


def test_a_convolution_takes_an_activation_whose_gradient_needs_only_the_result(kernels):
    """The one further kernel rounds the gradient."""
    assert len(on_tensor_cores(kernels["activated"])) == 3 and len(kernels["activated"]) == len(kernels["plain"]) + 1

"""The portable backend's values and gradients, against PyTorch in float64 or against stock tinygrad."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from tinygrad import Context, Tensor, TinyJit, nn

from extra.kernels.portable.backend import PORTABLE
from extra.nn import for_run
from test.extra.kernels import running
from test.extra.kernels.cases import Case, holding, whole_numbers
from test.support import programs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("portable")]
# Without the cases that only vary the tiles of the CPU's kernels, or lie in further layouts.
MOST = r"^(?!winograd [1-9]|widest|more filters|(direct convolution|attention) ([4-7]|1\d))(?!.*(plain|a slice)$)"
ROUNDED = "|".join(
    [
        "direct convolution [01]$|winograd 1$|grouped or dilated [01]|a stem|a wave|transposed.*(patches|overlapping)",
        "wide linear|product 1|attention (2|9)$|causal, 60|(relu|silu) in a norm|embedding of 7|cross-entropy of 19",
        "layer norm .2|group norm .2, 6|max pool of sequences, ch|average pool|^softmax .3",
    ]
)


def test_the_cases_in_float32():
    found = dict(running.outcomes("float32", MOST))
    assert {operation for outcome in found.values() for operation in outcome["taken"]} == set(PORTABLE.operations)
    assert running.wrong(found, "float32") == {}


@pytest.mark.parametrize("precision", ["half", "bfloat16", "half Tensors", "bfloat16 Tensors"])
def test_the_cases_in_a_lower_precision(precision):
    found = dict(running.outcomes(precision, ROUNDED))
    rounded = {name for outcome in found.values() for name in outcome["taken"] if outcome["error"] > 1e-5}
    assert rounded >= {"convolve", "convolve_transposed", "product", "linear", "attention", "activate"}
    assert running.wrong(found, precision) == {}


def test_generated_programs():
    assert [seed for seed in range(24) if programs.difference(seed, programs.stock_results(seed)) > 1] == []


def embed(weight, ids):
    layer = nn.Embedding(1, 1)
    layer.weight = weight
    return layer(ids)


def case(ours, theirs, *inputs):
    return Case("", ours, theirs or ours, inputs)


LONG = {
    "a weight gradient": case(
        lambda x, w, b: x.conv2d(w, b, padding=1),
        lambda x, w, b: F.conv2d(x, w, b, padding=1),
        *((32, 16, 12, 10), (16, 16, 3, 3), (16,)),
    ),
    "a depthwise weight gradient": case(
        lambda x, w: x.conv2d(w, groups=48, stride=2),
        lambda x, w: F.conv2d(x, w, groups=48, stride=2),
        *((32, 48, 41, 33), (48, 1, 3, 3)),
    ),
    "a product of odd sizes": case(lambda x, w, b: x.linear(w.T, b), F.linear, (601, 40), (2039, 40), (2039,)),
    "a norm of many pixels": case(
        holding(lambda: nn.BatchNorm(3)),
        lambda x, *affine: F.batch_norm(x, None, None, *affine, True),
        *((7, 3, 29, 31), (3,), (3,)),
    ),
    "a norm of many rows": case(
        holding(lambda: nn.LayerNorm(130)),
        lambda x, *affine: F.layer_norm(x, (130,), *affine),
        *((2100, 130), (130,), (130,)),
    ),
    "a large table": case(embed, lambda w, ids: w[ids.long()], (70_001, 3), whole_numbers(70_001, 90)),
    "a few words, often": case(embed, lambda w, ids: w[ids.long()], (3, 300), whole_numbers(3, 700)),
}


@pytest.mark.parametrize("name", LONG)
def test_sums_that_are_split(name):
    with Context(NOOPT=1):
        found = running.outcome(LONG[name], "float32")
    assert found["taken"] and found["error"] < 1e-5


def on_both(call, *arrays, precision="float32"):
    """What `call` returns on our operations, and on stock."""
    found = []
    for manner in (lambda: for_run(precision), contextlib.nullcontext):
        with manner(), Context(TRAINING=1, NOOPT=1):
            results = call(*map(Tensor, arrays))
            Tensor.realize(*results)
        found.append([result.numpy() for result in results])
    return zip(*found, strict=True)


@pytest.mark.parametrize("window", [(2, 2, 1, 0), (3, 2, 1, 1), (3, 1, 1, 1), (2, 3, 2, 0)], ids=str)
def test_pixels_that_tie_share_a_pools_gradient(window):
    def call(x):
        y = x.max_pool2d(*window)
        return [y, *y.square().sum().gradient(x)]

    for ours, stock in on_both(call, whole_numbers(3, 2, 3, 7, 8, dtype=np.float32) + 1):
        np.testing.assert_allclose(ours, stock, 1e-6)


def test_a_pool_rounds_nothing_in_a_lower_precision():
    x = np.random.default_rng(0).random((2, 3, 6, 6), np.float32)
    [(ours, stock)] = on_both(lambda x: [x.max_pool2d(3, 1, padding=1)], x, precision="bfloat16")
    np.testing.assert_array_equal(ours, stock)


def test_indices_out_of_range_take_and_give_nothing():
    def call(table, ids):
        y = embed(table, ids)
        return [y, *(y + 1).square().sum().gradient(table)]

    table = np.arange(12, dtype=np.float32).reshape(4, 3)
    for ours, stock in on_both(call, table, np.int64([3, -1, 4, 3, 2**32 + 1, 0])):
        np.testing.assert_array_equal(ours, stock)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (lambda x, w: x.conv2d(w, stride=2, padding=1).relu().max_pool2d(2, 1), [(2, 2, 5, 5), (3, 2, 3, 3)]),
        (lambda x, w: x.conv_transpose2d(w, stride=2).silu(), [(2, 2, 2, 3), (2, 3, 3, 2)]),
        (holding(lambda: nn.BatchNorm(3)), [(4, 3, 2, 2), (3,), (3,)]),
        (lambda x, w: (x.layernorm() @ w).sparse_categorical_crossentropy(Tensor([1, 0, 2])), [(3, 4), (4, 3)]),
    ],
    ids=["convolution and pool", "transposed", "batch norm", "layer norm, product and loss"],
)
def test_second_derivatives_are_tinygrads(layer, shapes):
    def call(*inputs):
        grads = layer(*inputs).sin().sum().gradient(*inputs)
        return sum(grad.square().sum() for grad in grads).gradient(*inputs)

    rng = np.random.default_rng(0)
    for ours, stock in on_both(call, *(rng.standard_normal(shape, np.float32) for shape in shapes)):
        np.testing.assert_allclose(ours, stock, atol=1e-4 * np.abs(stock).max())


def test_attention_drops_what_tinygrad_drops():
    def call(q, k, v):
        Tensor.manual_seed(0)
        y = q.scaled_dot_product_attention(k, v, dropout_p=0.5, is_causal=True, enable_gqa=True)
        return [y, *y.square().sum().gradient(q, k, v)]

    rng = np.random.default_rng(0)
    for ours, stock in on_both(call, *(rng.standard_normal((2, heads, 5, 3), np.float32) for heads in (4, 2, 2))):
        np.testing.assert_allclose(ours, stock, atol=1e-4)


def test_a_first_layer_keeps_small_differences_of_pixels_in_bfloat16():
    x = 100 + np.random.default_rng(0).random((1, 3, 4, 4), np.float32) / 100
    with for_run("bfloat16"):
        y = Tensor(x).conv2d(Tensor([[[[1.0, -1]]] * 3])).numpy()
    np.testing.assert_allclose(y[:, 0], -np.diff(x.astype(np.float64)).sum(1), atol=2e-4)


def test_running_statistics_are_pytorchs():
    x = np.random.default_rng(0).normal(500, 2, (9, 3, 20, 21)).astype(np.float32)
    ours, theirs = nn.BatchNorm(3), torch.nn.BatchNorm2d(3).double()
    with for_run("float32"), Context(TRAINING=1):
        ours(Tensor(x))
    theirs(torch.tensor(x).double())
    np.testing.assert_allclose(ours.running_var.numpy(), theirs.running_var, 1e-5)
    np.testing.assert_allclose(ours.running_mean.numpy(), theirs.running_mean, 1e-6)


def test_a_jit_reads_a_slice_of_each_new_input():
    weight = Tensor.eye(4).contiguous().realize()
    with for_run("float32"):
        step = TinyJit(lambda x: (x[1:3] @ weight).realize())
        for start in range(4):
            x = np.arange(start, start + 16, dtype=np.float32).reshape(4, 4)
            np.testing.assert_array_equal(step(Tensor(x).realize()).numpy(), x[1:3])


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("half", 2e-2)])
def test_a_sharded_batch_has_the_gradients_of_a_whole_one(precision, tolerance):
    def loss(x, filters, back, table):
        y = x.conv2d(filters, padding=1).tanh().avg_pool2d().conv_transpose2d(back, stride=2).max_pool2d(1)
        tokens = y.flatten(2).transpose(1, 2).linear(table).layernorm()
        return tokens.scaled_dot_product_attention(tokens, tokens).square().mean()

    rng, devices = np.random.default_rng(0), ("CPU", "CPU:1")
    shapes = (4, 8, 4, 4), (8, 8, 3, 3), (8, 16, 2, 2), (16, 16)
    x, *weights = (rng.standard_normal(shape, np.float32) / 4 for shape in shapes)
    with Context(NOOPT=1):
        whole = [Tensor(weight) for weight in weights]
        expected = [grad.numpy() for grad in (loss(Tensor(x), *whole) * 1000).gradient(*whole)]
        with for_run(precision):
            shared = [Tensor(weight).shard(devices) for weight in weights]
            grads = (loss(Tensor(x).shard(devices, 0), *shared) * 1000).gradient(*shared)
            Tensor.realize(*grads)
    for grad, right in zip(grads, expected, strict=True):
        assert np.linalg.norm(grad.numpy() - right) < tolerance * np.linalg.norm(right)

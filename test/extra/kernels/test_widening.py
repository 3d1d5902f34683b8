"""Half and bfloat16 Tensors get our kernels, and keep tinygrad's types. test_backends.py has them on Triton."""

import numpy as np
import pytest
from tinygrad import Context, Tensor, dtypes, nn

from extra.nn import accelerate
from test.extra.kernels import running
from test.extra.kernels.running import TYPED
from test.support import programs
from test.support.processes import tinyfeed

TYPES = pytest.mark.parametrize("dtype", ["half", "bfloat16"])


def drawn(*shape):
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


@TYPES
@pytest.mark.parametrize(
    "pattern",
    ["^(wide linear|sequences, plain|attention 2|rms norm .3)", pytest.param(TYPED, marks=pytest.mark.slow)],
    ids=["a few", "the table"],
)
def test_the_cases(dtype, pattern):
    found = dict(running.outcomes(f"{dtype} Tensors", pattern))
    assert len(found) > 3 and running.wrong(found, f"{dtype} Tensors") == {}
    assert [name for name, outcome in found.items() if not outcome["kernels"]] == []


@TYPES
@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 24), marks=pytest.mark.slow)], ids=["one", "more"])
def test_generated_programs(dtype, seeds):
    assert [seed for seed in seeds if programs.difference_in(dtype, seed) > 1] == []


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x.T.float(),
        lambda x: x @ x.T.cast("bfloat16"),
        lambda x: x.dot(x.T, dtype="float32"),
        lambda x: x.linear(x.T, x[:, 0].float()),
        lambda x: x.softmax(dtype="float32"),
        lambda x: x.cast("uint8") @ x.T,
        lambda x: x.scaled_dot_product_attention(x, x, Tensor.zeros(3, 3)),
        lambda x: x.scaled_dot_product_attention(x.float(), x),
        lambda x: x.scaled_dot_product_attention(x, x.float()),
        lambda x: x.sparse_categorical_crossentropy(Tensor([0, 1, 2]), 1),
        nn.LayerNorm(4),
        nn.RMSNorm(4),
    ],
)
def test_mixed_types_give_stocks_type(call):
    expected = call(drawn(3, 4).abs().half())
    with accelerate():
        found = call(drawn(3, 4).abs().half())
        assert found.dtype == expected.dtype
        np.testing.assert_allclose(found.float().numpy(), expected.float().numpy(), 1e-2, 2e-3)


@TYPES
def test_running_statistics_keep_their_type_and_are_updated(dtype):
    x = (drawn(9, 3, 4, 4) * 2 + 5).cast(dtype).realize()
    with Context(DEFAULT_FLOAT=getattr(dtypes, dtype), TRAINING=1), accelerate():
        layer = nn.BatchNorm(3, momentum=0.5)
        Tensor.realize(layer(x), layer(x), layer.running_mean, layer.running_var)
    values = x.float().numpy()
    assert layer.running_mean.dtype == layer.running_var.dtype == x.dtype and layer.num_batches_tracked.item() == 2
    np.testing.assert_allclose(layer.running_mean.float().numpy(), 0.75 * values.mean((0, 2, 3)), 1e-2)
    np.testing.assert_allclose(layer.running_var.float().numpy(), 0.25 + 0.75 * values.var((0, 2, 3), ddof=1), 1e-2)


def test_only_our_own_casts_cancel(ran):
    x, one = Tensor([[1 + 2**-12]]).realize(), Tensor([[1.0]]).cast("bfloat16").realize()
    with accelerate():
        assert [y.cast("bfloat16").dot(one, dtype="float32").item() for y in (x, x @ x)] == [1, 1]
        assert ((x * 300).half() @ (x * 300).half()).numpy() == np.inf
        image, weight = drawn(2, 8, 6, 6).half().realize(), drawn(8, 8, 3, 3).half().realize()
        counts = []
        for layers in (1, 3):
            ran.clear()
            image.sequential([lambda x: x.conv2d(weight, padding=1).relu()] * layers).realize()
            counts.append(ran.count("stock"))
    assert 0 < counts[0] == counts[1]


def test_the_maximum_of_a_sum_has_a_gradient():
    x, weight = drawn(16, 64).half().realize(), drawn(64, 64).half().realize()
    with accelerate():
        [grad] = ((x @ weight).quick_gelu() + x).max(1).sum().gradient(x)
        assert np.isfinite(grad.numpy()).all() and grad.numpy().any()


SCRIPT = """
from tinygrad import Context, Tensor, dtypes, nn
with Context(DEFAULT_FLOAT=dtypes.%s, TRAINING=1):
    layer = nn.Linear(32, 32)
    optimizer = nn.optim.%s(nn.state.get_parameters(layer), 0.003)
    for _ in range(2):
        optimizer.zero_grad()
        print(layer(Tensor.ones(4, 32)).float().square().mean().backward().item())
        optimizer.step()
"""


@pytest.mark.parametrize(("dtype", "optimizer"), [("half", "SGD"), ("bfloat16", "AdamW")])
def test_a_script_trains_on_our_kernels(dtype, optimizer, tmp_path):
    (tmp_path / "low.py").write_text(SCRIPT % (dtype, optimizer))
    done = tinyfeed("run", "low.py", env={"TINYFEED_PROFILE": 1, "DEV": "CPU", "NOOPT": 1})
    first, second = map(float, done.stdout.split())
    assert 0 < second < first and " matmul\n" in done.stderr

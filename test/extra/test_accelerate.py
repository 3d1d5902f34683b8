"""Under `accelerate`, a program gives what it gives on stock tinygrad. test_nn.py checks each kernel's numbers."""

import contextlib
import inspect
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Context, Tensor, TinyJit, Variable, dtypes, function, nn
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.nn import accelerate
from extra.runtime import program
from test.processes import CLI, finish, start, tinyfeed


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    names, call = [], program.call
    monkeypatch.setattr(program, "call", lambda name, *rest: names.append(name) or call(name, *rest))
    with Context(DEV="CPU"):
        yield names


def drawn(*shape):
    return Tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


class Mixed:
    def __init__(self, in_place):
        self.in_place = in_place
        self.stem = [nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm(4), Tensor.relu]
        self.own, self.norm, self.head = nn.Conv2d(4, 4, 3, padding=1, groups=4), nn.LayerNorm(4), nn.Linear(4, 3)
        for tensor in get_parameters(self):
            if tensor.is_param:
                tensor.replace(drawn(*tensor.shape) / 2).realize()

    def __call__(self, x):
        x = x.sequential(self.stem)
        y = self.own(x).silu()
        if self.in_place:
            y += x
        else:
            y = y + x
        tokens = self.norm(y.max_pool2d().flatten(2).transpose(1, 2))
        return self.head(tokens.scaled_dot_product_attention(tokens, tokens, is_causal=True).gelu().mean(1))


def trained(manner):
    model = Mixed(in_place=manner == "plain")
    optimizer = nn.optim.SGD(get_parameters(model), 0.1)
    forward = function(Mixed.__call__) if manner == "function" else Mixed.__call__

    def step(x):
        optimizer.zero_grad()
        loss = forward(model, x).sparse_categorical_crossentropy(Tensor([0, 1, 2, 0, 1]))
        return loss.backward().realize(*optimizer.schedule_step())

    run = step if manner == "plain" else TinyJit(step)
    with Context(TRAINING=1):
        losses = [run((drawn(5, 2, 4, 6) + turn).realize()).item() for turn in range(4)]
    return {name: tensor.numpy() for name, tensor in get_state_dict(model).items()} | {"losses": losses}


@pytest.mark.parametrize("manner", ["plain", "jit", "function"])
def test_training_gives_stocks_losses_and_state(manner, launched):
    expected = trained(manner)
    assert not launched
    with accelerate():
        found = trained(manner)
    assert {"conv", "depthwise", "normalize", "layer_norm", "attention_grad", "matmul"} <= set(launched)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 1e-4, 1e-4, err_msg=name)


def second_derivative():
    x, weight, other = drawn(5, 2, 3, 3), drawn(3, 2, 2, 2), drawn(12, 2)
    [grad] = (x.conv2d(weight).silu().flatten(1) @ other).square().sum().gradient(x)
    return grad.square().sum().gradient(weight)[0]


def gradient_of_a_middle_value():
    with Context(TRAINING=1):
        middle = nn.BatchNorm(3)(drawn(4, 3, 2, 2))
        middle.relu().square().sum().backward()
    return middle.grad


def sharded():
    return drawn(4, 3).shard(("CPU", "CPU:1"), 0) @ drawn(3, 2).shard(("CPU", "CPU:1"))


PROGRAMS = {
    "a second derivative": second_derivative,
    "the gradient of a middle value": gradient_of_a_middle_value,
    "half precision": lambda: drawn(3, 4).half().softmax(),
    "integers": lambda: Tensor([[1, 2]]).dot(Tensor([[3], [4]])),
    "sums in double": lambda: drawn(3, 4).dot(drawn(4, 2), dtype=dtypes.double),
    "a symbolic shape": lambda: (drawn(5, 4)[: Variable("n", 1, 5).bind(3)] @ drawn(4, 2)).sum(0),
    "sharding": sharded,
    "a scale and a shift": lambda: drawn(3, 4).linear(drawn(4), drawn(4)),
    "one dimension": lambda: drawn(2, 3, 7).conv2d(drawn(4, 3, 2)),
    "an empty batch": lambda: drawn(0, 4).silu(),
    "a row that is all masked": lambda: drawn(2, 3).scaled_dot_product_attention(
        drawn(2, 3), drawn(2, 3), Tensor([[True, False], [False, False]])
    ),
    "slices and writes": lambda: (y := drawn(6, 4)[1:5, 1:] @ drawn(3, 2).realize()).assign(y * 2)[1:],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_odd_programs_give_stocks_results(name):
    expected = PROGRAMS[name]().numpy()
    with accelerate():
        found = PROGRAMS[name]()
    assert found.numpy().dtype == expected.dtype
    np.testing.assert_allclose(found.numpy(), expected, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: drawn(2, 3) @ drawn(4, 2),
        lambda: drawn(1, 3, 4, 4).conv2d(drawn(2, 2, 3, 3)),
        lambda: drawn(2, 3).gelu("other"),
        lambda: drawn(2, 3).softmax(2),
        lambda: nn.LayerNorm(4)(drawn(2, 3)),
        lambda: drawn(2, 3).relu(1),
    ],
)
def test_errors_are_stocks(call):
    messages = []
    for manner in (contextlib.nullcontext, accelerate):
        with manner(), pytest.raises((RuntimeError, AssertionError, IndexError, TypeError)) as raised:
            call()
        messages.append((raised.type, str(raised.value).replace("ElementwiseMixin.", "")))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(("name", "shape"), [("conv2d", (4, 1, 5, 5)), ("dot", (12, 7)), ("linear", (12, 7))])
def test_raw_pixels_reach_the_kernels(name, shape, launched):
    rng, found = np.random.default_rng(0), []
    pixels, weights = rng.integers(0, 256, (3, 1, 12, 12), np.uint8), rng.integers(-3, 4, shape).astype(np.float32)
    for block in (contextlib.nullcontext, accelerate):
        assert not launched
        with block():
            y = getattr(Tensor(pixels), name)(weight := Tensor(weights))
            found.append([y.numpy(), y.sum().gradient(weight)[0].numpy()])
    assert launched and found[1][0].dtype == np.float32
    np.testing.assert_equal(*found)


def test_leaving_the_block_restores_everything(launched, monkeypatch):
    def state():
        return [(f := inspect.unwrap(getattr(*place)), f.__code__, f.__kwdefaults__) for place in REPLACEMENTS]

    before = state()
    with pytest.raises(KeyError), accelerate():
        with accelerate():
            pass
        assert drawn(2, 2).silu().tolist() and launched.pop()
        raise KeyError
    monkeypatch.setenv("TINYFEED_ACCELERATE", "0")
    with accelerate():
        assert drawn(2, 2).silu().tolist() and state() == before and not launched


SCRIPT = """
import sys, time, helper
from tinygrad import Tensor, TinyJit
step = TinyJit(lambda x: (x @ x).softmax(0).realize())
for _ in range(3):
    step(Tensor.ones(4, 4).contiguous().realize())
print(__name__, helper.value, *sys.argv, flush=True)
time.sleep(60 * ("wait" in sys.argv))
sys.exit(7)
"""


def test_run_passes_on_arguments_signals_and_the_status_and_profiles():
    Path("mine").mkdir()
    Path("mine/script.py").write_text(SCRIPT)
    Path("mine/helper.py").write_text("value = 3")
    done = tinyfeed("run", "mine/script.py", "--help", "a b", status=7, env={"TINYFEED_PROFILE": 1, "DEV": "CPU"})
    assert done.stdout == "__main__ 3 mine/script.py --help a b\n"
    assert " matmul\n" in done.stderr and "Tensor.softmax, traced 2 times: it is not over the last axis" in done.stderr
    process = start(sys.executable, CLI, "run", "mine/script.py", "wait")
    process.stdout.readline()
    process.terminate()
    finish(process, -signal.SIGTERM)

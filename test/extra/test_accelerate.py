"""Under `accelerate`, a program gives what it gives on stock tinygrad. kernels/cases.py has each kernel's numbers."""

import collections
import contextlib
import copy
import pickle
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tinygrad import Context, Tensor, TinyJit, Variable, dtypes, function, nn
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.graph import fallbacks, reroute
from extra.kernels.cpu import program
from extra.kernels.operations import Operations
from extra.nn import accelerate
from extra.runtime import patches
from test.support import programs
from test.support.needs import HAS_GPU, opencl, some_slow
from test.support.processes import CLI, NO_CHOICE, finish, python, start, tinyfeed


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


@pytest.mark.parametrize("manner", some_slow(["plain", "jit", "function"], "plain", "function"))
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


def third_derivative():
    x = drawn(3, 8)
    y = (x @ drawn(8, 8)).gelu().layernorm()
    for _ in range(3):
        [y] = (y * x.detach()).square().mean().gradient(x)
    return y


def second_derivative_of_a_batch_norm():
    x, layer = drawn(5, 3), nn.BatchNorm(3, track_running_stats=False)
    return (layer(x) * drawn(5, 3).exp()).square().sum().gradient(x)[0].square().sum().gradient(x)[0]


def function_of_views():
    @function
    def product(x, w, keys):
        return (x @ w).scaled_dot_product_attention(keys, keys)

    w = drawn(16, 16).realize()
    y = product(drawn(4, 8).realize(), w[:, :8][:8].T, w[3:9, 8:])
    return y.flatten().cat(y.square().sum().gradient(w)[0].flatten())


def copied_before_it_is_computed():
    Tensor.manual_seed(1)
    layer = copy.deepcopy(nn.Linear(4, 3))
    y, x = copy.deepcopy(((x := drawn(2, 4).realize()).silu(), x))
    return layer(y).sum().gradient(x)[0]


def draws():
    Tensor.manual_seed(3)
    with Context(TRAINING=1):
        q = drawn(2, 4, 37, 5)
        y = q.scaled_dot_product_attention(q[:, :2], q[:, 2:], dropout_p=0.3, is_causal=True, enable_gqa=True)
        parts = Tensor.rand(7), y, y.square().sum().gradient(q)[0], q.dropout(), Tensor.rand(3, 6001), Tensor.randn(5)
    return Tensor.cat(*map(Tensor.flatten, parts))


def dropout_in_several_layers(looks_first):
    Tensor.manual_seed(4)
    x = y = drawn(2, 7, 5).realize()
    with Context(TRAINING=1):
        for _ in range(2):
            y = y.scaled_dot_product_attention(x, y, dropout_p=0.4).dropout(0.2)
        if looks_first:
            y.sum().item(), Tensor.rand(3).realize()
    return y.square().sum().gradient(x)[0]


def out_of_range():
    table, at = nn.Embedding(4, 3), Tensor([0, -1, 4, 3, -5, 0])
    table.weight = drawn(4, 3)
    losses = (table(at) + table.weight[at]).sparse_categorical_crossentropy(at, label_smoothing=0.1, reduction="none")
    return losses.cat(losses.sum().gradient(table.weight)[0].flatten())


def updates_in_place():
    a, b, c = (drawn(5, size).realize() for size in (5, 6, 7))
    a.assign(a.T * 2 + a)
    b.assign(b.flip(1).cat(b, dim=1)[:, 3:9])
    c[1:3].assign(c[2:4].relu())
    c.assign(c * 0.5 + a.sum() + b[:, :1])
    return a.cat(b, c, dim=1)


def momentum_that_is_never_asked_for():
    weight, momentum = drawn(5, 3).realize(), (drawn(5, 3) * 2).realize()
    for _ in range(3):
        momentum.assign(momentum * 0.5 + weight)
        weight.assign(weight - momentum).realize()
    return weight.cat(momentum)


def pruned_jit():
    weight = drawn(8, 8).realize()
    step = TinyJit(lambda x: ((weight @ weight + x).relu() @ weight).realize(), prune=True)
    return [step((drawn(8, 8) + turn).realize()) for turn in range(4)][-1]


def jit_that_frees_its_buffers():
    weight = drawn(8, 8).realize()
    step = TinyJit(lambda x: (weight.assign(weight * 0.5 + x) @ x).realize())
    for turn in range(5):
        y = step((drawn(8, 8) + turn).realize())
        if turn == 2:
            step.captured.free_intermediates()
    return y


def sharded():
    return drawn(4, 3).shard(("CPU", "CPU:1"), 0) @ drawn(3, 2).shard(("CPU", "CPU:1"))


PROGRAMS = {
    "a second derivative": second_derivative,
    "a third derivative": third_derivative,
    "a second derivative of a BatchNorm": second_derivative_of_a_batch_norm,
    "a function of views": function_of_views,
    "a copy of what is not computed yet": copied_before_it_is_computed,
    "random numbers and dropout": draws,
    "dropout in several layers": lambda: dropout_in_several_layers(False),
    "more draws before the gradient": lambda: dropout_in_several_layers(True),
    "indices out of range": out_of_range,
    "updates in place": updates_in_place,
    "momentum that is never asked for": momentum_that_is_never_asked_for,
    "a pruned jit": pruned_jit,
    "a jit that frees its buffers": jit_that_frees_its_buffers,
    "the smallest probabilities": lambda: Tensor([[0.0, -50, -80, -87.5]]).softmax().log(),
    "running sums": lambda: (x := drawn(3, 40)).silu().cumsum(1).square().sum().gradient(x)[0],
    "the gradient of a middle value": gradient_of_a_middle_value,
    "double precision": lambda: drawn(3, 4).double().softmax(),
    "doubles that are broadcast": lambda: (drawn(4).double().sin().expand(3, 4).float() * drawn(3, 4)).relu(),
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


@pytest.mark.usefixtures("plain_kernels")
@pytest.mark.parametrize("name", some_slow(PROGRAMS, "a third derivative"))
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
        lambda: drawn(2, 3)[drawn(2)],
        lambda: nn.Embedding(2, 3)(drawn(2)),
        lambda: drawn(2, 3).cross_entropy(Tensor([0, 1, 1])),
        lambda: drawn(2, 3).sparse_categorical_crossentropy(Tensor([0, 1]), label_smoothing=2),
    ],
)
def test_errors_are_stocks(call):
    messages = []
    for manner in (contextlib.nullcontext, accelerate):
        with manner(), pytest.raises((RuntimeError, AssertionError, IndexError, TypeError)) as raised:
            call()
        messages.append((raised.type, str(raised.value).replace("ElementwiseMixin.", "")))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 72), marks=pytest.mark.slow)], ids=["a few", "more"])
def test_generated_programs_give_stocks_values_and_gradients(seeds, launched):
    on_stock = set()
    for seed in seeds:
        launched.clear()
        expected = programs.stock_results(seed)
        assert not launched and programs.difference(seed, expected) <= 1, f"seed {seed}"
        if not launched:
            on_stock.add(seed)
    assert on_stock == {49} & set(seeds)  # that program has only operations that stay on stock kernels


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW"])
def test_an_optimizer_passes_over_each_weight_once(optimizer, ran):
    options = {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1} if optimizer == "SGD" else {}
    weights, twins = [drawn(70, 9), drawn(5)], [torch.tensor(drawn(70, 9).numpy()), torch.tensor(drawn(5).numpy())]
    ours = getattr(nn.optim, optimizer)(weights, 0.1, **options)
    theirs = getattr(torch.optim, optimizer)(twins := [twin.double() for twin in twins], 0.1, **options)
    for turn in range(3):
        for weight, twin in zip(weights, twins, strict=True):
            weight.grad, twin.grad = (weight * (turn - 0.5)).realize(), twin * (turn - 0.5)
        ran.clear()
        with accelerate(), Context(TRAINING=1):
            ours.step()
        theirs.step()
    assert ran == ["pointwise"] * (2 if optimizer == "SGD" else 6)  # Adam's two corrections take two launches each
    for weight, twin in zip(weights, twins, strict=True):
        np.testing.assert_allclose(weight.numpy(), twin, 1e-4, 1e-5)


def test_a_value_from_before_an_assignment_is_not_changed_by_it():
    """Stock tinygrad finds a cycle in these graphs, or not, by what it happens to fuse. Ours have PyTorch's values."""
    with accelerate():
        a, b = Tensor([[1.0, 2], [3, 4]]).realize(), Tensor([[5.0, 6], [7, 8]]).realize()
        before = a * 3
        a.assign(a + 1)
        assert (a + (before - 1) + a @ b).tolist() == [[35, 44], [67, 80]]
        before = a + 9
        a += b
        b += before
        assert a.realize(b).tolist() == [[7, 9], [11, 13]] and b.tolist() == [[16, 18], [20, 22]]


def test_strict_raises_our_own_faults_and_no_others(monkeypatch):
    x, expected = drawn(2, 3), drawn(2, 3).silu().tolist()
    monkeypatch.setattr(Operations, "silu", lambda *_: [][0])
    with accelerate():
        with pytest.raises(IndexError):
            x.silu()
        assert x.double().softmax().dtype == dtypes.double  # which is declined
        monkeypatch.delenv("TINYFEED_STRICT")
        np.testing.assert_allclose(x.silu().tolist(), expected, 1e-6)


def test_a_pickled_jit_and_a_lazy_tensor_work_in_another_process():
    with accelerate():
        jit = TinyJit(lambda x: (x @ x).relu().realize())
        for _ in range(3):
            jit(Tensor.ones(64, 64).contiguous().realize())
        Path("jit").write_bytes(pickle.dumps(jit))
        Path("lazy").write_bytes(pickle.dumps((Tensor([[1.0, 2]]) @ Tensor([[3.0], [4]])).relu()))
    code = """
        import pickle
        from tinygrad import Tensor
        print(pickle.load(open("lazy", "rb")).item())
        print(pickle.load(open("jit", "rb"))(Tensor.full((64, 64), 2.0).realize()).numpy().mean())
    """
    assert python(code, env={"DEV": "CPU"}).stdout.split() == ["11.0", "256.0"]


@opencl
@pytest.mark.parametrize("imports", ["tinyfeed, tinygrad", "tinygrad, tinyfeed"])
def test_a_tensor_made_after_the_import_is_not_on_an_emulated_gpu(imports):
    code = f"import {imports}; print(tinygrad.Tensor([1.0]).device)"
    assert python(code, env=NO_CHOICE | {"CLANG": 1} if HAS_GPU else NO_CHOICE).stdout == "CPU\n"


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
        return [(f := reroute.function_at(path), f.__code__, f.__kwdefaults__) for path in patches.SWAPS]

    before = state()
    with pytest.raises(KeyError), accelerate():
        with accelerate():
            pass
        assert drawn(2, 2).silu().tolist() and launched
        raise KeyError
    launched.clear()
    monkeypatch.setenv("TINYFEED_ACCELERATE", "0")
    with accelerate():
        assert drawn(2, 2).silu().tolist() and state() == before and not launched


SCRIPT = """
import sys, time, helper
from tinygrad import Tensor, TinyJit
step = TinyJit(lambda x: (x @ x).double().softmax(0).float().prod(0).realize())
for _ in range(3):
    step(Tensor.ones(4, 4).contiguous().realize())
print(__name__, helper.value, (Tensor([[1 + 2**-10]]) @ Tensor([[1.0]])).item(), *sys.argv, flush=True)
time.sleep(60 * ("wait" in sys.argv))
sys.exit(7)
"""


def test_run_passes_on_arguments_signals_and_the_status_and_profiles():
    Path("mine").mkdir()
    Path("mine/script.py").write_text(SCRIPT)
    Path("mine/helper.py").write_text("value = 3")
    words, env = ("mine/script.py", "--precision", "a b"), {"TINYFEED_PROFILE": 1, "DEV": "CPU"}
    done = tinyfeed("run", "--precision", "bfloat16", *words, status=7, env=env)
    assert done.stdout == "__main__ 3 1.0 mine/script.py --precision a b\n"
    assert " matmul\n" in done.stderr and "Tensor.softmax, traced 2 times: an operand is dtypes.double" in done.stderr
    share, largest = re.search(r"stock kernels took (.+)% of that.\n.+\n.+ x \d+ +(.+)", done.stderr).groups()
    assert 0 < float(share) < 100 and largest in ("softmax at script.py:4", "prod at script.py:4")
    assert "Give auto, float32 or bfloat16" in tinyfeed("run", "--precision=half", *words, status=2).stderr
    process = start(sys.executable, CLI, "run", "mine/script.py", "wait")
    assert process.stdout.readline().split()[2] == str(1 + 2**-10)
    process.terminate()
    finish(process, -signal.SIGTERM)


def test_a_run_that_is_all_on_stock_kernels_says_so_once(capsys, monkeypatch):
    monkeypatch.setattr(fallbacks, "_heavy", collections.Counter())
    fallbacks.say_all_is_stock.cache_clear()
    with accelerate():
        for _ in range(9):
            sharded()
    said = capsys.readouterr().err
    assert said.count("runs on tinygrad's own kernels") == 1 and "mpiexec" in said


@pytest.mark.parametrize(
    ("device", "calls", "said"),
    [
        ("CPU", "x.double() @ x.double()", "an operand is dtypes.double. Use float32, half or bfloat16."),
        ("NULL", "[x.double() @ x.double() for _ in range(9)]", "Use float32, half or bfloat16."),
        ("NULL", "x[: Variable('n', 1, 4).bind(2)] @ x", "a shape is symbolic. Give the model a few fixed shapes."),
        ("NULL", "x.reshape(1, 1, 2, 2, 4).conv2d(x.reshape(4, 1, 1, 2, 2))", "TINYFEED_PROFILE=1 lists"),
        ("NULL", "x.double() @ x.double(), x @ x", None),
    ],
)
def test_a_script_that_gets_none_of_our_kernels_is_told_once_on_any_device(device, calls, said):
    Path("script.py").write_text(f"from tinygrad import Tensor, Variable\nx = Tensor.empty(4, 4)\n{calls}")
    told = tinyfeed("run", "script.py", env={"DEV": device}).stderr
    assert told.count("runs on tinygrad's own kernels") == bool(said) and (said or "") in told

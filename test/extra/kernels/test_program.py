"""These fail when the private parts of tinygrad that extra/kernels/cpu/program.py uses change."""

import numpy as np
import pytest
from tinygrad import Context, Tensor, TinyJit, Variable

from extra import nn
from extra.kernels.cpu import program
from test.support.processes import python


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with Context(DEV="CPU"):
        yield


def test_a_jit_is_replayed_from_our_list(monkeypatch):
    replays, call = [], program._Replay.__call__
    monkeypatch.setattr(program._Replay, "__call__", lambda *a, **k: replays.append(1) or call(*a, **k))
    step = TinyJit(lambda x, y: (nn.gelu(x + 10).contiguous() * y).realize())
    for i in range(5):
        assert step(Tensor([float(i), 0.0]), Tensor([2.0, i])).tolist() == [2 * i + 20, 10 * i]
    assert len(replays) >= 3


def test_variables_and_slices_of_inputs_stay_right_beside_our_kernels():
    step = TinyJit(lambda x, i: (nn.gelu(x[1].contiguous()) + nn.gelu(x[i].contiguous())).realize())
    for i in range(6):
        x = np.arange(18, dtype=np.float32).reshape(6, 3) + 10 * (i + 1)
        np.testing.assert_array_equal(step(Tensor(x), Variable("i", 0, 5).bind(i)).numpy(), x[1] + x[i])


def test_tinygrads_own_kernels_run_their_parts_on_the_pool():
    """With one input, with enough that the part's number is passed on the stack, and with too many for the pool."""
    code = """
        import numpy as np
        from tinygrad import Tensor, TinyJit
        from extra import nn
        from extra.kernels.cpu.threading.threads import pool
        from extra.kernels.cpu import program
        pool()
        spread, parts = program._Replay.spread, []
        program._Replay.spread = lambda *arguments: parts.append(arguments[2].value) or spread(*arguments)
        for count in (1, 14, 15):
            step = TinyJit(lambda *xs: (nn.gelu(sum(xs[1:], xs[0]).trunc()) + 1).trunc().realize())
            for turn in range(4):
                parts.clear()
                xs = np.random.default_rng(turn).integers(10, 99, (count, 1 << 20)).astype(np.float32)
                np.testing.assert_array_equal(step(*(Tensor(x).realize() for x in xs)).numpy(), xs.sum(0) + 1)
            print(parts)
    """
    said = python(code, env={"DEV": "CPU", "NUM_CPU_THREADS": 4}).stdout
    assert said.splitlines() == ["[4, 4]", "[4, 4]", "[4]"]


def test_no_copy_stands_between_layers():
    first, second = nn.Conv2d(16, 16, 3, bias=False), nn.Conv2d(16, 16, 3, bias=False)
    Tensor.realize(first.weight, second.weight)
    x = Tensor.empty(12, 12, 12, 16).permute(0, 3, 1, 2)
    calls = nn.max_pool2d(second(nn.gelu(first(x)))).permute(0, 2, 3, 1).schedule_linear().src
    assert len(calls) == 4


def test_the_pool_outlives_a_call_and_ends_with_the_program():
    code = """
        import threading
        from tinygrad import Tensor
        from extra import nn
        for _ in range(2):
            nn.gelu(Tensor.empty(10**5)).realize()
            print([thread.ident for thread in threading.enumerate() if thread.name == "tinyfeed-kernels"])
    """
    first, second = python(code, env={"DEV": "CPU", "NUM_CPU_THREADS": 4}).stdout.splitlines()
    assert first == second and first.count(",") == 2

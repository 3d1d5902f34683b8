"""What "auto" stands for on each kind of GPU, in a script and in `fit`."""

import numpy as np
import pytest
from tinygrad import Context, Tensor, nn

from extra.graph.backends import Precision
from extra.kernels.portable.backend import PORTABLE
from extra.nn import accelerate
from test.support.processes import NO_CHOICE, python

CHOICES = """
    import sys
    from tinygrad.device import Compiler
    sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": Compiler})
    from extra.kernels.choice import backend_for
    from extra.nets.airbench import Net
    from extra.nets.gpt import GPT
    from extra.trainer.precision import choose_precision
    from extra.trainer.presets import PRESETS
    from extra.trainer.recipe import Recipe

    net, own = Net.of(3, (16,), 10), lambda x: x
    runs = (PRESETS["94"], net), (PRESETS["94"], own), (Recipe(), GPT(9, 32, 1))
    print(backend_for("NULL").precision("auto", "NULL"), *(choose_precision(*run, "NULL") for run in runs))
    print(choose_precision(Recipe(), own, "NULL", saved="float32"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "of_the_preset", "of_others"),
    [
        ("CUDA:sm_80", "half", "bfloat16"),
        ("CUDA:sm_75", "half", "half"),
        ("METAL:Apple7", "half", "bfloat16"),
        ("METAL:Apple5", "half", "float32"),
    ],
)
def test_auto_takes_what_the_tensor_cores_take(target, of_the_preset, of_others):
    said = python(CHOICES, env=NO_CHOICE | {"DEV": f"NULL:{target}", "NULL_ALLOW_COPYOUT": 1}).stdout.split()
    assert said == [of_others, of_the_preset, of_others, of_others, "float32"]


@pytest.mark.parametrize("factor", [1e-8, 30])
def test_a_script_that_auto_puts_in_half_precision_keeps_small_gradients_and_large_ones(factor, portable, monkeypatch):
    monkeypatch.setitem(PORTABLE.precisions, "half", Precision(pays=lambda _: True))
    x, weight = np.random.default_rng(0).uniform(1, 2, (2, 16, 16)).astype(np.float32)
    layer = nn.Linear(16, 16, bias=False)
    layer.weight = Tensor(weight)
    with Context(NOOPT=1), accelerate("auto"):
        y = layer(Tensor(x))
        (y.sum() * factor).backward()
        assert 0 < np.abs(y.numpy() / (x @ weight.T) - 1).max() < 2e-3
        np.testing.assert_allclose(layer.weight.grad.numpy(), np.tile(factor * x.sum(0), (16, 1)), 0.02)

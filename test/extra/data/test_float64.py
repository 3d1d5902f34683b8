"""numpy's default float64 becomes float32 on a device that has none. Metal's source is rendered here, and never run."""

import numpy as np
import pytest
from tinygrad import Tensor, dtypes

from datasets import batches, read_tensor_from_file
from extra.runtime import internals
from test.support.processes import NO_CHOICE, python

X = np.random.default_rng(0).standard_normal((6, 3))
SOURCES = {
    "columns": lambda: batches((X,), 6),
    "big-endian": lambda: batches((X.astype(">f8"),), 6),
    "Tensors": lambda: batches((Tensor(X, "PYTHON"),), 6),
    "samples": lambda: batches([(row,) for row in X], 6),
    "a transform's arrays": lambda: batches((np.arange(6),), 6, transform=lambda batch: (X[batch[0]],)),
    "a transform's Tensors": lambda: batches((X,), 6, transform=lambda batch: (Tensor(batch[0]),)),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("expected", [np.float64, np.float32])
def test_a_batch_is_float64_only_where_the_device_has_it(source, expected, monkeypatch):
    if expected == np.float32:
        monkeypatch.setattr(internals, "has_float64", lambda _: False)
    [(found,)] = SOURCES[source]()
    np.testing.assert_array_equal(found.numpy(), X.astype(expected), strict=True)


def test_the_host_keeps_float64_and_a_saved_state_suits_any_device(monkeypatch):
    X.tofile("x.bin")
    state = batches((X,), 2).state_dict()
    assert read_tensor_from_file("x.bin", read_dtype=float, dtype=float).dtype == dtypes.float64
    monkeypatch.setattr(internals, "has_float64", lambda _: False)
    assert batches((X,), 2).state_dict() == state
    assert next(iter(batches((X,), 2, tensors=False)))[0].dtype == np.float64
    assert read_tensor_from_file("x.bin", read_dtype=float, dtype=float).dtype == dtypes.float32


ON_METAL = """
    import sys
    import numpy as np
    from tinygrad import Tensor, nn
    from tinygrad.device import Compiler

    sources = []

    class MetalCompiler(Compiler):
        def compile(self, source):
            sources.append(source)
            return source.encode()

    sys.modules["tinygrad.runtime.ops_metal"] = type("", (), {"MetalCompiler": MetalCompiler})
    from tinyfeed import Recipe, Task, augment, batches, fit, loaders

    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((40, 3, 4, 4)), rng.standard_normal((40, 2))
%s
    print(len(sources), sum("double" in source for source in sources))
"""
LOADS = """
    np.savez("set.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    module = loaders("set.npz", batch_size=8, task="numbers", normalize=True)
    for loader in (batches((x, y), 8, last="pad"), batches((Tensor(x), Tensor(y)), 8, shuffle=True), module.train):
        images, targets = next(iter(loader))
        draws = augment.Draws(Tensor.arange(8), Tensor([0]))
        images = augment.normalize(augment.random_shift(images, draws, 1), x.mean((0, 2, 3)), x.std((0, 2, 3)))
        (images.sum() + targets.sum()).realize()
"""
TRAINS = """
    from extra.trainer.images import feed

    class Distance(Task):
        def loss(self, outputs, y, recipe):
            return (outputs - y).abs().sum()

    class Flat:
        def __init__(self):
            self.layer = nn.Linear(48, 2)

        def __call__(self, x):
            return self.layer(x.flatten(1))

    hooks = {"loss": lambda outputs, y: (outputs - y).square().mean(), "augment": lambda x, draws: x * 0.5}
    cases = [("numbers", y, {}), ("numbers", y, hooks), ("tags", (y > 0) * 1.0, {}), (Distance(), y, {})]
    for number, (task, targets, options) in enumerate(cases):
        feed.RESIDENT_BYTES = number % 2 << 30
        recipe = Recipe(steps=2, batch_size=8)
        run = fit((x, targets), val=(x, targets), model=Flat(), task=task, recipe=recipe, out=str(number), **options)
        run.predict(x[:2])
        run.evaluate((x, targets))
"""


def rendered(program):
    """How many kernels there are, and how many of them have a `double`. NULL gives zeros for any value."""
    env = NO_CHOICE | {"DEV": "NULL:METAL:Apple7", "NULL_ALLOW_COPYOUT": 1, "CACHELEVEL": 0, "PARALLEL": 0, "NOOPT": 1}
    return tuple(map(int, python(ON_METAL % program, env=env).stdout.split()[-2:]))


@pytest.mark.slow
def test_stock_tinygrad_renders_a_double_for_metal():
    assert rendered("    Tensor(x).sum().realize()")[1] > 0


@pytest.mark.slow
@pytest.mark.parametrize("program", [LOADS, TRAINS], ids=["loading", "training"])
def test_metals_source_has_no_double(program):
    kernels, with_double = rendered(program)
    assert kernels > 2 and with_double == 0

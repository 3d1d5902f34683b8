"""A saved run and an exported file hold exactly the model that was trained, or else they are refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tinygrad import Tensor, nn

from extra.errors import TrainingError, UsageError
from extra.nets import Block, Head, Net, Whiten, families, pretrained
from extra.nets.export import UnsupportedError, to_onnx
from extra.nets.weights import values_of
from extra.trainer import fit, load_run
from test.extra.trainer.test_hooks import PLAIN, SPLITS, Flat

pytestmark = pytest.mark.usefixtures("plain_kernels")
X = SPLITS["test"][0]
OPTIONS = {"val": SPLITS["test"], "recipe": replace(PLAIN, steps=3), "out": "run"}


class Negated(Net):
    def __call__(self, x):
        return -super().__call__(x)


class Halved(Block):
    def __call__(self, x):
        return super().__call__(x) / 2


class Described(Net):
    def describe(self):
        return "mine"


def edited(net, path, value):
    *parents, last = path.split(".")
    part = net
    for name in parents:
        part = part[int(name)] if name.isdecimal() else getattr(part, name)
    setattr(part, last, value)
    return net


def plain():
    return Net.of(1, (16,), 10)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Negated.of(1, (16,), 10),
        lambda: Net(Whiten(1), [Halved(8, 16)], Head(16, 10)),
        lambda: Net(Whiten(1), [Block(8, 16), Tensor.tanh], Head(16, 10)),
        lambda: edited(plain(), "blocks.0.conv2.padding", 0),
        lambda: edited(plain(), "blocks.0.conv2", nn.Conv2d(16, 16, 1)),
        lambda: edited(plain(), "blocks.0.norm1", nn.BatchNorm(16)),
        lambda: edited(plain(), "head", lambda x: x.mean((2, 3))),
    ],
)
def test_a_net_that_was_changed_in_any_way_is_not_taken_for_the_plain_one(make):
    assert families.exact_architecture(make()) is None


def test_a_change_that_leaves_the_answers_alone_is_rebuilt():
    assert families.exact_architecture(Described.of(1, (16,), 10)) == families.exact_architecture(plain()) is not None


def test_a_pretrained_net_that_was_changed_is_not_either(models):
    assert families.exact_architecture(net := pretrained(models["resnet"], classes=3))
    assert families.exact_architecture(edited(net, "body", lambda x: x)) is None


@pytest.mark.slow
def test_a_block_of_the_users_own_trains_and_the_run_asks_for_it(capsys):
    class Mine:
        def __init__(self, slope=0.1):
            self.conv, self.slope = nn.Conv2d(16, 16, 1), slope

        def __call__(self, x):
            return x + self.conv(x).leaky_relu(self.slope)

    def make(*slope):
        return Net(Whiten(1), [Block(8, 16), Mine(*slope)], Head(16, 10))

    first = values_of((net := make()).blocks[1])
    run = fit(SPLITS["train"], model=net, **OPTIONS)
    assert all((values != first[name]).any() for name, values in values_of(net.blocks[1]).items())
    with pytest.raises(UsageError, match="model="):
        load_run("run")
    np.testing.assert_equal(load_run("run", make()).logits(X), run.logits(X))
    assert "answers may differ" not in capsys.readouterr().err
    load_run("run", make(0.5))
    assert "answers may differ" in capsys.readouterr().err
    with pytest.raises(UsageError, match="Pass the model that was trained"):
        load_run("run", plain())


RNG = np.random.default_rng(0)
FILTERS, MATRIX = RNG.normal(size=(4, 1, 3, 2)).astype(np.float32), RNG.normal(size=(6, 6)).astype(np.float32)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.conv2d(Tensor(FILTERS), Tensor.ones(4), 2, (2, 1), 2, (1, 0, 2, 1)).silu(),
        lambda x: x.max_pool2d(3, 2, padding=1).gelu() + x.max_pool2d().gelu("none"),
        lambda x: (1 - x.sigmoid() / 3).sqrt().sum(1) * 2 / (1 + x.abs().max(-3)),
        lambda x: x.permute(0, 2, 3, 1)[..., 1, None].pad((None, (1, 0), (0, 2), None))[:, 1::2, :-1],
        lambda x: x.cat(*x.chunk(2, -2)[::-1], dim=2).layernorm((2, 3)),
        lambda x: x.scaled_dot_product_attention(x @ Tensor(MATRIX), -x.transpose(2, 3)).softmax(1),
        lambda x: nn.GroupNorm(1, 2)(x).mean((2, 3), keepdim=True) * x.exp(),
        lambda x: nn.LayerNorm(6)(x.linear(Tensor(MATRIX))).quick_gelu().tanh() + (x * 9).relu6(),
    ],
)
def test_exported_operations_give_tinygrads_values(function):
    session = onnxruntime.InferenceSession(to_onnx(lambda x: function(x).flatten(1), (2, 6, 6), "float32", "y", {}))
    for count in (1, 3):
        x = RNG.normal(size=(count, 2, 6, 6)).astype(np.float32)
        found = session.run(None, {"images": x})[0]
        np.testing.assert_allclose(found[:1], function(Tensor(x[:1])).flatten(1).numpy(), atol=1e-5)
        assert len(found) == count


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.cumsum(1),
        lambda x: x[1:],
        lambda x: x * (x == 0),
        lambda x: x * (x > 0),
        lambda x: x**2,
        lambda x: x.half(),
        lambda x: x.pad((1, 1, 1, 1), mode="reflect"),
        lambda x: x.max_pool2d(ceil_mode=True),
        lambda x: x.scaled_dot_product_attention(x, x, is_causal=True),
        lambda x: Tensor.ones(6) * x,
        lambda x: Tensor.stack(x, x).sum(0),
        lambda x: Tensor.cat(x, x, dim=1),
        lambda x: x.flatten(1).pad((1, 2, 3, 4)),
    ],
)
def test_any_other_operation_is_refused_by_its_name_or_its_line(function):
    function(Tensor.empty(3, 2, 6, 6))
    with pytest.raises(UnsupportedError, match=r"^(Tensor\.[a-z]|an? |`lambda x: .*test_rebuilding\.py, line)"):
        to_onnx(function, (2, 6, 6), "float32", "y", {})


def test_export_names_what_it_cannot_write_and_clears_a_killed_ones_file():
    class Summed(Flat):
        def __call__(self, x):
            return super().__call__(x).cumsum(1)

    run = fit(SPLITS["train"], model=Flat(), **OPTIONS)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("os.replace", lambda *_: exit())
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        run.export("out/flat.onnx")
    assert [path.suffix for path in Path("out").iterdir()] == [".part"]
    run.export("out/flat.onnx")
    with pytest.raises(TrainingError, match=r"Summed cannot be exported, since it uses Tensor\.cumsum"):
        load_run("run", Summed()).export("out/other.onnx")
    assert [path.name for path in Path("out").iterdir()] == ["flat.onnx"]

from dataclasses import replace

import numpy as np
import pytest
import torch
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_parameters

from datasets import load
from extra.nets import Net
from extra.nets.weights import values_of
from extra.nn import accelerate
from extra.trainer import step
from extra.trainer.images import feed, modality
from test.support import reference
from test.support.plans import plan_of, step_of
from test.support.runs import RECIPE
from test.support.sources import arrays

SPLITS = arrays((3, 13, 11), (96, 8))
TWO_BLOCKS = replace(RECIPE, widths=(16, 32), steps=8, shift=0, precision="float32")


def new_step(recipe):
    return step_of(plan_of(**SPLITS, recipe=recipe))


def trained(recipe):
    arguments = (ours := new_step(recipe)).feed.arguments(0)
    for _ in range(recipe.steps):
        ours(*next(arguments))
    return ours


def test_whole_steps_agree_with_pytorch_in_float64():
    net = reference.Net(3, TWO_BLOCKS.widths, 10).double()
    first = new_step(TWO_BLOCKS)
    net.load_state_dict({name: torch.tensor(values) for name, values in values_of(first.model).items()})
    theirs, ours = reference.Trainer(net, TWO_BLOCKS, 8), trained(TWO_BLOCKS)
    stream, expected = first.feed.arguments(0), []
    for _ in range(8):
        x, y, _ = (column.numpy() for column in next(stream))
        expected.append(theirs.step(torch.tensor(first.plan.preparation.on_host(x)).double(), torch.tensor(y).long()))
    np.testing.assert_allclose(ours.read()[:, 0], expected, 1e-5)
    for name, values in values_of(ours.model).items():
        np.testing.assert_allclose(values, net.state_dict()[name], atol=1e-4, err_msg=name)


def test_early_parts_of_a_run_see_shrunken_images(monkeypatch):
    seen, usual = [], Net.__call__
    monkeypatch.setattr(Net, "__call__", lambda net, x: seen.append((ours.done, x.shape[2:])) or usual(net, x))
    arguments = (ours := new_step(replace(TWO_BLOCKS, scales=(0.1, 0.7, 0.7, 1)))).feed.arguments(0)
    for _ in range(8):
        ours(*next(arguments))
    assert seen == [(0, (5, 5)), (2, (9, 8)), (6, (13, 11))]  # 5 is the least that two blocks take


def test_the_whitening_layer_decorrelates_patches():
    images = np.random.default_rng(0).standard_normal((500, 3, 9, 9)).cumsum(3).cumsum(1).astype(np.float32)
    (net := Net.of(3, (16,), 10)).initialize(0, images)
    y = torch.conv2d(torch.tensor(images), torch.tensor(net.whiten.conv.weight.numpy())).transpose(0, 1).flatten(1)
    np.testing.assert_allclose(y @ y.T / y.shape[1], np.kron([[1, -1], [-1, 1]], np.eye(12)), atol=0.02)


def test_digits_on_a_flat_background_have_a_first_gradient_that_rounding_does_not_decide():
    x, y = (np.array(column[:128]) for column in load("sample").train)
    x = np.float32((x - x.mean()) / x.std())
    (net := Net.of(1, (32, 64, 64), 10)).initialize(0, x)
    grads = []
    for precision in ("float32", "bfloat16"):
        with Context(TRAINING=1), accelerate(precision):
            loss = net(Tensor(x)).sparse_categorical_crossentropy(Tensor(y.astype(np.int32)))
            Tensor.realize(*(each := loss.gradient(*(p for p in get_parameters(net) if p.is_param))))
        grads.append(np.concatenate([grad.numpy().ravel() for grad in each]))
    assert np.linalg.norm(grads[0]) < 4
    assert np.linalg.norm(grads[1] - grads[0]) < 0.3 * np.linalg.norm(grads[0])


@pytest.mark.parametrize("change", ["a resident set", "dropping a finished group"])
def test_what_is_done_for_speed_changes_no_bit(change, monkeypatch):
    recipe = replace(TWO_BLOCKS, flip=True, shift=2)
    plain = trained(recipe)
    if change == "a resident set":
        monkeypatch.setattr(modality, "feed_for", feed.Resident)
    else:
        monkeypatch.setattr(step, "RETRACE_IMAGES", 0)
    fast = trained(recipe)
    np.testing.assert_equal(values_of(fast.model), values_of(plain.model))
    assert isinstance(fast.feed, feed.Resident) or not fast.model.whiten.trains

"""`accumulate`, `clip_norm` and `average`, against PyTorch and against an unbroken run."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from tinygrad import Tensor, nn

from extra.errors import UsageError
from extra.trainer import Recipe, fit
from test.support.runs import RECIPE, assert_same_run, interrupted, losses, untimed, weights
from test.support.sources import arrays

pytestmark = pytest.mark.usefixtures("plain_kernels")
X, Y = arrays((1, 4, 4), (32, 8), 3)["train"]
X, FIRST = X.astype(np.float32) / 64 - 2, np.random.default_rng(0).normal(0, 0.3, (16, 3)).astype(np.float32)
PLAIN = Recipe(steps=6, batch_size=32, flip=False, shift=0, tta=False, label_smoothing=0, lr_shape="constant")


class Flat:
    def __init__(self):
        self.weight = Tensor(FIRST.copy())

    def __call__(self, x):
        return x.flatten(1) @ self.weight


def trained(own_optimizer, **fields):
    model = Flat()
    optimizer = nn.optim.SGD([model.weight], 0.5) if own_optimizer else None
    return fit((X, Y), val=(X, Y), recipe=PLAIN, model=model, optimizer=optimizer, **fields)


def test_two_half_batches_match_a_whole_one():
    options = {"flip": True, "shift": 1, "steps": 9}
    whole, halves = trained(True, batch_size=16, **options), trained(True, batch_size=8, accumulate=2, **options)
    np.testing.assert_allclose(weights(halves.path)["weight"], weights(whole.path)["weight"], atol=1e-5)
    assert untimed(halves.history) == [pytest.approx(row, 1e-5) for row in untimed(whole.history)]
    with pytest.raises(UsageError, match="A batch of 32, accumulated 2 times, is larger"):
        trained(True, accumulate=2)


@pytest.mark.parametrize("own_optimizer", [True, False], ids=["SGD on the mean loss", "AdamW on the sum"])
def test_clipping_and_the_average_are_pytorchs(own_optimizer):
    weight, x, y = torch.tensor(FIRST, requires_grad=True), torch.tensor(X).flatten(1), torch.tensor(Y)
    optimizer = torch.optim.SGD([weight], 0.5) if own_optimizer else torch.optim.AdamW([weight], 0.1)
    steps, norms = [], []
    for _ in range(6):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(x @ weight, y).backward()
        norms.append(torch.nn.utils.clip_grad_norm_([weight], 0.7))
        optimizer.step()
        steps.append(weight.detach().numpy().copy())
    assert min(norms) < 0.7 < max(norms)
    fields = {"clip_norm": 0.7, "average": 0.8, "accumulate": 2, "batch_size": 16, "adam_lr": 0.1}
    run = trained(own_optimizer, precision="float32", **fields)  # as PyTorch's, on a CPU with bfloat16 too
    mean = np.average(steps, 0, 0.8 ** np.arange(6)[::-1])
    np.testing.assert_allclose(weights(run.path)["weight"], mean, atol=1e-4)
    loss = torch.nn.functional.cross_entropy(x @ torch.tensor(mean).float(), y).item()
    assert run.history[-1]["val_loss"] == pytest.approx(loss, 1e-4), "validation scores the average"


@pytest.mark.slow
@pytest.mark.parametrize("devices", [1, 2])
def test_all_three_resume_exactly_and_validation_leaves_training_alone(devices):
    data = arrays((1, 8, 8), (192, 32))
    recipe = replace(RECIPE, steps=12, widths=(16,), batch_size=16, accumulate=3, clip_norm=0.05, average=0.9)
    options = {"recipe": recipe, "checkpoint_every": 7, "devices": devices, "test": data["test"]}
    fit(data["train"], out="whole", val=data["test"], **options)
    interrupted(data["train"], out="broken", val=data["test"], **options)
    assert fit(data["train"], out="broken", val=data["test"], resume=True, **options).result["resumed_from_step"] == 7
    assert_same_run("whole", "broken")
    assert losses(fit(data["train"], **options | {"average": 0}).path) == losses("whole")

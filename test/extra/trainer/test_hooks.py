"""`fit` with a user's optimizer, schedule, loss, augmentation, callbacks and patience."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from tinygrad import Tensor, nn
from tinygrad.nn.state import get_parameters, get_state_dict, load_state_dict

from datasets import load, subset
from extra import augment
from extra.nets import Net
from extra.trainer import fit, load_run
from extra.trainer.images import feed
from extra.trainer.images.sampling import balanced
from test.support.plans import plan_of, splits_of
from test.support.runs import RECIPE, assert_same_run, interrupted, metrics, untimed, weights
from test.support.sources import arrays

pytestmark = pytest.mark.usefixtures("plain_kernels")
SPLITS = arrays((1, 8, 8), (96, 40))
PLAIN = replace(RECIPE, shift=0, steps=7, precision="float32")


class Flat:
    def __init__(self, dropout=0.0, seed=0):
        self.first, self.last, self.unused = nn.Linear(64, 16), nn.Linear(16, 10), nn.Linear(2, 2)
        self.dropout, rng = dropout, np.random.default_rng(seed)
        for tensor in get_parameters(self):
            tensor.replace(Tensor(rng.normal(0, 0.2, tensor.shape).astype(np.float32)))

    def __call__(self, x):
        return self.last(self.first(x.flatten(1)).tanh().dropout(self.dropout))


def streamed(pair, step, **fields):
    """The batches of PLAIN from this step on."""
    plan = plan_of(pair, test=pair, recipe=PLAIN, **fields)
    return feed.Streamed(plan).arguments(step)


def twin_run(make_optimizer, factor, loss, change=lambda x: x):
    """PLAIN on a Flat, in PyTorch in float64. Gives the weights, and the loss on the test images."""
    state = {name: torch.tensor(t.numpy()).double().requires_grad_() for name, t in get_state_dict(Flat()).items()}
    pixels, optimizer = SPLITS["train"][0], make_optimizer(state)

    def forward(x):
        x = torch.tensor((x - pixels.mean()) / pixels.std()).flatten(1)
        return (x @ state["first.weight"].T + state["first.bias"]).tanh() @ state["last.weight"].T + state["last.bias"]

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: factor(step / 7))
    stream = streamed(SPLITS["train"], 0)
    for _ in range(7):
        x, y, _ = (column.numpy() for column in next(stream))
        optimizer.zero_grad()
        loss(forward(change(x.astype(float))), torch.tensor(y).long()).backward()
        optimizer.step(), schedule.step()
    x, y = SPLITS["test"]
    return {k: v.detach().numpy() for k, v in state.items() if "unused" not in k}, loss(forward(x), torch.tensor(y))


def assert_agrees(run, expected, val_loss, tolerance=2e-5):
    for name, values in expected.items():
        np.testing.assert_allclose(weights(run.path)[name], values, atol=tolerance, err_msg=name)
    assert run.history[-1]["val_loss"] == pytest.approx(val_loss.item(), 1e-4)


def test_a_users_parts_train_as_they_do_in_pytorch():
    model, rows = Flat(), []
    optimizers = [nn.optim.SGD(get_parameters(model.first), 0.3, 0.9), nn.optim.SGD(get_parameters(model.last), 0.1)]
    run = fit(
        SPLITS["train"],
        val=SPLITS["test"],
        recipe=PLAIN,
        model=model,
        optimizer=optimizers,
        schedule=lambda progress: 1 + math.sin(9 * progress),
        loss=lambda logits, y: (logits - y.one_hot(10)).square().mean(),
        augment=lambda x, draws: x.flip(2) * 0.5,
        callbacks=[rows.append],
    )
    groups = [("first", {"lr": 0.3, "momentum": 0.9}), ("last", {"lr": 0.1})]
    expected = twin_run(
        lambda state: torch.optim.SGD([{"params": [state[f"{n}.weight"], state[f"{n}.bias"]], **o} for n, o in groups]),
        lambda progress: 1 + math.sin(9 * progress),
        lambda logits, y: (logits - torch.eye(10)[y]).square().mean(),
        lambda x: x[:, :, ::-1] * 0.5,
    )
    assert_agrees(run, *expected)
    assert rows == metrics(run.path) == run.history == load_run(run.path, Flat()).history
    assert [row["step"] for row in rows if "val_accuracy" in row] == [3, 6, 7]
    assert [optimizer.lr.item() for optimizer in optimizers] == pytest.approx([0.3, 0.1])


def test_the_recipes_keywords_train_as_adamw_does_in_pytorch(capsys):
    fields = {"lr": 0.02, "adam_decay": 2.0, "warmup": 0.3, "lr_shape": "cosine", "weight_decay": 0.1}
    run = fit(SPLITS["train"], val=SPLITS["test"], recipe=PLAIN, model=Flat(), **fields)
    expected = twin_run(
        lambda state: torch.optim.AdamW(state.values(), 0.02, weight_decay=2.0),
        lambda at: min(1, (at + 1 / 7) / 0.3) if at < 0.3 else (1 + math.cos(math.pi * (at - 0.3) / 0.7)) / 2,
        torch.nn.CrossEntropyLoss(label_smoothing=0.2),
    )
    assert_agrees(run, *expected, 1e-4)  # Adam magnifies the rounding of a gradient that is nearly zero
    assert "`weight_decay` have no effect: this model trains by `adam_lr`, `adam_decay`" in capsys.readouterr().err


def everything(seed=0, rate=0.01):
    model = Flat(0.3, seed)
    return {
        "recipe": replace(PLAIN, steps=45, balance=True),
        "model": model,
        "optimizer": nn.optim.Adam(get_parameters(model), rate),
        "schedule": lambda progress: 1 - progress**2,
        "loss": lambda logits, y: logits.sparse_categorical_crossentropy(y),
        "augment": lambda x, draws: augment.random_flip(x, draws) + Tensor.rand(x.shape) * 9,
        "patience": 50,
        "checkpoint_every": 20,
        "val": SPLITS["test"],
    }


@pytest.mark.slow
def test_resume_is_exact_with_all_of_them(capsys):
    fit(SPLITS["train"], out="whole", **everything())
    interrupted(SPLITS["train"], out="broken", **everything())
    for change, name in (({"schedule": lambda _: 1}, "`schedule`"), ({"loss": None}, "`loss`"), ({}, "lr=0.02")):
        with pytest.raises(ValueError, match=f"differs in .*{name}"):
            fit(SPLITS["train"], out="broken", resume=True, **everything(rate=0.01 if change else 0.02) | change)
    assert "not those that this run started from" not in capsys.readouterr().err
    rows = []
    fit(SPLITS["train"], out="broken", resume=True, callbacks=rows.append, **everything(seed=1))
    assert_same_run("whole", "broken")
    assert untimed(rows) == untimed(metrics("whole")[20:])
    assert "not those that this run started from" in capsys.readouterr().err


def test_patience_stops_keeps_the_best_weights_and_never_looks_at_test():
    (x, y), options = SPLITS["test"], {"recipe": replace(PLAIN, steps=300), "patience": 3, "lr": 0.05}
    run = fit(SPLITS["train"], val=(x, y), test=(x, y), model=Flat(), out="a", **options)
    found = [(row["val_accuracy"], row["step"]) for row in run.history if "val_accuracy" in row]
    best, step = max(found, key=lambda pair: pair[0])
    assert (run.result["kept_step"], run.result["steps"]) == (step, step + 9) and found[-1][0] < best
    assert run.result["accuracy"] == pytest.approx(best) == run.result["val_accuracy"]
    again = {"val": (x, y), "test": (x, y[::-1]), "out": "b", **options}
    interrupted(SPLITS["train"], model=Flat(), checkpoint_every=step + 4, **again)
    assert fit(SPLITS["train"], model=Flat(), resume=True, **again).temperature == run.temperature
    np.testing.assert_equal(weights("a"), weights("b"))
    for out, labels in (("c", y), ("d", y[::-1])):
        fit(SPLITS["train"], test=(x, labels), model=Flat(), out=out, **options)
    assert untimed(metrics("c")) == untimed(metrics("d")) and "val_accuracy" in metrics("c")[-1]


def test_a_net_trains_on_from_weights_that_were_loaded_into_it():
    data = load("sample", size=8)
    first = fit(data, recipe=RECIPE)
    load_state_dict(net := Net.of(1, RECIPE.widths, 10), get_state_dict(first.model), verbose=False)
    second = fit(data, recipe=RECIPE, model=net)
    assert second.history[0]["train_accuracy"] > 0.5 > 0.3 > first.history[0]["train_accuracy"]
    assert_same_run(fit(data, recipe=RECIPE, model=Net.of(1, RECIPE.widths, 10)).path, first.path)


def test_every_augmentation_of_the_recipe_trains():
    fields = {"crop_scale": 0.8, "color_jitter": 0.1, "cutout": 2, "mixup": True, "cutmix": True, "steps": 250}
    run = fit(load("sample", size=8), recipe=PLAIN, model=Flat(), lr=0.01, **fields)
    assert run.result["accuracy"] > 0.5 and run.result["identity"].items() >= {("mixup", True), ("cutout", 2)}


def test_balance_draws_each_class_equally_and_every_image_in_time():
    labels = np.random.default_rng(0).permutation(np.repeat([0, 2, 5], [80, 13, 3]))
    epochs = [balanced(labels, 0, epoch) for epoch in range(3)]
    assert all(np.bincount(labels[epoch])[[0, 2, 5]].tolist() == [32] * 3 for epoch in epochs)
    assert set(np.concatenate(epochs)) == set(range(96))
    stream = streamed((SPLITS["train"][0], labels), 3, balance=True)
    assert sorted(np.concatenate([next(stream)[2].numpy() for _ in range(3)])) == sorted(epochs[1])


def test_held_out_pixels_change_no_weight():
    x, y = SPLITS["train"]
    first = fit((x, y), recipe=PLAIN, model=Flat(), out="a")
    changed = x.copy()
    changed[splits_of((x, y)).scored.rows] = 255
    fit(subset((changed, y), slice(None)), recipe=PLAIN, model=Flat(), out="b")
    np.testing.assert_equal(weights("a"), weights("b"))
    assert first.result["scored_on"] == "hold-out"


def test_the_users_random_stream_goes_on():
    def draws(between):
        Tensor.manual_seed(5)
        first = Tensor.rand(3).tolist()
        between()
        return first, Tensor.rand(3).tolist()

    model = Flat(0.3)
    options = {"test": SPLITS["test"], "recipe": PLAIN}
    assert draws(lambda: fit(SPLITS["train"], model=model, **options)) == draws(lambda: None)
    assert draws(lambda: load_run(fit(SPLITS["train"], **options).path)) == draws(lambda: None)


def smoothed(by):
    return {"loss": lambda logits, y: logits.sparse_categorical_crossentropy(y, label_smoothing=by)}


class Brighter:
    def __init__(self, by):
        self.by = by

    def __call__(self, x, draws):
        return x.float() + self.by


def scaled_model(by):
    class Scaled(Flat):
        def __call__(self, x):
            return super().__call__(x) * self.by

    (model := Scaled()).by = by
    return {"model": model}


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (smoothed, "`loss`"),
        (lambda by: {"loss": lambda logits, y, table=Tensor([by]): (logits * table).square().mean()}, "`loss`"),  # noqa: B008
        (lambda by: {"augment": Brighter(40 * by)}, "`augment`"),
        (lambda by: {"schedule": lambda at: 1 - by * at}, "`schedule`"),
        (scaled_model, "the model"),
    ],
)
def test_resume_sees_a_change_in_what_a_function_only_reads(make, name):
    options = {"val": SPLITS["test"], "recipe": PLAIN, "out": "run", "resume": True, "checkpoint_every": 2}
    interrupted(SPLITS["train"], **{"model": Flat()} | options | make(0.25))
    with pytest.raises(ValueError, match=f"differs in {name}"):
        fit(SPLITS["train"], **{"model": Flat()} | options | make(0.5))
    assert fit(SPLITS["train"], **{"model": Flat()} | options | make(0.25)).result["resumed_from_step"] == 2

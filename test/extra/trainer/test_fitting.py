from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tinygrad import Tensor, nn

from datasets import load, random_split
from extra.errors import TrainingError
from extra.runtime import keeping
from extra.trainer import Recipe, fit, load_run
from extra.trainer.presets import PRESETS
from extra.trainer.recipe import with_given
from extra.trainer.runs.summary import summarize, t_value
from test.support import reference
from test.support.plans import modality_of, splits_of
from test.support.runs import RECIPE, assert_same_run, interrupted, losses, metrics, weights
from test.support.sources import arrays, npz


@pytest.fixture
def data():
    return load("sample", size=8)


def test_a_run_is_self_contained_and_pytorch_gets_its_logits(data):
    run = fit(data, recipe=replace(RECIPE, flip=True, tta=True), out="run")
    assert [row["step"] for row in metrics("run")] == list(range(1, 41)) and run.result["accuracy"] > 0.55
    opened, (x, y) = load_run(Path("run").rename("moved")), data.test
    assert opened.classes == data.classes and opened.result == run.result and run.result["test_images"] == 1000
    net = reference.Net(1, RECIPE.widths, 10).double().eval()
    net.load_state_dict({name: torch.tensor(values) for name, values in weights("moved").items()})
    normalised = torch.tensor((x / 255 - data.mean[0]) / data.std[0])
    plain = net(normalised).detach().numpy()
    thresholds = opened.views.threshold, opened.views.shift_threshold
    assert all(thresholds)
    viewed = reference.logits_with_views(net, normalised, *thresholds).numpy()
    np.testing.assert_allclose(opened.logits(x), plain, atol=1e-4)
    np.testing.assert_allclose(opened.logits(x, tta=True), viewed, atol=1e-4)
    assert [run.result[k] for k in ("accuracy_no_tta", "accuracy")] == [
        (z.argmax(1) == y).mean() for z in (plain, viewed)
    ]
    Image.fromarray(x[0, 0]).save("first.png")
    shares = torch.tensor(viewed[0] / opened.temperature).softmax(0).numpy()
    for found in opened.predict(["first.png", Image.open("first.png").convert("RGB"), x[0], x[0, 0]], top=3):
        assert [p.name for p in found] == [data.classes[label] for label in np.argsort(-shares)[:3]]
        np.testing.assert_allclose([p.probability for p in found], np.sort(shares)[:-4:-1], atol=1e-4)


def test_the_seed_decides_the_weights_and_test_labels_do_not(data):
    kernels = set()
    for out, labels, seed in (("a", data.test.y, 0), ("b", data.test.y[::-1], 0), ("c", data.test.y, 1)):
        fit(data.train, test=(data.test.x, labels), recipe=RECIPE, seed=seed, out=out)
        kernels.add(len(keeping.programs))
    assert len(kernels) == 1, "another seed compiles nothing new"
    np.testing.assert_equal(weights("a"), weights("b"))
    assert losses("a") != losses("c")


class Own:
    """Stock layers, with state and random numbers."""

    def __init__(self):
        Tensor.manual_seed(0)
        self.first, self.norm, self.last = nn.Linear(64, 32), nn.BatchNorm(32), nn.Linear(32, 10)

    def __call__(self, x):
        return self.last(self.norm(self.first(x.flatten(1))).relu().dropout(0.2))


def test_any_model_trains_resumes_exactly_and_opens(data):
    options = {"recipe": replace(RECIPE, steps=200, shift=0), "checkpoint_every": 50}
    run = fit(data, model=Own(), out="whole", **options)
    assert run.result["accuracy"] > 0.6 and weights("whole")["norm.running_mean"].any()
    interrupted(data, model=Own(), out="broken", **options)
    assert fit(data, model=Own(), out="broken", resume=True, **options).result["resumed_from_step"] == 50
    assert_same_run("whole", "broken")
    np.testing.assert_array_equal(load_run("whole", Own()).logits(data.test.x), run.logits(data.test.x))
    with pytest.raises(ValueError, match="a model of your own"):
        load_run("whole")


def test_a_small_odd_set_with_no_test_split_learns(capsys):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat([0, 1, 2], [150, 40, 10]))
    x = rng.normal(0, 1, (200, 2, 7, 12)) + np.array([[1, 0], [0, 1], [-1, -1]])[y, :, None, None]
    run = fit((x, y))
    assert run.result["accuracy"] > 0.9 and run.result["steps"] >= 150 and run.path.parent.name == "runs"
    assert "hold-out is scored: 20 images" in capsys.readouterr().err
    inputs = splits_of((x, y))
    assert np.bincount(inputs.scored.targets).tolist() == [15, 4, 1]
    assert sorted([*inputs.train.rows, *inputs.scored.rows]) == list(range(200))


def test_views_and_val(data):
    train, val = random_split(data.train, 123)
    found = fit(train, val=val, recipe=replace(RECIPE, steps=3)).result
    assert (found["scored_on"], found["test_images"]) == ("val", 123)


def chosen(recipe, shape, rows):
    pair = np.broadcast_to(np.uint8(0), (rows, *shape)), np.arange(rows) % 2
    modality = modality_of(pair, test=(pair[0][:2], pair[1][:2]), recipe=recipe)
    splits = modality.split(None)
    return modality.adapt(modality.recipe(splits), splits, None)


def test_adaptation():
    for recipe in PRESETS.values():
        assert chosen(recipe, (3, 32, 32), 50_000) == replace(recipe, adapt=())
    assert chosen(PRESETS["94"], (3, 32, 32), 300).widths == (64, 256, 256)
    large = chosen(PRESETS["quick"], (3, 128, 160), 5000)
    assert (len(large.widths), large.batch_size, large.shift) == (5, 24, 8)
    given = chosen(with_given(PRESETS["quick"], epochs=1, batch_size=500, flip=True), (1, 28, 28), 900)
    assert (given.epochs, given.batch_size, given.flip) == (1, 500, True)


X, Y = arrays((1, 8, 8))["train"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fit((np.zeros((40, 784)), Y)), r"x\.reshape\(-1, 1, 28, 28\)"),
        (lambda: fit((X, Y), recipe="95"), "no preset '95'. Choose quick or 94"),
        (lambda: fit((X, Y), recipe=Recipe()), "batch of 2000 is larger than the 30"),
        (lambda: fit((X, Y), classes="ab"), "there are 2 classes"),
        (lambda: fit((X, Y), test=(X[..., 1:], Y)), "Make them alike"),
        (lambda: fit((X, Y), resume=True), "resume=True needs `out`"),
        (lambda: Recipe(epochs=0), "epochs is 0"),
        (lambda: fit((X, Y), batch_size=2.5), "batch_size is 2.5"),
        (lambda: fit((X, Y), epoch=2), "no keyword `epoch`. Did you mean `epochs`"),
        (lambda: fit((X, Y), mean=(0.1, 0.2)), "`mean` has 2 values for 1 channels"),
        (lambda: fit((X, Y), mean=128), "Divide `mean` and `std` by 255"),
        (lambda: fit((X, Y), model=nn.Linear), "Give an instance"),
        (lambda: fit((X, Y), model=lambda: None), "The function in `model` returns None"),
        (lambda: fit((X, Y), hold_out=10), "a share between 0 and 1"),
        (lambda: fit((X, Y), optimizer=nn.optim.SGD([Tensor.ones(2)])), "not the model's"),
        (lambda: fit((X, Y), schedule=0.1), r"called as schedule\(progress\)"),
        (lambda: fit((X, Y), schedule=lambda _: None), "`schedule` gives None"),
        (lambda: fit((X, Y), augment=lambda x, draws: x / 255), "`fit` normalises afterwards"),
        (lambda: fit((X, Y), augment=lambda x, draws: (x, draws)), "`augment` gives a tuple"),
        (lambda: fit((X, np.ones((len(X), 3)))), "multi-label"),
        (lambda: fit((X, np.r_[Y[1:], 999_999])), "the label 999999"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not Path("runs").exists()


def test_a_loss_that_turns_nan(data):
    with pytest.raises(TrainingError, match=r"diverged: the loss was (nan|inf) at step"):
        fit(data, recipe=replace(RECIPE, head_lr=1e38), out="run")
    assert {path.name for path in Path("run").iterdir()} == {"metrics.jsonl"}


def test_a_device_out_of_memory(monkeypatch):
    monkeypatch.setattr("extra.trainer.plan.usable_memory", lambda: 200_000)
    with pytest.raises(TrainingError, match=r"out of memory .* Try batch_size=16"):
        fit(load(npz("set.npz", arrays((1, 8, 8)))), recipe=RECIPE)


def test_the_summary_of_runs():
    found = summarize([{"seed": seed, "accuracy": a} for seed, a in enumerate([0.8, 0.82, 0.84])])
    np.testing.assert_allclose(
        [found["mean"], found["deviation"], *found["interval_95"]], [0.82, 0.02, 0.7703, 0.8697], 1e-4
    )
    np.testing.assert_allclose([t_value(n) for n in (6, 10, 30)], [2.447, 2.228, 2.042], atol=2e-3)

"""What a run decides before it trains, and what it says of that and of its end."""

import re
from dataclasses import replace

import numpy as np
import pytest
from tinygrad import Tensor

from datasets import load
from extra.nets import Net
from extra.trainer import MNIST_PRESETS, PRESETS, Recipe, fit
from extra.trainer.recipe import FIELDS
from extra.trainer.runs.history import History
from test.extra.trainer.test_hooks import PLAIN, SPLITS, Flat
from test.support.plans import plan_of
from test.support.runs import RECIPE, losses
from test.support.sources import arrays

CHANGES = {"widths": (32,), "epochs": 70, "steps": 9, "batch_size": 16, "mean": 0.1, "std": 0.1, "lr_shape": "cosine"}
CHANGES |= {"scales": (0.7, 1), "shift": 3, "cutout": 2, "accumulate": 2, "precision": "bfloat16", "context": 9}


def planned(recipe="quick", side=32, model=None, **keywords):
    x, y = arrays((3, side, side), (64,))["train"]
    return plan_of((x, y), test=(x, y), recipe=recipe, model=model, **keywords).recipe


@pytest.mark.slow
@pytest.mark.parametrize("own", [False, True], ids=["the presets' net", "a user's model"])
def test_the_plan_names_every_field_that_moves_the_numbers_or_says_that_it_does_not(own, capsys):
    def said(**keywords):
        plan_of(**SPLITS, recipe=replace(PLAIN, steps=None, shift=1), model=Flat() if own else None, **keywords)
        return capsys.readouterr().err.splitlines()

    usual = said()
    for name in set(FIELDS) - {"name", "adapt", "half"}:  # `half` is said as the precision
        value = getattr(PLAIN, name)
        changed = said(**{name: CHANGES.get(name) or (not value if isinstance(value, bool) else 0.777)})
        assert changed[:2] != usual[:2] or re.search(f"`{name}`.* no effect", "".join(changed)), name


def test_a_users_model_is_told_its_defaults_and_that_the_seed_leaves_its_weights(capsys):
    plan_of(**SPLITS, flip=True, shift=1, model=Flat())
    said = capsys.readouterr().err
    assert all(part in said for part in ("label_smoothing 0.2", "6 test-time views", "does not choose the weights"))
    plan_of(**SPLITS, model=Net.of(1, (16,), 10))
    assert "does not choose" not in capsys.readouterr().err


def test_views_are_only_those_that_a_users_augmentation_is_said_to_have():
    x = np.random.default_rng(0).integers(0, 60, (96, 1, 8, 8), np.uint8)
    y = np.arange(96) % 2
    x[y == 0, ..., :4] += 150
    x[y == 1, ..., 4:] += 150
    options = {"model": Flat(), "classes": ["left", "right"], "augment": lambda x, _: x, "steps": 40, "lr": 0.02}
    run = fit((x, y), test=(x, y), **options)
    np.testing.assert_equal(run.logits(x, tta=True), run.logits(x))
    assert run.result["accuracy"] == 1
    run = fit((x, y), test=(x, y), flip=True, **options)
    np.testing.assert_allclose(run.logits(x, tta=True), run.logits(x[..., ::-1], tta=True), atol=1e-5)


@pytest.mark.slow
def test_a_presets_rates_follow_the_widths_unless_they_are_given():
    usual = PRESETS["quick"].head_lr
    assert planned(widths=(16, 32)).head_lr < planned(widths=(16, 16, 32)).head_lr < usual
    assert planned(model=Net.of(3, (16, 32), 10)).head_lr == planned(widths=(16, 32)).head_lr
    assert planned(replace(PRESETS["quick"], widths=(16, 32), adapt=("batch_size",))).head_lr < usual
    assert planned(widths=(16, 32), head_lr=usual).head_lr == usual
    assert planned(replace(PRESETS["quick"], head_lr=0.5), widths=(16, 32)).head_lr == 0.5
    assert planned(Recipe(widths=(16, 32), batch_size=32)).head_lr == usual
    for preset in (*PRESETS.values(), *MNIST_PRESETS.values()):
        assert [planned(preset, side).head_lr for side in (8, 28, 64)] == [preset.head_lr] * 3
        assert planned(preset, 64, widths=preset.widths).head_lr == preset.head_lr


def test_a_narrow_net_learns():
    assert fit(load("sample"), widths=(16, 32), epochs=2).result["accuracy"] > 0.75


def test_a_run_that_learnt_nothing_says_so_and_what_to_try(capsys):
    fit(SPLITS["train"], test=SPLITS["test"], recipe=PLAIN, model=Flat(), steps=40, lr=1e-9, out="run")
    with open("run/report.html") as report:
        for said in (capsys.readouterr().err, report.read()):
            assert all(
                part in said
                for part in (
                    "near chance, which is 10.0%",
                    "loss never fell",
                    "`steps`, or lower or higher rates (`adam_lr`)",
                )
            )
    fit(load("sample", size=8), recipe=RECIPE)
    assert "learnt little" not in capsys.readouterr().err


def test_a_loss_has_fallen_only_by_more_than_its_noise():
    def fell(seed, drop):
        history, noise = History(100, 10, "accuracy"), np.random.default_rng(seed).normal(0, 0.1, 100)
        history.extend(np.c_[np.linspace(2, 2 - drop, 100) + noise, np.zeros(100)])
        return history.loss_fell()

    assert [sum(fell(seed, drop) for seed in range(100)) for drop in (-0.5, 0.5)] == [0, 100]
    assert sum(fell(seed, 0) for seed in range(100)) < 10


@pytest.mark.parametrize("dtype", [np.int64, np.uint16, np.int16])
def test_the_same_pixels_train_alike_in_any_integer_type(dtype):
    (x, y), paths = SPLITS["train"], []
    for images in (x, x.astype(dtype), Tensor(x.astype(dtype))):
        paths.append(fit((images, y), recipe=PLAIN, model=Flat(), seed=np.int64(1), steps=np.int32(3)).path)
    assert losses(paths[0]) == losses(paths[1]) == losses(paths[2])

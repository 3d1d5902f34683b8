"""`finetune` from a run, with more photos and another class."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tinyfeed as library
from datasets import load
from extra.errors import DatasetError, UsageError
from extra.trainer import finetune, fit, load_run
from extra.trainer.tasks.tags import Tags
from test.support.drawn import COLOURS, as_folder, bars, squares
from test.support.processes import refusal, tinyfeed
from test.support.runs import RECIPE, assert_same_run, interrupted, result, weights
from test.support.sources import snapshot

pytestmark = [pytest.mark.xdist_group("transfer"), pytest.mark.usefixtures("plain_kernels")]
STILL = {"mode": "full", "steps": 1, "lr": 1e-9}


def add(name, colour, count=10):
    Path("photos/train", name).mkdir(exist_ok=True)
    for number, noise in enumerate(np.random.default_rng(1).integers(-50, 50, (count, 5, 6, 1))):
        Image.fromarray((noise + colour).astype(np.uint8)).resize((120, 100)).save(
            f"photos/train/{name}/new{number}.png"
        )


@pytest.fixture
def first(models, photos):
    shutil.rmtree("photos/test")
    run = library.finetune(shutil.copytree(photos, "old"), models["resnet"], size=32, out="first")
    add("amber", (190, 190, 60))
    return run


def test_the_head_keeps_its_rows_by_name_and_the_first_run_stays_as_it_is(first):
    Path("photos/train/red").rename("photos/train/RED")
    before = snapshot("first"), first.logits(load("old", size=32).train.x)
    flags = "finetune", "photos", "--model", "first", "--mode", "full", "--steps", 1, "--lr", 1e-9
    said = tinyfeed(*flags, "--out", "second").stderr
    assert "Kept: '<blue>', 'RED', 'green'. New: 'amber'." in said and result("second")["goes_on_from"] == "first"
    for name in ("head.weight", "head.bias"):
        np.testing.assert_allclose(weights("second")[name][[0, 3, 1]], weights("first")[name], atol=1e-6)
    assert library.finetune("photos", first, **STILL | {"lr": 1}).model is not first.model
    for out in (["first", "--overwrite"], ["first", "--resume"], ["first/second"]):
        assert "never changed" in refusal(*flags, "--out", *out)
    np.testing.assert_equal((snapshot("first"), first.logits(load("old", size=32).train.x)), before)


@pytest.mark.parametrize("options", [{}, STILL, {"size": 40, "resize": "pad"}], ids=["head", "full", "other pixels"])
def test_earlier_pictures_count_as_seen_and_are_never_held_out(first, options, capsys):
    for path in sorted(Path("photos/train/red").iterdir())[:5]:
        path.unlink()
    second = library.finetune("photos", "first", out="second", **options)
    assert (second.result["test_images"], second.result["seen_in_training"]) == (1 if "mode" in options else 10, 0)
    assert "only 1 of the 4 classes" in capsys.readouterr().err
    assert load_run("second").evaluate(load("old"))["seen_in_training"] == 36
    add("green", (60, 190, 60), 5)
    third = library.finetune("photos", "second")
    assert third.result["test_images"] == 5
    assert load_run(third.path).evaluate(load("old"))["seen_in_training"] == 36


def test_a_head_goes_on_from_its_rows_and_learns_the_new_class(first):
    for name in first.classes:
        for path in sorted(Path("photos/train", name).iterdir())[2:]:
            path.unlink()
    second = library.finetune("photos", first)
    assert second.result["accuracy"] >= 0.9 and second.evaluate(load("old"))["accuracy"] >= 0.9
    with pytest.raises(DatasetError, match="trained on 36 of the 36 images"):
        library.finetune("old", first)


def test_only_the_new_photos_are_refused_and_a_class_can_be_dropped(first):
    said = refusal("finetune", "photos", "--model", "first", "--drop-class", "rde")
    assert "--drop-class rde is none of the classes" in said
    assert "still has 'red'" in refusal("finetune", "photos", "--model", "first", "--drop-class", "red")
    shutil.copytree("photos/train/amber", "new/amber")
    said = refusal("finetune", "new", "--model", "first", "--out", "second")
    assert "Add the old photos" in said and "--drop-class '<blue>' --drop-class green --drop-class red" in said
    shutil.rmtree("photos/train/red")
    said = tinyfeed("finetune", "photos", "--model", "first", "--drop-class", "Red", "--out", "second").stderr
    assert "Dropped: 'red'" in said and load_run("second").classes == ("<blue>", "amber", "green")


@pytest.mark.slow
def test_it_resumes_exactly_in_half_the_epochs_and_only_from_the_same_run(first):
    tuned = library.finetune("photos", first, mode="full", batch_size=4, out="tuned")
    add("green", (60, 190, 60), 5)
    options = {"mode": "full", "batch_size": 4, "checkpoint_every": 7}
    whole = library.finetune("photos", tuned, out="whole", **options)
    assert (tuned.history[-1]["epoch"], whole.history[-1]["epoch"]) == (4, 2)
    interrupted("photos", tuned, call=library.finetune, out="broken", **options)
    with pytest.raises(UsageError, match="the run that it continues from"):
        library.finetune("photos", whole.path, out="broken", resume=True, val=load("old", size=32).train, **options)
    library.finetune("photos", "tuned", out="broken", resume=True, **options)
    assert_same_run("whole", "broken")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["head", "full"])
def test_the_command_takes_the_task_from_the_run_and_adds_a_tag(mode, models):
    names, (x, y) = list(COLOURS), squares(120)
    library.finetune(
        as_folder("old", {"train": (x[:60], y[:60, :3])}, "tags", names[:3]),
        models["dinov2"],
        task="tags",
        resize="pad",
        out="first",
    )
    said = tinyfeed(
        "finetune",
        as_folder("all", {"train": (x, y)}, "tags", names),
        "--model",
        "first",
        "--mode",
        mode,
        "--out",
        "second",
    ).stderr
    second = load_run("second")
    assert "New: 'yellow'" in said and (second.task, second.preparation.rule.pad) == ("tags", True)
    assert second.result["test_images"] <= 60 and second.evaluate(load("old", task="tags"))["seen_in_training"] == 60
    assert "1 of the tags that second knows: 'yellow'" in refusal("finetune", "old", "--model", "second")


def test_numbers_keep_their_units_from_a_run_that_was_trained_from_scratch():
    (x, y), more = bars(64), bars(64, seed=1)
    first = fit((x, y), task="numbers", classes=["left"], recipe=RECIPE, widths=(16,), steps=3, batch_size=16)
    second = finetune((more[0], np.c_[more[1] * 3, more[1] + 50]), first, classes=["new", "left"], **STILL)
    kept = weights(second.path)["head.weight"][1]
    np.testing.assert_allclose(kept, weights(first.path)["head.linear.weight"][0] / 16, atol=1e-6)
    units = []
    for run, column in ((first, 0), (second, 1)):
        np.testing.assert_allclose(run.features(x) @ kept, run.logits(x)[:, column], 1e-4, 1e-4)
        units.append(np.polyfit(run.logits(x)[:, column], [row[column].value for row in run.predict(x)], 1))
    np.testing.assert_allclose(*units, 1e-3)


@pytest.mark.parametrize(("factor", "offset"), [(1e-3, 0), (1.8, 32), (1, 273)], ids=["kilo", "fahrenheit", "kelvin"])
def test_a_number_in_new_units_is_answered_in_those(factor, offset, capsys):
    (x, y), (more_x, more_y) = bars(64), bars(200, seed=1)
    first = fit((x, y), task="numbers", recipe=RECIPE, widths=(16,), steps=3, batch_size=16)
    second = finetune((more_x, more_y * factor + offset), first, **STILL)
    assert "taken to have new units" in capsys.readouterr().err
    np.testing.assert_allclose(
        weights(second.path)["head.weight"], weights(first.path)["head.linear.weight"] / 16, atol=1e-6
    )
    scale, centre = np.polyfit(second.logits(x)[:, 0], [row[0].value for row in second.predict(x)], 1)
    assert (scale / factor, (centre - offset) / factor) == pytest.approx((more_y.std(), more_y.mean()), 0.1)


@pytest.mark.parametrize("count", [3, 400])
def test_thresholds_stay_unless_enough_new_images_can_improve_them(count):
    rng = np.random.default_rng(0)
    parent = Tags(["a", "b"], temperature=0.7)
    parent.thresholds = [0.2, 0.8]
    task, y = Tags(["new", "B", "a"]), (rng.random((count, 3)) < [0.5, 0.02, 0.5]).astype(np.uint8)
    task.prepare(np.ones((1, 3)))
    task.inherit(parent, True)
    task.calibrate(rng.normal(4.0 * y - 2), y)
    assert task.thresholds[1] == 0.8, "few images have this tag"
    assert (task.thresholds[2] == 0.2) == (task.temperature == 0.7) == (count == 3)


def test_a_good_run_whose_loss_is_flat_is_not_said_to_have_learnt_nothing(capsys):
    data = load("sample", size=8)
    second = fit(data, recipe=RECIPE, model=fit(data, recipe=RECIPE).model, lr=1e-9, head_lr=1e-9, bias_lr=1e-9)
    assert second.result["accuracy"] > 0.5 and "learnt little" not in capsys.readouterr().err

"""Tags, numbers and a user's own task, from training to the audit."""

import csv
import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tinygrad import Tensor, nn

import tinyfeed as library
from datasets import load
from extra.errors import DatasetError, UsageError
from extra.nets.weights import set_values, values_of
from extra.trainer import Task, finetune, fit, load_run
from extra.trainer.images.plan import views_of
from extra.trainer.images.views import PLAIN
from extra.trainer.presets import FINETUNING
from test.support.drawn import COLOURS, as_folder, bars, squares
from test.support.needs import any_gpu
from test.support.plans import plan_of, splits_of
from test.support.processes import CLI, MPIEXEC, NO_CHOICE, refusal, tinyfeed
from test.support.processes import run as command
from test.support.runs import assert_same_run, interrupted, losses, result, weights

pytestmark = [pytest.mark.xdist_group("transfer"), pytest.mark.usefixtures("plain_kernels")]
DRAWN = {"tags": (squares, list(COLOURS), "mean_average_precision"), "numbers": (bars, ["left"], "r2")}
tasks = pytest.mark.parametrize("task", DRAWN)


def drawn(task, rows=200, side=16):
    draw, names, _ = DRAWN[task]
    return as_folder("set", {"train": draw(rows, side), "test": draw(60, side, seed=1)}, task, names)


@pytest.mark.slow
@tasks
def test_the_command_learns_drawn_pictures_from_scratch(task):
    said = tinyfeed("train", drawn(task, 800, 32), "--task", task, "--out", "run").stdout
    assert result("run")["r2"] > 0.9 if task == "numbers" else result("run")["exact"] >= 0.95
    assert "guessing" in said and DRAWN[task][1][0] in tinyfeed("evaluate", "run", "set").stdout


@pytest.mark.slow
def test_a_large_batch_of_numbers_does_not_overshoot():
    assert fit(bars(2000, 16), test=bars(99, 16, 1), task="numbers", batch_size=500, steps=40).result["r2"] > 0.9


@pytest.mark.slow
@tasks
@pytest.mark.parametrize("mode", ["scratch", "head", "full"])
def test_two_ranks_give_the_run_of_one(task, mode, models):
    how = ["train", "--widths", 8] if mode == "scratch" else ["finetune", "--mode", mode, "--model", models["dinov2"]]
    arguments = *how, "--task", task, drawn(task), "--steps", 8, "--batch-size", 16, "--precision", "float32", "--out"
    command(MPIEXEC, "-n", 2, sys.executable, CLI, *arguments, "two", env=NO_CHOICE | {"CPU": 1})
    tinyfeed(*arguments, "one")
    metric, scores = DRAWN[task][2], json.loads(tinyfeed("evaluate", "two", "set", "--json").stdout)
    assert result("two")["world_size"] == 2 and scores[metric] == pytest.approx(result("two")[metric], abs=1e-3)
    if mode != "scratch":  # whose BatchNorm sees only its own rank's images
        assert losses("two")[-1] == pytest.approx(losses("one")[-1], 1e-3)
        assert result("two")[metric] == pytest.approx(result("one")[metric], abs=0.01)


@pytest.mark.slow
@tasks
def test_tuning_resumes_exactly(task, models):
    options = {"mode": "full", "steps": 30, "checkpoint_every": 13, "task": task, "mixup": True, "balance": True}
    library.finetune(drawn(task), models["dinov2"], out="whole", **options)
    interrupted("set", models["dinov2"], out="broken", call=library.finetune, **options)
    assert library.finetune("set", models["dinov2"], out="broken", resume=True, **options).result["resumed_from_step"]
    assert_same_run("whole", "broken", DRAWN[task][2])


@pytest.mark.slow
@any_gpu
@tasks
def test_a_gpu_trains_as_the_cpu_does(task):
    arguments = "train", drawn(task), "--task", task, "--widths", 8, "--steps", 4, "--batch-size", 16
    arguments += "--set", "accumulate=2", "--set", "average=0.5", "--set", "clip_norm=1", "--precision", "float32"
    tinyfeed(*arguments, "--out", "gpu", env=NO_CHOICE | {"GPU": 1})
    tinyfeed(*arguments, "--out", "cpu")
    assert result("gpu")["backend"] != "CPU"
    np.testing.assert_allclose(losses("gpu"), losses("cpu"), 0.02)


@pytest.mark.parametrize("recipe", ["quick", FINETUNING["vit"]], ids=["quick", "full"])
def test_numbers_get_no_flips_shifts_or_crops_unless_they_are_asked_for(recipe):
    options = {"classes": ["left"], "task": "numbers", "recipe": recipe}
    plan = plan_of(bars(64), **options)
    assert (plan.recipe.flip, plan.recipe.shift, plan.recipe.crop_scale, views_of(plan)) == (False, 0, 1, PLAIN)
    assert plan.preparation.rule.keeps_all
    asked = plan_of(bars(64), flip=True, shift=1, tta=True, **options)
    assert (asked.recipe.flip, asked.recipe.shift, len(views_of(asked).each)) == (True, 1, 6)


def test_thresholds_come_from_held_out_images_and_never_from_test(models):
    data = load(drawn("tags"), task="tags", size=32)
    assert len(splits_of(data).val) == pytest.approx(20, abs=2)
    run, (x, y) = finetune(data, models["dinov2"], out="run"), data.test
    other = finetune(replace(data, test=type(data.test)(x, 1 - y)), models["dinov2"])
    chosen = [[own["threshold"] for own in each.result["per_tag"].values()] for each in (run, other)]
    about = onnxruntime.InferenceSession(load_run("run").export("a.onnx")).get_modelmeta().custom_metadata_map
    assert chosen[0] == chosen[1] == json.loads(about["thresholds"]) and len(set(chosen[0])) == 4
    assert (
        "cross_validated_f1" not in run.result
        and "cross_validated_f1" in finetune(replace(data, test=None), models["dinov2"]).result
    )
    features, head = run.features([Path("set", path) for path in data.paths["test"]]), weights("run")
    np.testing.assert_allclose(features @ head["head.weight"].T + head["head.bias"], run.logits(x), atol=1e-4)
    assert features.dtype == np.float32 and run.features([]).shape == (0, features.shape[1])
    with pytest.raises(UsageError, match="takes normalised floats"):
        run.model.features(Tensor(np.array(x)))


def test_a_set_is_matched_to_the_run_by_name_and_by_task(models, capsys):
    x, y = bars(60, 32)
    both = np.c_[y, 1e4 - 50 * y]
    run = finetune((x, both), models["dinov2"], task="numbers", classes=["left", "price"], out="run")
    as_folder("set", {"test": (x, np.c_[both[:, ::-1], y])}, "numbers", ["Price", "left", "other"])
    scores = json.loads(tinyfeed("evaluate", "run", "set", "--json").stdout)
    assert scores["mae"] == pytest.approx(run.evaluate((x, both))["mae"]) and scores["seen_in_training"] == 60
    assert "lacks the run's 'price'" in refusal("evaluate", "run", "set", "--label-column", "left")
    assert "has learnt numbers" in refusal("evaluate", "run", "set", "--task", "tags")
    for call in (run.evaluate, lambda data: fit(data, task="numbers")):
        with pytest.raises(UsageError, match="Load it with task='numbers'"):
            call(load("sample"))
    with pytest.raises(DatasetError, match="nothing to learn"):
        fit((x, y * 0), task="numbers")


def test_predict_keeps_every_digit_of_a_large_number(models):
    x, y = bars(40, 32)
    as_folder("set", {"train": (x, y)}, "numbers", ["price"])
    run = finetune((x, 1_234_000 + 50 * y), models["dinov2"], task="numbers", classes=["price"], out="run")
    [[(_, price)]] = run.predict("set/00001.png")
    said = json.loads(tinyfeed("predict", "run", "set/00001.png", "--json", "--csv", "prices.csv").stdout)
    [row] = csv.DictReader(Path("prices.csv").read_text().splitlines())
    assert np.float32(said["values"]["price"]) == np.float32(row["price"]) == price > 1e6


@tasks
def test_the_audit_finds_a_wrong_target_and_writes_it_into_the_manifest(task, models):
    """The channels' brightness is all that the targets depend on, so a model with random weights sees it."""
    rng, names = np.random.default_rng(0), ["red", "green", "blue"]
    y = rng.integers(0, 2, (300, 3)) if task == "tags" else rng.uniform(0, 1, (300, 1))
    x = (rng.integers(0, 20, (300, 3, 32, 32)) + 60 + 120 * y[:, :, None, None]).astype(np.uint8)
    right, y[7, 0] = y[7].copy(), 1 - y[7, 0] if task == "tags" else y[7, 0] * 1000
    as_folder("set", {"train": (x, y)}, task, names[: y.shape[1]])
    flags = "--task", task, "--model", models["dinov2"], "--json", "--out", "page.html", "--manifest", "plan.csv"
    findings = [
        f for f in map(json.loads, tinyfeed("audit", "set", *flags).stdout.splitlines()) if f["issue"] == "label"
    ]
    assert [f["path"] for f in findings if f["likely"]] == ["00008.png"] == [findings[0]["path"]]
    row = list(csv.DictReader(Path("plan.csv").read_text().splitlines()))[7]
    assert (row["suggested"], row["likely"]) == (findings[0]["suggested"], "yes")
    if task == "tags":
        assert set(filter(None, row["suggested"].split("; "))) == set(np.array(names)[right > 0])
    else:
        assert float(row["suggested"]) == pytest.approx(right[0], abs=0.05)
    assert load("set", task=task, labels="plan.csv").fingerprint == load("set", task=task).fingerprint
    assert Path("page.html").read_text().partition("<hr>")[0].count("<img") == 1


class Rebuild(Task):
    stored = ("unit",)

    def __init__(self, unit=255):
        self.unit = unit

    def targets(self, y, origin):
        return y.reshape(len(y), -1) / np.float32(self.unit)

    def loss(self, outputs, y, recipe):
        return (outputs - y).square().mean(1)

    def values(self, outputs):
        return outputs * self.unit


class Narrow:
    def __init__(self):
        self.down, self.up, rng = nn.Linear(192, 8), nn.Linear(8, 192), np.random.default_rng(0)
        set_values(self, {name: rng.normal(0, 0.05, array.shape) for name, array in values_of(self).items()})

    def __call__(self, x):
        return self.up(self.down(x.flatten(1))).reshape(x.shape)


@pytest.mark.slow
def test_a_users_own_task_trains_resumes_opens_and_exports():
    x, test = bars(96, 8)[0], bars(32, 8, 1)[0]
    options = {"val": (test, test), "steps": 60, "lr": 0.02, "checkpoint_every": 25, "patience": 99}
    run = fit((x, x), model=Narrow(), task=Rebuild(), out="whole", **options)
    [values] = onnxruntime.InferenceSession(run.export("a.onnx")).run(["values"], {"images": test})
    error = np.mean(np.square(values - test.reshape(32, -1))) / 255**2
    assert error < test.var() / 255**2 / 2 and run.result["loss"] == pytest.approx(error, 1e-3)
    assert run.result["val_loss"] == min(row.get("val_loss", 9) for row in run.history), "a lower loss is better"
    interrupted((x, x), model=Narrow(), task=Rebuild(), out="broken", **options)
    with pytest.raises(UsageError, match="differs in the"):
        fit((x, x), model=Narrow(), task=Rebuild(256), out="broken", resume=True, **options)
    fit((x, x), model=Narrow(), task=Rebuild, out="broken", resume=True, **options)
    assert_same_run("whole", "broken", "loss")
    np.testing.assert_allclose(load_run("whole", Narrow(), task=Rebuild(1)).predict(test), values, atol=1e-2)
    for task, message in (None, r"task=Rebuild\(\)"), ("tags", "not of 'tags'"), (Task, "has a `loss`"):
        with pytest.raises(UsageError, match=message):
            load_run("whole", Narrow(), task=task)
    with pytest.raises(UsageError, match="method features"):
        run.features(test)

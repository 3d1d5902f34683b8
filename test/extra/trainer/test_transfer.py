"""`finetune` and `audit`, on tiny models with random weights."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.special
import sklearn.linear_model
import sklearn.metrics
from PIL import Image

import tinyfeed as library
from datasets import load
from extra.trainer import finetune, load_run
from extra.trainer.images.forward import Forward
from extra.trainer.tasks.classes import Classes
from extra.trainer.transfer import duplicates, features, probe
from test.support.processes import CLI, MPIEXEC, NO_CHOICE, refusal, tinyfeed
from test.support.processes import run as command
from test.support.runs import assert_same_run, interrupted, losses, result, weights
from test.support.sources import snapshot

pytestmark = [pytest.mark.xdist_group("transfer"), pytest.mark.usefixtures("plain_kernels")]


@pytest.mark.parametrize("balance", [False, True])
def test_the_logistic_head_is_scikit_learns(balance):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 300, p=[0.5, 0.3, 0.1, 0.1])
    x = (rng.normal(5, [1, 3, 0.3, 1, 2, 1], (300, 6)) + np.eye(6)[labels]).astype(np.float32)
    scaled = (x - x.mean(0)) * np.sqrt(10 / x.var(0).sum())
    theirs = sklearn.linear_model.LogisticRegression(C=1 / 3, class_weight="balanced" if balance else None, tol=1e-8)
    ours = probe.Probe(Classes("abcd"), x, labels, balance).solve(3).outputs(x)
    expected = theirs.fit(scaled, labels).decision_function(scaled)
    np.testing.assert_allclose(ours - ours.mean(1, keepdims=True), expected, atol=0.05)


def test_a_head_leaves_a_whole_run_and_its_features_serve_corrected_labels(models, photos, monkeypatch):
    run = library.finetune(photos, shutil.copytree(models["dinov2"], "model"), out="run")
    assert run.result["accuracy"] == 1 and run.result["model"]["revision"].startswith("sha256:")
    with monkeypatch.context() as patch:
        patch.setattr(Forward, "_batch", None)
        shutil.rmtree("photos/test")
        Path("photos/train/red/0.png").rename("photos/train/green/moved.png")
        again = library.finetune(photos, "model").result
    assert (again["scored_on"], again["test_images"], again["accuracy"]) == ("cross-validation", 36, 35 / 36)
    shutil.rmtree("model")
    opened = load_run("run")
    assert opened.predict("photos/train/green/moved.png")[0][0].name == "red" and opened.temperature != 1


def test_a_killed_pass_goes_on_where_it_stopped(models, photos, monkeypatch):
    data, seen, usual = load(photos, size=32), [], Forward._batch

    def counted(self, images):
        seen.append(len(images))
        if len(seen) == 3:
            raise KeyboardInterrupt
        return usual(self, images)

    monkeypatch.setattr(features, "SAVE_SECONDS", 0)
    monkeypatch.setattr("extra.trainer.images.forward.BATCH_PIXELS", 16 * 32 * 32)
    monkeypatch.setattr(Forward, "_batch", counted)
    with pytest.raises(KeyboardInterrupt):
        finetune(data, models["resnet"], out="run", precision="float32")
    run = finetune(data, models["resnet"], out="run", resume=True, precision="float32")
    assert run.result["accuracy"] == 1 and seen == [16] * 4


def test_a_head_in_bfloat16_is_scored_in_float32_and_has_features_of_its_own(models, photos, capsys):
    data = load(photos, size=32)
    runs = [finetune(data, models["dinov2"], out=kind, precision=kind) for kind in ("float32", "bfloat16")]
    assert capsys.readouterr().err.count("in the cache") == 1  # the test split's
    assert runs[1].result["precision"] == "bfloat16"
    assert 0 < np.abs(runs[0].logits(data.test.x) - runs[1].logits(data.test.x)).max() < 0.3


def test_auto_rounds_a_wide_models_features_to_integers_unless_float32_ones_are_kept(
    models, photos, monkeypatch, capsys
):
    monkeypatch.setattr("extra.kernels.cpu.precision.gain", {"bfloat16": 1, "int16": 2}.get)
    data = load(photos, size=32)
    exact = finetune(data, models["dinov2"])
    monkeypatch.setattr("extra.nets.vit.ViT.has_wide_layers", True)
    kept = finetune(data, models["dinov2"])
    assert "36 of 36 images are in the cache" in capsys.readouterr().err
    monkeypatch.setenv("TINYFEED_CACHE", "other")
    rounded = finetune(data, models["dinov2"])
    assert [run.result["precision"] for run in (exact, kept, rounded)] == ["float32", "int16", "int16"]
    errors = [np.abs(run.logits(data.test.x) - exact.logits(data.test.x)).max() for run in (kept, rounded)]
    assert errors[0] == 0 < errors[1] < 0.05


@pytest.mark.slow
def test_the_commands_with_two_ranks(models, photos):
    arguments = "finetune", photos, "--model", models["dinov2"], "--epochs", 2, "--precision", "float32", "--out"
    said = command(MPIEXEC, "-n", 2, sys.executable, CLI, *arguments, "two", env=NO_CHOICE | {"CPU": 1}).stderr
    assert "features: 24/24" in said and "--epochs: no effect on a head" in said and result("two")["accuracy"] == 1
    assert "48 of 48 images are in the cache" in tinyfeed(*arguments, "one").stderr
    np.testing.assert_allclose(weights("one")["head.weight"], weights("two")["head.weight"], atol=1e-4)
    assert "whole" in tinyfeed("verify").stdout
    named = tinyfeed("predict", models["resnet"], "photos/test/red/0.png").stdout.split("\t")[1]
    assert named in ("ant", "bee", "<cat>") and "has no head" in refusal("predict", models["dinov2"], "a.png")


@pytest.mark.slow
def test_full_trains_every_weight_and_resumes_exactly(models, photos):
    data, options = load(photos, size=32), {"mode": "full", "epochs": 10, "checkpoint_every": 7, "lr": 0.01}
    run, before = finetune(data, models["resnet"], out="whole", **options), library.pretrained(models["resnet"])
    assert run.result["accuracy"] > 0.9
    assert all((weights("whole")[name] != tensor.numpy()).any() for name, tensor in before.body_weights().items())
    interrupted(data, models["resnet"], out="broken", call=finetune, **options)
    assert finetune(data, models["resnet"], out="broken", resume=True, **options).result["resumed_from_step"] == 7
    assert_same_run("whole", "broken")


def test_the_audit_finds_a_wrong_label_a_copy_and_a_leak(models, photos):
    Path("photos/train/red/3.png").rename("photos/train/<blue>/wrong.png")
    for original, copy in (("train/green/1.png", "train/green/z.jpg"), ("train/red/2.png", "test/red/z.jpg")):
        Image.open(photos / original).resize((60, 50)).save(photos / copy, quality=60)
    before = snapshot(photos)
    said = tinyfeed("audit", photos, "--model", models["dinov2"], "--json", "--out", "page.html").stdout
    found = {(f["issue"], f["path"], f.get("suggested") or f["other"]) for f in map(json.loads, said.splitlines())}
    assert found == {
        ("label", "train/<blue>/wrong.png", "red"),
        ("duplicate", "train/green/z.jpg", "train/green/1.png"),
        ("leak", "test/red/z.jpg", "train/red/2.png"),
    }
    page = Path("page.html").read_text()
    assert page.count("<img") == 5 and "&lt;blue&gt;/wrong.png" in page and "<blue>" not in page
    assert snapshot(photos) == before


def test_copies_are_found_across_blocks(monkeypatch):
    monkeypatch.setattr(duplicates, "BLOCK", 7)
    thumbs = np.random.default_rng(0).random((40, 32, 32), np.float32)
    thumbs[[9, 30, 39]] = thumbs[[2, 2, 38]]
    found = duplicates.pairs(thumbs, np.ones((40, 3)), np.arange(40) // 25)
    assert sorted(pair[:2] for pair in found) == [(9, 2), (30, 2), (39, 38)]


def test_damaged_features_are_computed_again_and_whole_ones_need_no_bar(models, photos, cache, capsys):
    data, rng = load(photos, size=32), np.random.default_rng(0)
    expected = weights(finetune(data, models["resnet"], precision="float32").path)
    assert "features: 48/48" in capsys.readouterr().err
    for damage in (
        lambda b: b[:99],
        lambda b: b"",
        lambda b: b[:70] + bytes([b[70] ^ 1]) + b[71:],
        lambda b: rng.bytes(len(b)),
    ):
        [block] = cache.rglob("*.npz")
        block.write_bytes(damage(block.read_bytes()))
        np.testing.assert_equal(weights(finetune(data, models["resnet"], precision="float32").path), expected)
        assert "computed again" in capsys.readouterr().err
    run = finetune(data, models["resnet"], precision="float32", seed=np.int64(1))
    assert "features:" not in capsys.readouterr().err and result(run.path)["seed"] == 1
    assert (np.diff(losses(run.path)) <= 0).all() and len(losses(run.path)) > 3, "the report's curve only falls"


def test_training_on_keeps_the_head_for_the_classes_that_it_knows(models, photos):
    first = finetune(data := load(photos, size=32), models["resnet"], out="first")
    options, before = {"mode": "full", "steps": 1, "lr": 1e-9}, snapshot("first")
    second = finetune(data, load_run("first").model, **options)
    np.testing.assert_allclose(weights(second.path)["head.weight"], weights("first")["head.weight"], atol=1e-6)
    shutil.copytree("photos/train/red", "photos/train/crimson")
    third = finetune(load(photos, size=32), first.model, **options)
    assert third.classes == ("<blue>", "crimson", "green", "red") and snapshot("first") == before
    np.testing.assert_allclose(
        weights(third.path)["head.weight"][[0, 2, 3]], weights("first")["head.weight"], atol=1e-6
    )


def test_a_set_that_was_loaded_as_thumbnails_trains_as_its_files_do(models, photos):
    direct, again = (library.finetune(data, models["dinov2"]) for data in (photos, load(photos, size=8)))
    np.testing.assert_equal(weights(direct.path), weights(again.path))
    assert library.audit(photos, models["dinov2"]) == library.audit(load(photos, size=8), models["dinov2"])


def test_a_heads_validation_is_a_curve_that_ends_at_its_score(models, photos):
    Path("photos/test").rename("photos/val")
    run = finetune(data := load(photos, size=32), models["resnet"])
    loss = sklearn.metrics.log_loss(data.val.y, scipy.special.softmax(run.logits(data.val.x).astype(float), 1))
    assert all("val_loss" in row for row in run.history) and run.history[-1]["val_loss"] == pytest.approx(loss, 1e-3)
    assert run.history[-1]["val_accuracy"] == pytest.approx(run.result["accuracy"]) == run.result["val_accuracy"]

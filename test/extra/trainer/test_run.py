"""What a finished run can do, and what becomes of its files when they are damaged or cannot be read."""

import errno
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import scipy.optimize
import scipy.stats
import sklearn.metrics
from tinygrad import Tensor

from datasets import load
from extra.errors import DatasetError, TrainingError
from extra.trainer import calibration, finishing, fit, load_run, scoring
from test.processes import ROOT, refusal
from test.runs import RECIPE, checkpoints, interrupted, weights
from test.sources import arrays, image_folder, snapshot

pytestmark = pytest.mark.xdist_group("run")
SPLITS = arrays((3, 8, 8), (96, 50))
OPTIONS = {"val": SPLITS["test"], "recipe": replace(RECIPE, steps=6), "classes": list("abcdefghiJ")}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return fit(SPLITS["train"], out=tmp_path_factory.mktemp("run"), **OPTIONS).path


@pytest.fixture
def run(trained):
    return load_run(shutil.copytree(trained, "run"))


def test_evaluate_matches_classes_by_name(run):
    x, y = (column[SPLITS["test"][1] >= 6][:-3] for column in SPLITS["test"])
    said = run.logits(x, tta=True).argmax(1)
    for name, classes in (("some", "ghij"), ("other", "ghik")):
        image_folder(name, {"test": (x, y - 6)}, list(classes))
    found = run.evaluate(load("some"))
    assert found == run.evaluate((x, y)) | {"split": "test"} and found["images"] == len(y)
    assert found["accuracy"] == (said == y).mean() and found["per_class"]["J"] == (said[y == 9] == 9).mean()
    with pytest.raises(DatasetError, match="1 classes that the run does not know, such as 'k'"):
        run.evaluate(load("other"))


@pytest.mark.parametrize("seed", range(8))
def test_scores_agree_with_scipy_and_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(4), rng.choice(4, rng.integers(1, 300), p=[0.7, 0.1, 0.1, 0.1])]
    said = np.where(rng.random(len(labels)) < seed / 7, labels, (labels + 1) % 4)
    found = scoring.score(said, labels, "abcde")
    expected = scipy.stats.binomtest(int((said == labels).sum()), len(labels)).proportion_ci(method="wilson")
    assert found["interval"] == pytest.approx(list(expected))
    assert found["balanced_accuracy"] == pytest.approx(sklearn.metrics.balanced_accuracy_score(labels, said))
    assert "balanced accuracy" in scoring.in_words(found, len(labels), "test")


def test_the_temperature_is_the_likeliest_one_and_predict_uses_it(run):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (4000, 5)).astype(np.float32)
    labels = (3 * logits + rng.gumbel(size=logits.shape)).argmax(1)

    def loss(temperature):
        return sklearn.metrics.log_loss(labels, scipy.special.softmax(logits.astype(float) / temperature, 1))

    best = scipy.optimize.minimize_scalar(loss, bounds=(0.05, 5), method="bounded").x
    assert calibration.fit_temperature(logits, labels) == pytest.approx(best, 0.01)
    assert 0.1 < calibration.fit_temperature(np.eye(3)[[0, 1, 2] * 5], np.array([0, 1, 2] * 5)) < 0.5
    x = SPLITS["test"][0][:1]
    expected = scipy.special.softmax(run.logits(x, tta=True) / run.result["temperature"]).max()
    assert run.temperature != 1 and run.predict(x)[0][0].probability == pytest.approx(expected)


def test_one_image_gives_one_prediction(run):
    image = SPLITS["test"][0][0]
    assert run.predict(image) == run.predict([image]) == run.predict(image.transpose(1, 2, 0))
    assert len(run.predict(image)) == len(run.predict(Tensor(image))) == 1 and len(run.predict(image[:2])) == 2


@pytest.mark.parametrize("place", [0, 30, 300, 900, -5])
def test_any_damaged_byte_of_a_model_is_found(run, place):
    content = bytearray((path := Path("run/model.safetensors")).read_bytes())
    content[place] ^= 4
    path.write_bytes(content)
    with pytest.raises(TrainingError, match=r"model\.safetensors is damaged"):
        load_run("run")


@pytest.mark.parametrize("damage", ["weights", "metadata"])
def test_a_damaged_model_of_format_1_is_refused(damage):
    path = Path(shutil.copytree(ROOT / "test/project/stored/v1/finished", "run"), "model.safetensors")
    content = path.read_bytes()
    path.write_bytes(content[:-400] + b"\xff" * 400 if damage == "weights" else content.replace(b"views", b"viewz"))
    assert "model.safetensors is damaged" in refusal("predict", "run", "any.png")


def test_a_read_error_leaves_the_checkpoints_alone(monkeypatch):
    interrupted(SPLITS["train"], out="run", checkpoint_every=2, **OPTIONS)
    before = snapshot("run")
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match=r"Could not read .*Input/output error"):
        patch.setattr(Path, "read_bytes", lambda _: (_ for _ in ()).throw(OSError(errno.EIO, os.strerror(errno.EIO))))
        fit(SPLITS["train"], out="run", resume=True, **OPTIONS)
    assert snapshot("run") == before
    checkpoints("run")[0].write_bytes(b"damaged")
    assert fit(SPLITS["train"], out="run", resume=True, **OPTIONS).result["resumed_from_step"] == 0
    assert sorted(os.listdir("run")) == ["metrics.jsonl", "model.safetensors", "report.html", "result.json"]


def test_the_model_is_saved_before_it_is_scored(trained, monkeypatch, capsys):
    with monkeypatch.context() as patch, pytest.raises(KeyError):
        patch.setattr(finishing, "calibrate_and_answer", lambda *_: {}[0])
        fit(SPLITS["train"], out="run", **OPTIONS)
    assert load_run("run").result == {} and "not yet scored" in capsys.readouterr().err
    np.testing.assert_equal(safetensors.numpy.load_file("run/model.safetensors"), weights(trained))
    assert (
        fit(SPLITS["train"], out="run", resume=True, **OPTIONS).result["accuracy"]
        == load_run(trained).result["accuracy"]
    )


def test_overwrite_replaces_a_run_only_once_the_new_one_trains(run):
    Path("run/notes.txt").write_text("mine")
    before = snapshot("run")
    with pytest.raises(ValueError, match="overwrite=True"):
        fit(SPLITS["train"], out="run", **OPTIONS)
    with pytest.raises(ValueError, match="`loss` gives"):
        fit(SPLITS["train"], out="run", overwrite=True, loss=lambda logits, y: logits, **OPTIONS)
    assert snapshot("run") == before
    fit(SPLITS["train"], out="run", overwrite=True, **OPTIONS | {"steps": 4})
    assert json.loads(Path("run/result.json").read_text())["steps"] == len(load_run("run").history) == 4
    assert Path("run/notes.txt").read_text() == "mine"

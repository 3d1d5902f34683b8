"""What a finished run can do, and what becomes of its files when they are damaged or cannot be read."""

import errno
import itertools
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
from extra.trainer import fit, load_run
from extra.trainer.images.run import ImageRun
from extra.trainer.report.reporters import reporter_for
from extra.trainer.tasks.classes import Classes, fit_temperature
from test.support.processes import ROOT, refusal, tinyfeed
from test.support.runs import RECIPE, assert_same_run, checkpoints, interrupted, weights
from test.support.sources import arrays, image_folder, png, snapshot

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
    task, logits = Classes("abcde"), np.eye(5)[said]
    found = task.score(task.answers(logits, logits), labels)
    expected = scipy.stats.binomtest(int((said == labels).sum()), len(labels)).proportion_ci(method="wilson")
    assert found["interval"] == pytest.approx(list(expected))
    assert found["balanced_accuracy"] == pytest.approx(sklearn.metrics.balanced_accuracy_score(labels, said))
    assert "balanced accuracy" in reporter_for(task).in_words(found | {"images": len(labels), "split": "test"})


def test_the_temperature_is_the_likeliest_one_and_predict_uses_it(run):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 1, (4000, 5)).astype(np.float32)
    labels = (3 * logits + rng.gumbel(size=logits.shape)).argmax(1)

    def loss(temperature):
        return sklearn.metrics.log_loss(labels, scipy.special.softmax(logits.astype(float) / temperature, 1))

    best = scipy.optimize.minimize_scalar(loss, bounds=(0.05, 5), method="bounded").x
    assert fit_temperature(logits, labels) == pytest.approx(best, 0.01)
    assert 0.1 < fit_temperature(np.eye(3)[[0, 1, 2] * 5], np.array([0, 1, 2] * 5)) < 0.5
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
        patch.setattr(ImageRun, "outputs_of_split", lambda *_: {}[0])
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


def opened_whole(folder):
    """The count of steps, on which the model, the result and the metrics must agree."""
    run = load_run(folder)
    assert run.result["steps"] == len(run.history)
    assert run.evaluate(SPLITS["test"])["accuracy"] == run.result["accuracy"]
    assert run.temperature == run.result["temperature"]
    return run.result["steps"]


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["a kill", "a full disk"])
def test_a_failure_at_any_write_of_an_overwrite_leaves_one_whole_run(failure, run, monkeypatch):
    """Each moment before a file is moved or deleted is copied, which is what a kill then would leave."""
    options, moments = OPTIONS | {"steps": 4, "checkpoint_every": 3}, []

    def watched(usual, fails_at):
        def call(*arguments, **keywords):
            moments.append(fails_at is None and shutil.copytree("run", f"moment-{len(moments)}"))
            if len(moments) == fails_at:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return usual(*arguments, **keywords)

        return call

    if failure == "a kill":
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "rmdir"):
                patch.setattr(os, name, watched(getattr(os, name), None))
            fit(SPLITS["train"], out="run", overwrite=True, **options)
        steps = [opened_whole(folder) for folder in moments]
        assert steps == sorted(steps, reverse=True) and steps.count(6) > 4 < steps.count(4)
        for folder in moments[3::3]:
            fit(SPLITS["train"], out=folder, resume=True, **options)
            assert_same_run(folder, "run")
            assert sorted(os.listdir(folder)) == sorted(os.listdir("run"))
        return
    before = snapshot("run")
    for write in (1, 2, 4, 7):
        moments.clear()
        with monkeypatch.context() as patch, pytest.raises(TrainingError, match="that it is to replace is whole"):
            patch.setattr(os, "replace", watched(os.replace, write))
            fit(SPLITS["train"], out="run", overwrite=True, **options)
        assert snapshot("run").items() >= before.items() and opened_whole("run") == 6


@pytest.mark.parametrize(
    "text",
    [b"", b"null", b"[]", b"{}", b"\xff\xfe{", b"[" * 100_000, b'{"format": "2"}', b'{"format": NaN}'],
    ids=lambda text: ascii(text[:15]),
)
def test_a_result_that_is_no_result_is_named(run, text):
    Path("run/result.json").write_bytes(text)
    for call in (lambda: load_run("run"), lambda: fit(SPLITS["train"], out="run", resume=True, **OPTIONS)):
        with pytest.raises(TrainingError, match=r"result\.json is damaged"):
            call()


@pytest.mark.slow
def test_any_field_of_a_result_may_be_damaged_without_a_traceback(run):
    refused = set()
    for key, value in itertools.product(run.result, (None, "x", [[]])):
        Path("run/result.json").write_text(json.dumps(run.result | {key: value}))
        try:
            assert repr(opened := load_run("run")) and opened._repr_html_()
        except TrainingError as error:
            assert "result.json is damaged" in str(error)
            refused.add(key)
    assert refused >= {"accuracy", "identity", "format", "test_images"}


def test_evaluate_counts_the_images_that_were_trained_on(run, capsys):
    x, y = (np.concatenate([train[:7], test]) for train, test in zip(*SPLITS.values(), strict=True))
    assert run.evaluate(SPLITS["test"])["seen_in_training"] == 0 and "trained on" not in capsys.readouterr().err
    assert run.evaluate((x.astype(int), y))["seen_in_training"] == 7
    assert "trained on 7 of these 57 images" in capsys.readouterr().err
    image_folder("set", {"train": (x, y)}, OPTIONS["classes"])
    assert "of which the run was trained on 7" in tinyfeed("evaluate", "run", "set").stdout
    held_out = fit(SPLITS["train"], recipe=OPTIONS["recipe"])
    assert held_out.evaluate(SPLITS["train"])["seen_in_training"] == 96 - held_out.result["test_images"]


@pytest.mark.parametrize("change", ["deleted", "replaced", "one added"])
def test_a_set_whose_files_have_changed_is_scored_by_its_pixels_with_a_note(run, change, capsys):
    image_folder("set", {"test": arrays((3, 30, 20), (20,))["train"]}, OPTIONS["classes"])
    data, first = load("set", size=12), min(Path("set/test/a").iterdir())
    run.evaluate(data)
    assert "its files are read again" in capsys.readouterr().err
    if change == "deleted":
        shutil.rmtree("set")
    else:
        (first if change == "replaced" else first.with_name("new.png")).write_bytes(png(SPLITS["test"][0][0]))
    found = run.evaluate(data)
    assert "its pixels are used" in capsys.readouterr().err and found["images"] == 20
    said = run.logits(data.test.x, tta=True).argmax(1)
    assert found["accuracy"] == np.mean(np.array(run.classes)[said] == np.array(data.classes)[data.test.y])

"""What users stored with an earlier version must open in every later one. Never change or remake what is in stored/.

A new version of a format gets a new folder there, and a new test.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from datasets import batches, load
from extra.trainer import Recipe, fit, load_run
from test.runs import interrupted, losses, weights
from test.sources import publish, snapshot

STORED = Path(__file__).with_name("stored")
RECIPE = Recipe(widths=(16,), steps=6, batch_size=8, muon_lr=0.03, shift=1)
X = (np.arange(40 * 36, dtype=np.int64) ** 2 * 2654435761 % 1000003 % 256).astype(np.uint8).reshape(40, 1, 6, 6)
Y = np.arange(40) % 3


@pytest.fixture
def data(monkeypatch):
    shutil.copytree(STORED / "v1", ".", dirs_exist_ok=True)
    publish(monkeypatch, "toy", {"absent.npz": b""})
    return load("toy", cache_dir="cache", download=False)


def test_cache_1(data):
    before = snapshot("cache")
    np.testing.assert_equal([*data.train, *data.test], [X[:32], Y[:32], X[32:], Y[32:]])
    assert load("toy", cache_dir="cache").classes == ("a", "b", "ç") and snapshot("cache") == before
    np.testing.assert_allclose(data.mean, X[:32].mean() / 255)


def test_loader_state_1(data):
    stored = json.loads(Path("loader.json").read_text())
    (loader := batches(data.train, 5, shuffle=True, indices=True)).load_state_dict(stored["state"])
    assert [rows.tolist() for *_, rows in loader] == stored["rows to come"]


def test_model_1(data):
    run = load_run("finished")
    assert run.classes == data.classes and run.result["steps"] == 6
    np.testing.assert_allclose(run.logits(X, tta=True), np.load("logits.npy"), atol=1e-5)


def test_checkpoint_1_with_a_hold_out_finishes_under_its_own_rule():
    """In format 1 the held-out images counted in the mean and the deviation."""
    shutil.copytree(STORED / "v1-hold-out", ".", dirs_exist_ok=True)
    interrupted((X, Y), recipe=RECIPE, out="unfinished", resume=True, checkpoint_every=1)  # now it is in format 2
    run = fit((X, Y), recipe=RECIPE, out="unfinished", resume=True)
    assert run.result["resumed_from_step"] == 4 and load_run("finished").temperature == 1
    np.testing.assert_allclose(losses("unfinished"), losses("finished"), 1e-5)
    np.testing.assert_allclose(run.logits(X), load_run("finished").logits(X), atol=1e-4)


def test_model_and_checkpoint_2():
    shutil.copytree(STORED / "v2", ".", dirs_exist_ok=True)
    expected = np.load("probabilities.npy")
    resumed = fit((X, Y), recipe=RECIPE, patience=5, out="unfinished", resume=True)
    assert resumed.result["resumed_from_step"] == 5 and resumed.history[3] == load_run("finished").history[3]
    for run in (load_run("finished"), resumed):
        np.testing.assert_allclose([found[0].probability for found in run.predict(X)], expected, atol=1e-3)


def test_checkpoint_1(data):
    assert fit(data, recipe=RECIPE, out="unfinished", resume=True).result["resumed_from_step"] == 3
    np.testing.assert_allclose(losses("unfinished"), losses("finished"), 1e-5)
    for name, values in weights("finished").items():
        np.testing.assert_allclose(weights("unfinished")[name], values, atol=1e-4, err_msg=name)

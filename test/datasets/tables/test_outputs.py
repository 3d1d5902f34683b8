"""What our own commands write is never taken as data, though it lies in the source."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, fetch_tokens, load
from extra.trainer import fit
from test.support.processes import tinyfeed
from test.support.sources import by_path, pictures_at, snapshot, write
from test.support.texts import TINY, prose, whole, written

pytestmark = pytest.mark.usefixtures("plain_kernels")
CELLS = {"classes": ["cat", "dog"], "tags": ["red;round", "red"], "numbers": ["1.5", "7"]}


@pytest.mark.parametrize("task", CELLS)
def test_predictions_in_every_form_and_a_run(task):
    pictures_at("set", " ".join(f"p{n}.png" for n in range(20)))
    Path("set/sheet.csv").write_text("path,target\n" + "".join(f"p{n}.png,{CELLS[task][n % 2]}\n" for n in range(16)))
    data = load("set", task=task)
    fit(data, test=data.train, steps=2, widths=(8,), precision="float32", tta=False, out="set/run")
    new = [f"set/p{n}.png" for n in range(16, 20)]
    tinyfeed("predict", "set/run", *new, "--csv", "set/a.csv")
    Path("set/b.jsonl").write_text(tinyfeed("predict", "set/run", *new, "--json").stdout)
    Path("set/c.txt").write_text(tinyfeed("predict", "set/run", *new).stdout)
    again = load("set", task=task)
    assert again.fingerprint == data.fingerprint and str(again.notes).count("a table of predictions") == 3
    Path("set/sheet.csv").unlink()
    with pytest.raises(DatasetError, match=r"is a table of predictions, and nothing else has labels|No table in"):
        load("set", task=task)
    assert len(load("set", task="numbers", labels="set/a.csv").train.y) == 4


def test_predictions_of_an_earlier_release_are_in_doubt_beside_a_table_of_the_same_numbers():
    files = {"sheet.csv": b"path,weight\np.png,1.5\nq.png,7", "answers.csv": b"path,weight\nset/r.png,3.4372814"}
    with pytest.raises(DatasetError, match=r"answers\.csv may hold predictions.*labels='sheet\.csv'"):
        load(write(pictures_at("set", "p.png q.png r.png"), files), task="numbers")
    assert load("set", task="numbers", labels="sheet.csv").train.y.tolist() == [[1.5], [7]]


def test_a_manifest_counts_only_if_it_is_given():
    tinyfeed("info", pictures_at("set", "a/ b/"), "--manifest", "set/plan.csv")
    Path("set/a/0.png").rename("set/b/2.png")
    Path("set/plan.csv").write_text(Path("set/plan.csv").read_text().replace("a/1.png,train,a", "a/1.png,test,b"))
    data = load("set")
    assert by_path(data)["a/1.png"] == ("train", "a") and "labels='plan.csv'" in str(data.notes)
    assert by_path(load("set", labels="plan.csv"))["a/1.png"] == ("test", "b")


def test_runs_inside_a_folder_of_text_change_neither_it_nor_its_cache(cache):
    written("set/a.txt", prose(200))
    tokens = fetch_tokens("set")
    before = snapshot(cache)
    fit(tokens, **TINY | {"steps": 2}, out="set/runs/one")
    assert fetch_tokens("set").fingerprint == tokens.fingerprint and snapshot(cache) == before
    for page in ("set/first.html", "set/second.html"):
        tinyfeed("compare", "set/runs/one", "set/runs/one", "--out", page, "--csv", "set/runs.csv")
    for source in ("set", shutil.make_archive("set", "zip", "set")):
        np.testing.assert_equal(whole(fetch_tokens(source)), whole(tokens))

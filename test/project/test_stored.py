"""What users stored with an earlier version must open in every later one. Never change or remake what is in stored/.

A new version of a format gets a new folder there, and a new test.
"""

import contextlib
import hashlib
import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Tensor

from datasets import DatasetError, batches, fetch_tokens, load, random_split, store, windows
from extra.errors import UsageError
from extra.nets import Net, pretrained
from extra.trainer import PRESETS, Recipe, finetune, fit, load_run
from test.support.processes import called
from test.support.runs import interrupted, losses, predicted, weights
from test.support.sources import publish, snapshot

pytestmark = pytest.mark.usefixtures("plain_kernels")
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


def cached_by_0_2(name, **options):
    """A source and its cache. That is tied to the source's path and times, so it is filed anew as 0.2 would file it."""
    source, [stored] = (
        shutil.copytree(STORED / "sets" / name, Path(name).resolve()),
        (STORED / "sets/cache/sets").glob(f"{name}-*"),
    )
    files = sorted((path.relative_to(source).parts, path.stat()) for path in source.rglob("*") if path.is_file())
    stamps = "".join(f"{parts!a}{(about.st_size, about.st_mtime_ns, about.st_ctime_ns)}" for parts, about in files)

    def checksum(value):
        return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()

    key = checksum([str(source), 3, {"size": None, "skip_unreadable": False, "coarse": False} | options])
    folder = shutil.copytree(stored, Path(os.environ["TINYFEED_CACHE"], "sets", f"{name}-{key[:16]}"))
    manifest = json.loads((folder / "manifest.json").read_text()) | {
        "signature": hashlib.sha256(stamps.encode()).hexdigest()
    }
    del manifest["checksum"]
    (folder / "manifest.json").write_text(json.dumps(manifest | {"checksum": checksum(manifest)}))
    return source, manifest


@pytest.mark.parametrize(("name", "options"), [("right", {"skip_unreadable": True}), ("shards", {}), ("arrays", {})])
def test_a_set_that_0_2_read_rightly_is_planned_again_once_and_kept(name, options, monkeypatch, cache):
    source, manifest = cached_by_0_2(name, **options)
    monkeypatch.delattr("datasets.store.Writer.commit")
    data = load(source, **options)
    assert (data.fingerprint, list(data.classes)) == (manifest["fingerprint"], manifest["classes"])
    assert set(data.notes) == set(manifest["notes"]) if name != "right" else "skipped 1 unreadable" in str(data.notes)
    before = snapshot(cache)
    monkeypatch.delattr("datasets.formats.readers.decode")
    assert load(source, **options).notes == data.notes and snapshot(cache) == before


def test_a_set_that_0_2_misread_is_decoded_anew_or_refused(capsys):
    source, manifest = cached_by_0_2("masks")
    assert manifest["splits"]["train"]["y"]["shape"] == [4] and load(source).paths["train"] == ("a/0.png", "b/0.png")
    assert "is now read in another way" in capsys.readouterr().err
    source, manifest = cached_by_0_2("boxes")
    assert manifest["classes"] == ["images"]
    with pytest.raises(DatasetError, match="detection"):
        load(source)


def test_cache_1_with_groups():
    [folder] = (STORED / "sets/0.3/sets").iterdir()
    assert store.open_set(folder, store.read_manifest(folder)).groups["train"].tolist() == [0, 1, 0, 2]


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


def test_model_and_checkpoint_3():
    """Some of these images are sure, and get no views. The model in v3 has one threshold, and that in v3-shifts two."""
    shutil.copytree(STORED / "v3", ".", dirs_exist_ok=True)
    resumed = fit((X, Y), recipe=RECIPE, steps=100, precision="float32", out="unfinished", resume=True)
    assert resumed.result["resumed_from_step"] == 97
    one, two = load_run("finished"), load_run(shutil.copytree(STORED / "v3-shifts", "shifts"))
    np.testing.assert_allclose(resumed.logits(X), one.logits(X), atol=1e-3)
    for run, folder in ((one, "."), (two, "shifts"), (resumed, "shifts")):
        np.testing.assert_allclose(predicted(run, X), np.load(f"{folder}/probabilities.npy"), atol=1e-3)
        assert 0 < np.isclose(run.logits(X, tta=True), run.logits(X), atol=1e-5).all(1).sum() < len(X)


COLUMNS = {
    "tags": np.stack([Y == 0, X[:, 0, 0, 0] > 128], 1),
    "numbers": np.stack([Y * 1000.0, X[:, 0, 0, 0] / 7], 1),
}


def with_columns(task, **more):
    fields = {"batch_size": 4, "accumulate": 2, "average": 0.5, "clip_norm": 1, "precision": "float32"}
    return fit((X, COLUMNS[task]), task=task, recipe=RECIPE, **fields, **more)


@pytest.mark.parametrize("task", COLUMNS)
def test_tags_and_numbers_in_format_3(task):
    """The checkpoint has a moving average. The cache is of version 1, with a task and the pictures' aspects."""
    shutil.copytree(STORED / "v3-tasks" / task, ".", dirs_exist_ok=True)
    resumed, expected = with_columns(task, out="unfinished", resume=True), json.loads(Path("answers.json").read_text())
    assert resumed.result["resumed_from_step"] == 3
    for run in (load_run("finished"), resumed):
        assert [dict(row) for row in run.predict(X)] == [pytest.approx(row, 1e-3, 1e-3) for row in expected]
    data = store.open_set(Path("set"), store.read_manifest(Path("set")))
    assert (data.task, data.aspects["train"].tolist()) == (task, [1] * 4)
    np.testing.assert_allclose(data.train.y, COLUMNS[task][:4], 1e-6)


TEXT = "the cat sat on a mat, and a naïve dog ran off\n" * 9


def with_text(monkeypatch, **options):
    publish(monkeypatch, "verse", {"absent.txt": b""}, is_text=True)
    tokens = fetch_tokens("verse", cache_dir="cache", download=False)
    return tokens, fit(tokens, widths=(32,), context=16, batch_size=8, steps=6, precision="float32", **options)


def test_a_texts_cache_run_and_checkpoint(monkeypatch):
    shutil.copytree(STORED / "v3-text", ".", dirs_exist_ok=True)
    tokens, resumed = with_text(monkeypatch, out="unfinished", resume=True)
    assert tokens.decode(tokens.train) + tokens.decode(tokens.val) == TEXT and resumed.result["resumed_from_step"] == 3
    np.testing.assert_allclose(losses("unfinished"), losses("finished"), 1e-4)
    for run in (load_run("finished"), resumed):
        np.testing.assert_allclose(run.logits(tokens.val[None, :16]), np.load("logits.npy"), atol=1e-3)
    assert load_run("finished").generate("the", 20, top_k=3) == Path("sample.txt").read_text(encoding="utf-8")


def test_checkpoint_1(data):
    assert fit(data, recipe=RECIPE, out="unfinished", resume=True).result["resumed_from_step"] == 3
    np.testing.assert_allclose(losses("unfinished"), losses("finished"), 1e-5)
    for name, values in weights("finished").items():
        np.testing.assert_allclose(weights("unfinished")[name], values, atol=1e-4, err_msg=name)


class Own:
    def __init__(self):
        self.weight = Tensor(np.linspace(-0.1, 0.1, 108, dtype=np.float32).reshape(36, 3))

    def __call__(self, x):
        return x.flatten(1) @ self.weight


def squared(logits, y):
    return (logits - y.one_hot(3)).square().mean()


def resnet():
    """Named as the hub's models are, since a folder's name would be its whole path."""
    net = pretrained(STORED / "resnet")
    net.origin["name"] = "tiny/resnet"
    return net


PHOTOS = np.concatenate([X, X[::-1], X // 2], 1).repeat(2, 2).repeat(2, 3)
SHORT = {"steps": 6, "batch_size": 8, "precision": "float32"}
# Each folder has a run of these that is stopped after step 3, and the losses and probabilities of an unbroken one.
RUNS = {
    "full": lambda **more: finetune((PHOTOS, Y), resnet(), mode="full", **SHORT, **more),
    "94-cpu": lambda **more: fit((PHOTOS, Y), recipe="94-cpu", widths=(8, 16), **SHORT, **more),
    "own-loss": lambda **more: fit((X, Y), model=Own(), loss=squared, **SHORT, **more),
}


def head(**more):
    return finetune((PHOTOS[:32], Y[:32]), resnet(), test=(PHOTOS[32:], Y[32:]), precision="float32", **more)


@pytest.fixture(params=["0.2", "0.3"])
def release(request):
    """Both write version 2. The later adds keys, and has other rules for a new run."""
    shutil.copytree(STORED / request.param, ".", dirs_exist_ok=True)
    return request.param


@pytest.mark.parametrize("name", RUNS)
def test_an_unfinished_run_ends_as_its_own_release_ended_it(release, name):
    run, expected = RUNS[name](out=name, resume=True), np.load(f"{name}.npz")
    assert run.result["resumed_from_step"] == 3
    np.testing.assert_allclose(losses(name), expected["losses"], 1e-4)
    images = X if name == "own-loss" else PHOTOS
    for each in (run, load_run(name, Own() if name == "own-loss" else None)):
        np.testing.assert_allclose(predicted(each, images), expected["probabilities"], atol=1e-3)
    assert RUNS[name](out=name, resume=True).result == run.result


def test_a_run_of_a_revised_preset_keeps_the_values_that_it_left_to_the_preset():
    """The release began it with the preset's length and rate, on a set that is large enough for its batch too."""
    shutil.copytree(STORED / "0.2-preset", "run")
    data = np.tile(PHOTOS, (450, 1, 1, 1)), np.tile(Y, 450)
    options = {"test": (PHOTOS, Y), "recipe": "94-cpu", "widths": (8,), "head_lr": 0.002}
    options |= {"out": "run", "resume": True}
    for changed, named in ({"epochs": 9}, "steps"), ({"lr": 0.1}, "muon_lr"), ({"scales": (1,)}, "scales"):
        with pytest.raises(UsageError, match=f"differs in .*{named}"):
            fit(data, **options, **changed)
    run, expected = fit(data, **options), np.load("run/expected.npz")
    assert (run.result["resumed_from_step"], run.result["steps"]) == (355, 360)
    np.testing.assert_allclose(losses("run")[355:], expected["losses"], 1e-4)
    np.testing.assert_allclose(predicted(run, PHOTOS), expected["probabilities"], atol=1e-3)


def test_a_head_run_and_its_features_cache(release, monkeypatch, capsys):
    monkeypatch.setenv("TINYFEED_CACHE", "cache")
    opened, expected, before = load_run("head"), np.load("head.npy"), snapshot(".")
    scores = opened.evaluate((PHOTOS[32:], Y[32:]))
    assert (scores["accuracy"], scores["seen_in_training"]) == (opened.result["accuracy"], {"0.3": 0}.get(release))
    assert head(out="head", resume=True).result == opened.result and snapshot(".") == before
    again = head()
    assert "The features of 40 of 40 images are in the cache" in capsys.readouterr().err
    for run in (opened, again):
        np.testing.assert_allclose(predicted(run, PHOTOS), expected, atol=1e-3)


def lit_on_one_side():
    x = np.concatenate([X, X // 2 + 9]) // 4
    x[::2, ..., :2] += 150
    x[1::2, ..., -2:] += 150
    return x.repeat(3, 1), np.arange(80) % 2


def long_text():
    Path("long").mkdir(exist_ok=True)
    (np.arange(11_000_000) ** 2 % 23).astype(np.uint16).tofile("long/train.bin")
    return fetch_tokens("long", tokenizer="bytes")


EDITED = replace(PRESETS["quick"], batch_size=64, widths=(8, 8))
FLIPPED = Recipe(flip=True, widths=(8,))


def in_new_units(**more):
    if not Path("first").exists():
        fit((X, COLUMNS["numbers"]), task="numbers", widths=(8,), out="first", **SHORT)
    return finetune((X // 2, COLUMNS["numbers"] / 1000), "first", mode="full", **SHORT, **more)


# For each of these a new run chooses otherwise than format 3 did. Its folder is as those of `RUNS`.
CHOICES = {
    "copies": lambda **more: fit((np.tile(X, (2, 1, 1, 1)), np.tile(Y, 2)), widths=(8,), **SHORT, **more),
    "flips": lambda **more: fit(lit_on_one_side(), test=lit_on_one_side(), widths=(8,), **SHORT, **more),
    "floats": lambda **more: fit((np.float32(X), Y), widths=(8,), **SHORT, **more),
    "edited": lambda **more: fit((X, Y), recipe=EDITED, steps=6, precision="float32", **more),
    "default": lambda **more: fit((X, COLUMNS["numbers"]), task="numbers", recipe=FLIPPED, **SHORT, **more),
    "units": in_new_units,
    "text": lambda **more: fit(long_text(), recipe=Recipe(context=64, widths=(32,)), **SHORT, **more),
}


def answers(run):
    if run.task == "tokens":
        return run.logits(np.arange(16)[None])
    images = np.float32(X) if "floats" in run.path.name else X
    return [[value for _, value in row] for row in run.predict(images, 2)]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow if name in ("text", "units") else ()) for name in CHOICES]
)
def test_a_checkpoint_of_format_3_keeps_the_choices_that_it_began_with(name):
    shutil.copytree(STORED / "v3-choices", ".", dirs_exist_ok=True)
    interrupted(call=CHOICES[name], out=name, resume=True, checkpoint_every=1)  # now it is in today's format
    run, expected = CHOICES[name](out=name, resume=True), np.load(f"{name}.npz")
    assert run.result["resumed_from_step"] == 4
    np.testing.assert_allclose(losses(name), expected["losses"], 1e-4)
    np.testing.assert_allclose(answers(load_run(name)), expected["answers"], 1e-3, 1e-3)
    assert CHOICES[name](out=name, resume=True).result == run.result
    with contextlib.suppress(UsageError):  # a batch that is no longer adapted is too large
        assert losses(CHOICES[name]().path) != pytest.approx(expected["losses"], 1e-4)


def split_copies():
    return random_split((np.tile(X, (2, 1, 1, 1)), np.tile(Y, 2)), 16)


def test_a_loader_state_and_a_checkpoint_keep_a_random_split_that_parted_copies():
    shutil.copytree(STORED / "v3-split", ".", dirs_exist_ok=True)
    stored = json.loads(Path("expected.json").read_text())
    train, val = (batches(side, 5, shuffle=True, indices=True) for side in split_copies())
    train.load_state_dict(stored["state"])
    assert [[rows.tolist() for *_, rows in loader] for loader in (train, val)] == stored["rows to come"]

    train, val = split_copies()
    run = fit(train, val=val, widths=(8,), out="unfinished", resume=True, **SHORT)
    assert run.result["resumed_from_step"] == 3
    np.testing.assert_allclose(losses("unfinished"), stored["losses"], 1e-4)


def test_a_run_that_took_float_pixels_as_they_were_is_continued_with_them_so():
    shutil.copytree(STORED / "v3-choices", ".", dirs_exist_ok=True)
    first = CHOICES["floats"](out="floats", resume=True)
    second = finetune((np.float32(X // 2), Y), first)
    np.testing.assert_allclose(second.features(np.float32(X)), first.features(np.float32(X)), 1e-4, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "steps"),
    [
        ("train_cifar.py", ("--data", "sample", "--size", 8, "--widths", 8), 150),
        ("train_gpt.py", ("--data", "a.txt", "--widths", 32), 32),
    ],
)
def test_a_copy_of_a_released_script_runs_and_adapts(script, flags, steps):
    Path("a.txt").write_text(TEXT)
    called(shutil.copy(STORED / "0.3-scripts" / script, "mine.py"), *flags, "--out", "run")
    assert load_run("run").result["steps"] == steps


FORMAT_4 = {
    "images": lambda **more: fit((X, Y), model=Net.of, recipe=RECIPE, hold_out=0.2, precision="float32", **more),
    "text": lambda **more: fit(windows(np.arange(900) ** 2 % 23, 16), widths=(32,), **SHORT, **more),
}


@pytest.mark.parametrize("name", FORMAT_4)
def test_model_and_checkpoint_4(name):
    shutil.copytree(STORED / "v4" / name, ".", dirs_exist_ok=True)
    resumed, finished = FORMAT_4[name](out="unfinished", resume=True), FORMAT_4[name](out="finished", resume=True)
    assert resumed.result["resumed_from_step"] == 3 and resumed.result["recipe"] == finished.result["recipe"]
    assert resumed.result["seen_in_training"] == finished.result["seen_in_training"] == {"images": 0, "text": 89}[name]
    np.testing.assert_allclose(losses("unfinished"), losses("finished"), 1e-4)
    for run in (resumed, load_run("finished")):
        np.testing.assert_allclose(answers(run), np.load("answers.npy"), atol=1e-3)

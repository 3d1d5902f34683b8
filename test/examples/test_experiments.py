"""What someone does who tries an idea: a model of their own, a validation curve, and a comparison of the runs."""

import csv
import json
import re
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from tinygrad import nn

from extra.graph import fallbacks
from extra.trainer.runs.summary import jackknife_interval
from test.examples.test_scripts import copy_of
from test.extra.trainer.test_report import Page
from test.support.processes import ROOT, called, refusal, tinyfeed
from test.support.runs import RECIPE, SMALL, interrupted, losses, metrics, result, weights
from test.support.sources import arrays
from test.support.texts import prose, written
from tinyfeed import GPT, TrainingError, fetch_tokens, fit, load, load_run

pytestmark = [pytest.mark.xdist_group("experiments"), pytest.mark.usefixtures("plain_kernels")]
SPLITS = arrays((1, 8, 8), (96, 40))
FLAGS = *SMALL[1:], "--widths", 16


class Flat:
    def __init__(self, classes=10):
        self.linear = nn.Linear(64, classes)

    def __call__(self, x):
        return self.linear(x.flatten(1))


@pytest.mark.parametrize(
    "build", [Flat, lambda: Flat(), lambda classes: Flat(classes)], ids=["class", "none", "classes"]
)
def test_a_function_builds_the_model_under_the_runs_seed(build):
    runs = [fit(**SPLITS, model=build, steps=1, lr=1e-9, seed=seed) for seed in (0, 0, 1)]
    first, same, other = (run.model.linear.weight.numpy() for run in runs)
    assert np.array_equal(first, same) and np.abs(first - other).mean() > 0.01
    x = SPLITS["test"][0]
    np.testing.assert_array_equal(load_run(runs[2].path, build).logits(x), runs[2].logits(x))


def test_several_seeds_never_train_the_same_weights():
    copy = copy_of(
        "train_cifar.py", ("def main()", "ONE = build_net(1, (16,), 10)\ndef main()"), ("=build_net", "=ONE")
    )
    said = called(copy, *FLAGS, "--steps", 2, "--runs", 3, "--out", "one", status=2).stderr
    assert "--runs needs new weights for each seed" in said and [path.name for path in Path("one").iterdir()] == [
        "seed-0"
    ]


def residual_script():
    """train_cifar.py with the manual's block in it."""
    manual = (ROOT / "docs/experiments.md").read_text()
    block = "from tinygrad import nn\n" + re.search(r"class Residual:.*?\n\n\n", manual, re.DOTALL)[0]
    edits = (
        ("def build_net(", f"{block}def build_net("),
        ("whiten, blocks,", "whiten, [*blocks, Residual(widths[-1])],"),
    )
    return copy_of("train_cifar.py", *edits)


def test_a_block_of_ones_own_trains_on_our_kernels_and_its_run_opens_from_the_commands(monkeypatch):
    script, declined, taken = residual_script(), [], []
    monkeypatch.setattr(fallbacks, "declined", lambda *call: declined.append(call))
    monkeypatch.setattr(fallbacks, "taken", taken.append)
    called(script, *FLAGS, "--steps", 3, "--out", "usual")
    assert not declined and {"conv2d", "BatchNorm", "gelu"} <= {label.rpartition(".")[2] for label in taken}, taken
    assert weights("usual")["blocks.1.norm.bias"].any()

    assert "--model FILE.py:NAME" in refusal("evaluate", "usual", "sample")
    own = "--model", f"{script}:build_net"
    scores = json.loads(tinyfeed("evaluate", "usual", "sample", "--json", *own).stdout)
    assert scores["accuracy"] == pytest.approx(result("usual")["accuracy"], abs=0.002)
    image = load("sample", size=8).test.x[0]
    Image.fromarray(image[0]).save("a.png")
    answer = json.loads(tinyfeed("predict", "usual", "a.png", "--json", *own).stdout)
    tinyfeed("export", "usual", "--out", "a.onnx", *own)
    [shares] = onnxruntime.InferenceSession("a.onnx").run(None, {"images": np.array(image[None])})[0]
    assert shares.max() == pytest.approx(answer["probability"], abs=1e-3)
    for address, cause in (("mine", "a Python file"), ("absent.py:a", "not exist"), ("mine.py:Net2", "build_net")):
        assert cause in refusal("predict", "usual", "a.png", "--model", address)


def test_generate_opens_a_model_of_ones_own():
    Path("bigram.py").write_text(
        "from tinygrad import nn\n"
        "class Bigram:\n"
        "    def __init__(self, vocab_size): self.table = nn.Embedding(vocab_size, vocab_size)\n"
        "    def __call__(self, x): return self.table(x)\n"
    )
    namespace = {}
    exec(Path("bigram.py").read_text(), namespace)
    run = fit(fetch_tokens(written("a.txt", prose(300))), model=namespace["Bigram"], context=8, steps=2, out="run")
    said = tinyfeed("generate", "run", "--model", "bigram.py:Bigram", "--length", 9, "--prompt", "a").stdout
    assert said == f"a{run.generate('a', 9)}\n"


@pytest.mark.slow
def test_a_trained_model_keeps_its_tokenizer():
    options = {"context": 16, "batch_size": 8, "precision": "float32"}
    first = fit(fetch_tokens(written("a.txt", "#$%&" + prose(400))), widths=(32,), steps=40, out="first", **options)
    tokens = fetch_tokens(written("b.txt", prose(400)))
    expected = first.evaluate(tokens)["loss"]
    assert expected < 0.8 * np.log(tokens.vocab_size)
    for model in (load_run("first").model, first.model):
        second = fit(tokens, model=model, steps=1, lr=1e-9, embedding_lr=1e-9, head_lr=1e-9, **options)
        assert second.result["loss"] == pytest.approx(expected, 1e-3)
    with pytest.raises(ValueError, match="another tokenizer"):
        fit(tokens, model=lambda: first.model, **options)
    with pytest.raises(ValueError, match=r"keeps the tokenizer .* lacks 'é'"):
        fit(fetch_tokens(written("c.txt", "é" + prose(400))), model=first.model, **options)
    assert (
        fit(tokens, model=GPT(tokens.vocab_size, 32, 1), steps=1, **options).result["vocab_size"] == tokens.vocab_size
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Two seeds of one recipe, and a run that learns nothing."""
    folder = tmp_path_factory.mktemp("experiments")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYFEED_CACHE", str(folder / "cache"))
        flags = *SMALL, "--widths", 16, "--hold-out", 0.2
        tinyfeed(*flags, "--steps", 120, "--runs", 2, "--out", folder / "runs/seeds")
        tinyfeed(*flags, "--steps", 2, "--set", "name=<b>=1", "--out", folder / "runs/=short")
    return folder / "runs"


@pytest.fixture
def runs(trained):
    shutil.copytree(trained, ".", dirs_exist_ok=True)
    return "seeds/seed-0", "seeds/seed-1", "=short"


def test_a_hold_out_gives_a_curve_and_the_report_shows_how_the_run_was_made(runs):
    rows, own = metrics(runs[0]), result(runs[0])
    assert [row["step"] for row in rows if "val_accuracy" in row] == [100, 120] and own["scored_on"] == "test"
    np.testing.assert_allclose([row["lr"] for row in rows], own["recipe"]["muon_lr"] * (1 - np.arange(120) / 120), 1e-4)
    seconds = [row["seconds"] for row in rows]
    assert seconds == sorted(seconds) and seconds[-1] == pytest.approx(own["train_seconds"], abs=0.01)
    report = Path(runs[0], "report.html").read_text()
    assert "tinyfeed train-mnist --data sample" in report and "--hold-out 0.2" in report
    assert "batch_size <b>32</b>" in report and "<td>Sandal<td>320<td>80<td>100" in report


def test_compare_shows_what_differs_and_whether_the_scores_do(runs):
    said = tinyfeed("compare", *runs, "--csv", "table.csv", "--out", "page.html").stdout.splitlines()
    assert said[0].split()[:5] == ["run", "steps", "seed", "preset", "accuracy"]
    assert all(f"{result(run)['accuracy']:.2%}" in line for run, line in zip(runs, said[1:], strict=False))
    assert ["within the noise" in line for line in said[4:]] == [True, False] and "=short" in said[5]
    with open("table.csv", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["run"] for row in rows] == [*runs[:2], "'=short"]
    for run, row in zip(runs, rows, strict=True):
        keys = "accuracy", "seed", "steps", "train_seconds"
        assert [float(row[key]) for key in keys] == [result(run)[key] for key in keys]
        assert [float(row["interval_low"]), float(row["interval_high"])] == result(run)["interval"]
    text = Path("page.html").read_text()
    assert text.count("<polyline") == 3 * 5 and "<b>=1" in Page(text).texts


def test_compare_takes_seeds_and_old_runs_and_keeps_unlike_scores_apart(runs):
    old = [ROOT / "test/project/stored" / name / "finished" for name in ("v1", "v2", "v3-text", "v3-tasks/tags")]
    said = tinyfeed("compare", "seeds", "=short", *old).stdout
    assert "seeds (the mean of 2 seeds) leads =short" in said and "cannot be compared" in said
    assert all(str(path) in said for path in old)
    assert "absent has no result.json" in refusal("compare", "seeds", "absent")


@pytest.mark.parametrize("seed", range(3))
def test_the_jackknifes_interval_of_a_mean_is_about_the_normal_one(seed):
    samples = np.random.default_rng(seed).normal(size=(400, 50))
    bounds = np.array([jackknife_interval(lambda rows, x=x: x[rows].mean(), 50) for x in samples])
    assert np.mean((bounds[:, 0] < 0) & (bounds[:, 1] > 0)) == pytest.approx(0.95, abs=0.03)


def events(folder):
    """Each file is a row of records: a length, its checksum, an event, and its checksum."""
    for path in sorted(Path(folder).iterdir()):
        content = path.read_bytes()
        while content:
            [length] = struct.unpack("<Q", content[:8])
            event = Event.FromString(content[12 : 12 + length])
            yield from ((value.tag, event.step, value.simple_value) for value in event.summary.value)
            content = content[16 + length :]


def test_tensorboard_gets_each_step_once_also_after_a_resume(monkeypatch):
    options = {"recipe": RECIPE, "steps": 6, "checkpoint_every": 3, "tensorboard": True, "out": "run"}
    interrupted(SPLITS["train"], **options)
    assert [step for tag, step, _ in events("run/tensorboard") if tag == "loss"] == [1, 2, 3]
    run = fit(SPLITS["train"], resume=True, **options)
    found = list(events("run/tensorboard"))
    assert [value for tag, _, value in found if tag == "loss"] == losses("run")
    assert {tag for tag, _, _ in found} == run.history[-1].keys() - {"step"}
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(TrainingError, match=r"\.\[tensorboard\]"):
        fit(SPLITS["train"], tensorboard=True)

import argparse
import json
import re
import runpy
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from PIL import Image

from datasets import load
from extra.cli.training_flags import recipe_keywords
from extra.trainer import Recipe
from extra.trainer.presets import FINETUNING, MNIST_PRESETS, PRESETS
from test.support.processes import ROOT, refusal, run, tinyfeed
from test.support.runs import SMALL, result
from test.support.sources import image_folder, write

FIELDS = """dataset preset backend seed steps test_images accuracy accuracy_no_tta images_per_second train_seconds
wall_seconds resumed_from_step devices world_size versions"""


def script(name, *arguments, **options):
    return run(sys.executable, ROOT / "examples" / name, *arguments, env={"PYTHONPATH": None}, **options)


def copy_of(name, *edits):
    """The script in the working folder, with each old text replaced by the new."""
    text = (ROOT / "examples" / name).read_text()
    for old, new in edits:
        assert text.count(old) == 1
        text = text.replace(old, new)
    Path("mine.py").write_text(text)
    return "mine.py"


@pytest.mark.parametrize(("name", "presets", "full"), [("cifar", PRESETS, "94"), ("mnist", MNIST_PRESETS, "full")])
def test_a_script_describes_the_librarys_presets(name, presets, full, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    shown = runpy.run_path(ROOT / f"examples/train_{name}.py")
    assert (shown["QUICK"], shown["FULL"]) == (presets["quick"], presets[full])
    assert all(re.search(rf"^    {name} ", shown["__doc__"], re.MULTILINE) for name in presets)
    text = Path(shown["__file__"]).read_text()
    assert len(text.splitlines()) < 80
    assert all(f"widths={presets[name].widths}, epochs={presets[name].epochs}" in text for name in ("quick", full))


@pytest.mark.parametrize(("name", "line"), [("cifar", "(48, 96, 128), epochs=4"), ("mnist", "(32, 64, 64), epochs=2")])
def test_a_copy_runs_from_any_folder_and_an_edit_changes_the_run(name, line):
    """Adapted to these images, the run would have 150 steps, and CIFAR's net the width 128."""
    copy = copy_of(f"train_{name}.py", (line, "(64,), epochs=0.125"))
    run(sys.executable, copy, *SMALL[1:], "--flip", "--out", "run", env={"PYTHONPATH": ROOT})
    assert result("run")["identity"]["widths"] == [64] and result("run")["steps"] == 16


def test_widths_and_set_give_any_field_of_the_recipe():
    settings = "head_lr=0.05", "scales=1,1", "TTA=no", "lr-shape=cosine", "mean=(0.25)"
    tinyfeed(
        "train-cifar",
        *SMALL[1:],
        "--steps",
        3,
        "--widths",
        64,
        *(word for s in settings for word in ("--set", s)),
        "--out",
        "run",
    )
    expected = {
        "widths": [64],
        "head_lr": 0.05,
        "scales": [1, 1],
        "tta": False,
        "lr_shape": "cosine",
        "mean": [0.25],
    }
    assert {name: result("run")["identity"][name] for name in expected} == expected


@pytest.mark.parametrize("recipe", [*PRESETS.values(), *FINETUNING.values()], ids=lambda recipe: recipe.name)
def test_set_reads_every_field_as_python_prints_it(recipe):
    flags = argparse.Namespace(set=[f"{name}={value}" for name, value in asdict(recipe).items()])
    assert Recipe(**recipe_keywords(flags)) == recipe


def test_python_m_tinyfeed():
    said = run(sys.executable, "-m", "tinyfeed", "info", "sample", env={"PYTHONPATH": ROOT}).stdout
    assert said == tinyfeed("info", "sample").stdout


def test_from_a_folder_of_pictures_to_predictions():
    data = load("sample", size=14)
    names = [name.replace("/", " or ") for name in data.classes]
    image_folder("my set", {name: (x[:300], y[:300]) for name, (x, y) in data.splits.items()}, names)
    done = script("train_cifar.py", "--data", "my set", "--size", 8)
    [folder] = Path("runs").iterdir()
    found, said = result(folder), done.stderr.splitlines()
    assert said[0].startswith(f"data my set, preset {found['preset']}, backend {found['backend']}, device ")
    assert any("loss" in line and "left" in line for line in said) and "\r" not in done.stderr
    assert found.keys() >= set(FIELDS.split()) and found["accuracy"] > 0.6 and str(folder) in done.stdout

    rows = list(map(json.loads, tinyfeed("predict", folder, "my set/test", "--json").stdout.splitlines()))
    right = sum(Path(row["path"]).parent.name == row["class"] for row in rows)
    assert (len(rows), right / 300) == (300, found["accuracy"]) and all(0.1 < row["probability"] < 1 for row in rows)

    scores = json.loads(tinyfeed("evaluate", folder, "my set", "--json").stdout)
    assert all(scores[key] == found[key] for key in ("accuracy", "interval", "balanced_accuracy"))
    low, high = found["interval"]
    words = f"accuracy {found['accuracy']:.2%} on 300 test images (95% interval {low:.2%} to {high:.2%}"
    assert words in done.stdout and words in tinyfeed("evaluate", folder, "my set").stdout
    wrong = {row["path"]: row["probability"] for row in rows if Path(row["path"]).parent.name != row["class"]}
    shown = re.findall(r"<small>(.*?)</small>", (folder / "report.html").read_text())
    assert [f"my set/{path}" for path in shown] == sorted(wrong, key=wrong.get, reverse=True)[:24] != []
    [row] = map(json.loads, tinyfeed("predict", folder, rows[0]["path"], "--top", 10, "--json").stdout.splitlines())
    assert row["top"][0]["class"] == rows[0]["class"]
    assert sum(each["probability"] for each in row["top"]) == pytest.approx(1, abs=1e-4)

    write("odd", {"broken.jpg": b"\xff\xd8\xff", "notes.txt": b""})
    Image.open(rows[0]["path"]).resize((140, 140)).convert("CMYK").save("odd/large.jpg")
    done = tinyfeed("predict", folder, "odd", "absent.png", status=1)
    assert done.stdout.split("\t")[:2] == ["odd/large.jpg", rows[0]["class"]]
    assert [line.split()[3] for line in done.stderr.splitlines()] == ["odd/broken.jpg:", "absent.png:"]


@pytest.mark.parametrize(
    ("arguments", "parts"),
    [
        (["train-cifar"], ["--data PATH", "--data sample"]),
        (["train-cifar", "--data", "a/b"], ["a/b does not exist"]),
        (["train-cifar", "--preset", "95"], ["quick or 94"]),
        (["train-cifar", "--epochs", "x"], ["--epochs", "tinyfeed train-cifar --help"]),
        (["train-cifar", "--resume"], ["needs --out"]),
        ([*SMALL, "--batch-size", 5000], ["4000 training images", "--batch-size"]),
        ([*SMALL, "--devices", 0], ["--devices"]),
        (["train", "sample", "--lr", 0], ["--lr is 0"]),
        (["train", "sample", "--epochs", 0], ["--epochs is 0"]),
        (["train", "sample", "--patience", 0], ["--patience is 0"]),
        (["train", "sample", "--out", "a", "--resume", "--overwrite"], ["--resume continues", "--overwrite discards"]),
        (["train", "sample", "--set", "head_rl=1"], ["--set head_rl=1", "head_lr"]),
        (["train", "sample", "--set", "epochs"], ["--set epochs", "epochs=VALUE"]),
        (["train", "sample", "--set", "head_lr=fast"], ["--set head_lr is 'fast'", "a number above 0"]),
        (["train", "sample", "--set", "epochs=2", "--epochs", 3], ["its own flag and by --set"]),
        (["train", "sample", "--widths", 16, 0], ["--widths is (16, 0)"]),
        (["predict", ".", "a.png", "--top", 0], ["--top is 0"]),
        (["predict", ".", "a.png"], ["holds no finished run"]),
    ],
)
def test_a_mistake_is_a_line_or_two(arguments, parts):
    said = refusal(*arguments)
    assert all(part in said for part in parts) and not Path("runs").exists()


@pytest.mark.slow
def test_own_loop_learns():
    assert float(script("own_loop.py").stdout.split()[-1].rstrip("%")) > 82

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

from datasets import load
from extra.trainer.presets import MNIST_PRESETS, PRESETS
from test.processes import ROOT, refusal, run, tinyfeed
from test.runs import SMALL, result
from test.sources import image_folder, write

FIELDS = """dataset preset backend seed steps test_images accuracy accuracy_no_tta images_per_second train_seconds
wall_seconds resumed_from_step devices world_size versions"""


def script(name, *arguments, **options):
    return run(sys.executable, ROOT / "examples" / name, *arguments, env={"PYTHONPATH": None}, **options)


@pytest.mark.parametrize(("name", "presets", "full"), [("cifar", PRESETS, "94"), ("mnist", MNIST_PRESETS, "full")])
def test_a_script_describes_the_librarys_presets(name, presets, full, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    shown = runpy.run_path(ROOT / f"examples/train_{name}.py")
    assert (shown["QUICK"], shown["FULL"]) == (presets["quick"], presets[full])
    for name, recipe in presets.items():
        widths = ", ".join(map(str, recipe.widths))
        line = rf"{name} +widths {widths} +{recipe.epochs:g} epochs +batches of {recipe.batch_size} "
        assert re.search(line, shown["__doc__"])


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

    rows = list(map(json.loads, script("predict.py", folder, "my set/test", "--json").stdout.splitlines()))
    right = sum(Path(row["path"]).parent.name == row["class"] for row in rows)
    assert (len(rows), right / 300) == (300, found["accuracy"]) and all(0.1 < row["probability"] < 1 for row in rows)

    scores = json.loads(tinyfeed("evaluate", folder, "my set", "--json").stdout)
    assert all(scores[key] == found[key] for key in ("accuracy", "interval", "balanced_accuracy"))
    low, high = found["interval"]
    words = f"accuracy {found['accuracy']:.2%} on 300 test images (95% interval {low:.2%} to {high:.2%}"
    assert words in done.stdout and words in tinyfeed("evaluate", folder, "my set").stdout
    assert Path(rows[0]["path"]).name[-4:] in (folder / "report.html").read_text()
    [row] = map(json.loads, tinyfeed("predict", folder, rows[0]["path"], "--top", 10, "--json").stdout.splitlines())
    assert row["top"][0]["class"] == rows[0]["class"]
    assert sum(each["probability"] for each in row["top"]) == pytest.approx(1, abs=1e-4)

    write("odd", {"broken.jpg": b"\xff\xd8\xff", "notes.txt": b""})
    Image.open(rows[0]["path"]).resize((140, 140)).convert("CMYK").save("odd/large.jpg")
    done = script("predict.py", folder, "odd", "absent.png", status=1)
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
        (["predict", ".", "a.png", "--top", 0], ["--top is 0"]),
        (["predict", ".", "a.png"], ["holds no finished run"]),
    ],
)
def test_a_mistake_is_a_line_or_two(arguments, parts):
    said = refusal(*arguments)
    assert all(part in said for part in parts) and not Path("runs").exists()


def test_own_loop_learns():
    assert float(script("own_loop.py").stdout.split()[-1].rstrip("%")) > 82

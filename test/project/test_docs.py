"""Runs each page's Python blocks in order, and checks its shell blocks and links.

Where a page names a set that needs a download, the bundled sample or a small made-up set stands in for it.
"""

import re
import shlex
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets import load
from extra.trainer import Recipe, load_run
from test.support.drawn import COLOURS, as_folder, bars, squares
from test.support.hub import write_model
from test.support.processes import ROOT, python, run, tinyfeed
from test.support.sources import arrays, coco, image_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WALKTHROUGH = ROOT / "docs/photos.md"
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
TURNED = bytes.fromhex("4d4d002a00000008 0001 011200030000000100060000 00000000")  # EXIF: orientation 6
STAND_INS = """
from dataclasses import replace
from hashlib import sha256
import pathlib
from datasets.catalog import CATALOG, File
from test.support.sources import arrays, npz
CATALOG["mnist"] = replace(CATALOG["sample"], classes=None)
photos = npz("stand-in.npz", arrays((3, 32, 32), (600, 50)))
CATALOG["cifar10"] = replace(CATALOG["sample"], bundled=photos, classes=None)
from test.support.texts import written
text = pathlib.Path(written("input.txt")).read_bytes()
file = File("input.txt", len(text), sha256(text).hexdigest())
CATALOG["shakespeare"] = replace(CATALOG["shakespeare"], files=(file,))
written("stories.txt")
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python") and p != WALKTHROUGH], ids=lambda p: p.name)
def test_python_blocks_run(page):
    image_folder(
        "photos", {name: (x[:64], y[:64] % 2) for name, (x, y) in load("sample", size=8).splits.items()}, ["cat", "dog"]
    )
    Path("pet.png").write_bytes(min(Path("photos/test/cat").iterdir()).read_bytes())
    coco("coco_cse/val")
    x, y = arrays((3, 32, 32))["train"]
    x.astype("<f4").tofile("test_input.bin")
    y.astype("<i4").tofile("test_labels.bin")
    assert python("\n".join([STAND_INS, *blocks(page, "python"), "print('the end')"])).stdout.endswith("the end\n")


@pytest.mark.slow
def test_the_walkthrough_runs_and_its_onnx_script_agrees_with_predict(hub):
    """A tiny model with random weights stands in for the default one."""
    hub.models["facebook/dinov2-small"], env = write_model("dinov2"), hub.env | {"TINYFEED_OFFLINE": 0}
    sample = load("sample").splits
    image_folder("photos", {name: (x[y < 2][:40], y[y < 2][:40]) for name, (x, y) in sample.items()}, ["cat", "dog"])
    x, y = sample["test"]
    image_folder("other-photos", {"test": (x[y < 2][40:60], y[y < 2][40:60])}, ["cat", "dog"])
    rng = np.random.default_rng(0)
    for name, shape in (("pet.png", (50, 71, 4)), ("tall.jpg", (333, 201, 3)), ("grey.png", (20, 25))):
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(name, exif=b"Exif\0\0" + TURNED)
    as_folder("street", {"train": squares(40)}, "tags", list(COLOURS))
    as_folder("cells", {"train": bars(40)}, "numbers", ["defect"])
    said = {}
    for line in "".join(blocks(WALKTHROUGH, "sh")).splitlines():
        command, *words = shlex.split(line)[1:]
        if "--model" in words:  # a month later
            image_folder("photos", {"train": (x[y == 2][:20], y[y == 2][:20])}, ["", "", "rabbit"])
        downloads = command in ("audit", "finetune") and "--model" not in words
        said[command, words[0]] = tinyfeed(command, *words, **{"env": env} if downloads else {}).stdout
    assert "accuracy" in said["evaluate", "pets"] and "trained on" not in said["evaluate", "pets"]
    assert "mean average precision" in said["finetune", "street"] and "R²" in said["finetune", "cells"]
    assert load_run("more-pets").classes == ("cat", "dog", "rabbit") and Path("tags.csv").exists()
    shutil.rmtree("photos/train/rabbit")
    assert all(Path(name).stat().st_size for name in ("audit.html", "pets/report.html"))
    check = """
from extra.data.images import Rule, to_pixels
assert np.allclose(sorted(probabilities)[::-1], [p for _, p in run.predict("pet.png", 2)[0]], atol=1e-4)
for name in ("pet.png", "tall.jpg", "grey.png"):
    assert np.array_equal(prepare(name), run.prepare(name))
    for rule in (Rule(), Rule(squash=True), Rule(pad=True), Rule(crop=0.9, centre="round")):
        theirs = prepare(name, vars(rule) | {"shape": (3, 16, 16)})
        assert np.array_equal(theirs, to_pixels(Image.open(name), (3, 16, 16), rule=rule))
"""
    python("\n".join([*blocks(WALKTHROUGH, "python"), check]), env=env)


@pages
def test_shell_blocks_parse_and_use_flags_that_exist(page):
    known = Path(__file__).with_name("api.txt").read_text()
    for block in blocks(page, "sh"):
        run("bash", "-n", "-c", block)
        code = re.sub("#.*", "", block)
        for script, command, rest in re.findall(r"(?:examples/(\w+)\.py|\btinyfeed ([a-z-]+))([^\n&]*)", code):
            name = command or script.replace("_", "-")
            assert (ROOT / "examples" / f"{script}.py").exists() if script else name in tinyfeed("--help").stdout
            flags = "".join(re.findall(rf"^tinyfeed {name} .*", known, re.MULTILINE)).split()
            assert {word for word in shlex.split(rest) if word.startswith("--")} <= set(flags), block


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_manual_lists_every_field_of_the_recipe_with_its_default():
    rows = re.findall(r"^\| `(\w+)` \| `(.*?)` \|", (ROOT / "docs/recipe.md").read_text(), re.MULTILINE)
    assert dict(rows) == {name: repr(value) for name, value in asdict(Recipe()).items()}


def test_the_manual_imports_in_one_style():
    code = "".join(block for page in PAGES[1:] for block in blocks(page, "python"))
    assert "from tinyfeed import" in code and not re.findall(r"(?:from|import) (?:datasets|extra)\b.*", code)


def test_ci_and_the_workflow_run_the_readmes_test_command():
    [command] = [line for block in blocks(PAGES[0], "sh") for line in block.splitlines() if "pytest" in line]
    for path in (".ci/run", ".github/workflows/test.yml"):
        assert "pytest -n 2 -m slow" in (ROOT / path).read_text().partition(command)[2]

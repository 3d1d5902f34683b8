"""Runs each page's Python blocks in order, and checks its shell blocks and links.

Where a page names a set that needs a download, the bundled sample or a small made-up set stands in for it.
"""

import re
import shlex
from pathlib import Path

import pytest

from datasets import load
from test.processes import ROOT, python, run, tinyfeed
from test.sources import arrays, coco, image_folder

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
STAND_INS = """
from dataclasses import replace
from datasets.catalog import CATALOG
from test.sources import arrays, npz
CATALOG["mnist"] = replace(CATALOG["sample"], classes=None)
photos = npz("stand-in.npz", arrays((3, 32, 32), (600, 50)))
CATALOG["cifar10"] = replace(CATALOG["sample"], bundled=photos, classes=None)
"""


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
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


def test_ci_and_the_workflow_run_the_readmes_test_command():
    [command] = [line for block in blocks(PAGES[0], "sh") for line in block.splitlines() if "pytest" in line]
    assert all(command in (ROOT / path).read_text() for path in (".ci/run", ".github/workflows/test.yml"))

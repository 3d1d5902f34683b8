"""`tinyfeed info --manifest`, and reading the manifest back."""

import csv
import io
import random
import re
from pathlib import Path

import pytest

from datasets import DatasetError, load
from datasets.tables.cells import as_cell
from test.support.generated import as_saved
from test.support.processes import tinyfeed
from test.support.sources import by_path, pictures_at, write

ODD = ["=1+1", "+a", "-b", "@c", "'d", "007", "1.0", "1-2", "TRUE", "nan", "a,b", 'q"r', "x;y", "two\nlines", " pad "]
ODD += ["Cat", "cat", "hot", "dog", "hot dog", "[1]", "back\\slash", "esc\x1b[2J", "é", "1e5"]


@pytest.fixture
def info():
    def run(*arguments, status=0):
        done = tinyfeed("info", *arguments, status=status)
        return done.stdout + done.stderr

    return run


def rows_of(path="plan.csv"):
    return list(csv.reader(io.StringIO(Path(path).read_text("utf-8-sig"))))


def through_a_spreadsheet(cell):
    """It would run a formula, and saves numbers, dates and truth values in its own way."""
    assert cell[:1] not in ("=", "+", "-", "@")
    if re.fullmatch(r"\d+(\.\d+|e\d+)?", cell):
        return f"{float(cell):g}"
    return "02-Jan" if cell == "1-2" else cell.upper() if cell.lower() == "true" else cell


@pytest.mark.parametrize("seed", range(6))
def test_odd_names_come_back_from_a_spreadsheet(seed, info):
    content = (pictures_at("made", "0.png") / "0.png").read_bytes()
    write("set", {f"{name}/{name}.png": content + name.encode() for name in ODD} | {"dog/1.png": content})
    pictures_at("set", "dog/2.png")
    said = info("set", "--manifest", "plan.csv")
    assert "\x1b" not in said + Path("plan.csv").read_text() and "two\\nlines" in said
    (header, *rows), rng = rows_of(), random.Random(seed)
    saved = [[*map(through_a_spreadsheet, row), "seen"] for row in rng.sample(rows, len(rows))]
    Path("plan.csv").write_bytes(as_saved(rng, [*header, "my notes"], saved))
    first, again = load("set"), load("set", labels="plan.csv")
    assert (again.classes, again.fingerprint) == (first.classes, first.fingerprint) and len(first.classes) == len(ODD)


def test_each_picture_has_its_fate_and_an_edit_changes_it(info):
    write(pictures_at("set", "train/a/ train/b/ train/b/0_mask.png test/"), {"train/a/cut.png": b"\x89PNG"})
    info("set", "--manifest", "plan.csv", "--skip-unreadable")
    assert {",".join(row) for row in rows_of()} == {
        "path,split,label,reason",
        *(f"train/{label}/{n}.png,train,{label}," for label in "ab" for n in (0, 1)),
        *(f"test/{n}.png,,,no label" for n in (0, 1)),
        "train/a/cut.png,,a,unreadable",
        "train/b/0_mask.png,,,one of the masks",
    }
    text = (
        Path("plan.csv")
        .read_text()
        .replace("a/0.png,train,a", "a/0.png,,a")
        .replace("a/1.png,train,a", "a/1.png,Val,c")
    )
    text = text.replace("mask.png,,", "mask.png,train,b").replace("train/b/1.png,train,b,\n", "")
    Path("plan.csv").write_text(text.replace("test/0.png,,", "test/0.png,train,c"))
    assert by_path(load("set", labels="plan.csv")) == {
        "train/a/1.png": ("val", "c"),
        "train/b/0.png": ("train", "b"),
        "train/b/0_mask.png": ("train", "b"),
        "test/0.png": ("train", "c"),
    }


def test_it_is_written_where_load_refuses_and_keeps_an_earlier_one(info):
    write(pictures_at("set", "images/"), {"labels.xlsx": b"\0", "test.txt": b"1.png"})
    assert "labels.xlsx" in info("set", "--manifest", "set/plan.csv", status=1)
    assert rows_of("set/plan.csv")[1:] == [
        ["images/0.png", "train", "", "no label"],
        ["images/1.png", "test", "", "no label"],
    ]
    with pytest.raises(DatasetError, match="gives a label to none"):
        load("set", labels="set/plan.csv")
    Path("set/plan.csv").write_text(edited := Path("set/plan.csv").read_text().replace(",,", ",a,"))
    assert "set/plan.csv.1.bak" in info("set", "--labels", "set/plan.csv", "--manifest", "set/plan.csv")
    assert Path("set/plan.csv.1.bak").read_text() == edited and rows_of("set/plan.csv")[2] == [
        "images/1.png",
        "test",
        "a",
        "",
    ]


def test_what_can_have_no_manifest(info):
    assert "ends in .csv" in info(str(pictures_at("set", "a/")), "--manifest", "set/a/0.png", status=2)
    assert "named set" in info("sample", "--manifest", "plan.csv", status=2) and not Path("plan.csv").exists()


def test_several_label_files_as_flags(info):
    files = {"train1.txt": b"a/0\nb/0", "test1.txt": b"a/1\nb/1", "train2.txt": b"a/1\nb/1", "test2.txt": b"a/0\nb/0"}
    advice = re.search(r"as in (--labels .*)\.\n", info(str(write(pictures_at("set", "a/ b/"), files)), status=1))[1]
    assert "test     2 images" in info("set", *advice.split())


def test_groups_go_through_the_manifest_and_divided_ones_get_a_note(info):
    groups = "path,group\ntrain/a/0.png,007\ntrain/b/0.png,7\ntrain/a/1.png,P1\ntest/a/0.png,p1\n"
    source = write(pictures_at("set", "train/a/ train/b/ test/a/"), {"patients.csv": groups.encode()})
    assert "1 groups have pictures in more than one split, so the scores may be too high: P1" in info(
        "set", "--manifest", "plan.csv"
    )
    for data in (load(source), load(source, labels="plan.csv")):
        assert {split: numbers.tolist() for split, numbers in data.groups.items()} == {
            "train": [0, 1, 0, 2],
            "test": [1, 3],
        }


def test_a_group_column_is_the_label_where_nothing_else_is():
    data = load(write(pictures_at("set", "images/"), {"all.csv": b"file,group\n0.png,a\n1.png,b"}))
    assert (data.classes, data.groups) == (("a", "b"), {})


def test_a_split_in_wide_letters_and_an_empty_label_column():
    source = pictures_at("set", "images/")
    Path("mine.csv").write_text("file,label,split\n0.png,a,train\n1.png,a,\uff54\uff45\uff53\uff54\n", "utf-8")
    assert by_path(load(source, labels="mine.csv"))["images/1.png"] == ("test", "a")
    Path("mine.csv").write_text("file,label,split,group\n0.png,,train,p\n1.png,,test,q\n")
    with pytest.raises(DatasetError, match="gives a label to none"):
        load(source, labels="mine.csv")


def test_a_name_is_written_alike_in_an_ascii_locale():
    assert as_cell("café".encode().decode("ascii", "surrogateescape")) == "café"

"""Tags and numbers, as people write them in label files."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from datasets.tables.numbers import read_numbers
from datasets.tables.table import Entry
from datasets.tables.tags import MOST_TAGS, read_tags
from extra.errors import UsageError
from test.support.processes import refusal, tinyfeed
from test.support.sources import pictures_at, write

PICTURES = "a.png b.png c.png"
TAGS = [{"dark red", "green"}, set(), {"green"}]


def read(text, task, name="labels.csv", pictures=PICTURES, **options):
    return load(write(pictures_at("set", pictures), {name: text.encode()}), task=task, **options)


def tags_of(data, split="train"):
    return [{data.classes[tag] for tag in np.flatnonzero(row)} for row in data.splits[split].y]


@pytest.mark.parametrize(
    "text",
    [
        'image,tags\na.png,"dark red, green"\nb.png,\nc.png,green\n',
        "image,label\na.png,dark red;green\nb.png,nan\nc.png,green;\n",
        "image,tags\na.png,green | dark  red | green\nb.png\nc.png,Green\n",
        "image,tags\na.png,dark red, green\nb.png,\nc.png,green\n",
        "My photos\n\nImage;Keywords;Photographer\nc.png;green;me\n;;\nb.png;;me\na.png;dark red,green;you\n",
        "image\tcolours\na.png\t['dark red', 'green']\nb.png\t[]\nc.png\t['green']\n",
        "image,dark red,green\na.png,1,1\nb.png,0,0\nc.png,0,1\n",
        "image;dark red;green;width\na.png;TRUE;x;5\nb.png;;;7\nc.png;FALSE;1,0;9\n",
        "image,dark red,green\na.png,1,1\nb.png,-1,-1\nc.png,-1,1\n",
        "image,dark red,green,Remarks\na.png,1E+00,1,old\nb.png,0.00,0,\nc.png,0,1,new\n",
        "image,tag1,tag2\na.png,dark red,green\nb.png,,\nc.png,green,\n",
        "image,tags\na.png,dark red;\na.png,green\nb.png,\nc.png,green\n",
        '{"file_name": "a.png", "tags": ["dark red", "green"]}\n{"file_name": "b.png", "tags": []}\n'
        '{"file_name": "c.png", "tags": ["green"]}\n',
        json.dumps({"a.png": ["green", "dark red"], "b.png": [], "c.png": ["green"]}),
    ],
)
def test_every_way_to_write_tags_gives_the_same_set(text):
    data = read(text, "tags", "labels.json" if text[0] == "{" else "labels.csv")
    assert (data.task, data.classes, data.train.y.dtype) == ("tags", ("dark red", "green"), np.uint8)
    assert tags_of(data) == TAGS and data.paths["train"] == tuple(PICTURES.split()) and data.rule.keeps_all


def test_spaces_separate_only_where_no_cell_of_any_table_has_another_separator():
    assert tags_of(read("image,tags\na.png,dark red\nb.png,red\nc.png,\n", "tags"))[0] == {"dark", "red"}
    Path("set/labels.csv").unlink()
    write("set", {"test.csv": b"image,tags\nc.png,dark red\n"})
    data = read("image,tags\na.png,dark red|green\nb.png,\n", "tags", "train.csv")
    assert tags_of(data, "test") == [{"dark red"}] and tags_of(data) == TAGS[:2]


def test_a_tag_may_hold_a_weaker_separator():
    data = read('image,tags\na.png,"tench, Tinca; eel"\nb.png,eel\nc.png,"tench, Tinca"\n', "tags")
    assert data.classes == ("eel", "tench, Tinca")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image,price\na.png,1.5\nb.png,-2\nc.png,1e3\n", [1.5, -2, 1000]),
        ("image;price\na.png;1,5\nb.png;\u22122\nc.png;1.000,00\n", [1.5, -2, 1000]),
        ('image,price\na.png,"1,5"\nb.png,"-2,250"\nc.png,1 000\n', [1.5, -2.25, 1000]),
        ('image,price\na.png,$1.50\nb.png,($2.00)\nc.png,"$1,000"\n', [1.5, -2, 1000]),
        ("image;price\na.png;1,500\nb.png;2,250\nc.png;3\n", [1.5, 2.25, 3]),
        ('image,price\na.png,"1,500"\nb.png,"2,250"\nc.png,950\n', [1500, 2250, 950]),
        ("image,price\na.png,1.500\nb.png,2.250\nc.png,3\n", [1.5, 2.25, 3]),
        ("image;price\na.png;1.500\nb.png;2.250,5 €\nc.png;3\n", [1500, 2250.5, 3]),
        ("image,kind,patient_id,price\na.png,x,7,12%\nb.png,y,8,0%\nc.png,x,9,5.5%\n", [12, 0, 5.5]),
    ],
)
def test_numbers_are_read_as_a_spreadsheet_means_them(text, expected):
    data = read(text, "numbers")
    assert (data.classes, data.train.y.dtype) == (("price",), np.float32)
    assert data.train.y.tolist() == [[value] for value in expected]


@pytest.mark.parametrize("seed", range(20))
def test_a_column_in_any_one_format_comes_back(seed):
    rng = random.Random(seed)
    group, mark = rng.choice([("", "."), ("", ","), (",", "."), (".", ","), ("\xa0", ","), ("'", ".")])
    values = [round(rng.uniform(-1, 1) * 10 ** rng.randrange(6), rng.randrange(4)) for _ in range(40)]
    cells = [f"{value:,}".removesuffix(".0").translate({44: group, 46: mark}) for value in values]
    _, y = read_numbers(["v"], [Entry("f", "", [cell]) for cell in cells], mark == ",", print)
    np.testing.assert_array_equal(y[:, 0], np.float32(values))


def test_several_columns_of_numbers_and_a_choice_among_them():
    text = "image,x,y,split\na.png,1,2,train\nb.png,3,4,train\nc.png,5,6,test\n"
    data = read(text, "numbers")
    assert data.classes == ("x", "y") and data.test.y.tolist() == [[5, 6]] and "columns x, y" in str(data.notes)
    assert read(text, "numbers", label_column=["Y", 2]).train.y.tolist() == [[2, 1], [4, 3]]
    assert read(text, "numbers", label_column="y").classes == ("y",)
    with pytest.raises(DatasetError, match="no column 'z'"):
        read(text, "numbers", label_column=["x", "z"])
    with pytest.raises(UsageError, match="task='numbers'"):
        read(text, None, label_column=["x", "y"])
    Path("set/labels.csv").unlink()
    points = read(json.dumps({"a.png": [1, 2], "b.png": [3, 4.5]}), "numbers", "points.json")
    assert points.train.y.tolist() == [[1, 2], [3, 4.5]]


def test_folders_serve_as_tags_or_numbers():
    assert load(pictures_at("ages", "7/a.png 31.5/b.png"), task="numbers").train.y.tolist() == [[31.5], [7]]
    assert tags_of(load(pictures_at("set", "dark_red/a.png green/b.png"), task="tags")) == [{"dark_red"}, {"green"}]
    with pytest.raises(DatasetError, match=r"'dark_red' in the path dark_red/a\.png"):
        load("set", task="numbers")


@pytest.mark.parametrize(
    ("task", "text", "message"),
    [
        (
            "numbers",
            "image,price\na.png,1\nb.png,\nc.png,3\n",
            r"labels\.csv has nothing in line 3 \(b\.png\), column price",
        ),
        ("numbers", "image,price\na.png,1\nb.png,2\nc.png,ask\n", "'ask' in line 4"),
        ("numbers", "image,price\na.png,inf\nb.png,nan\nc.png,1e99\n", "'inf' in line 2.*2 more rows"),
        ("numbers", 'image,price\na.png,"1,234"\nb.png,2\n', "line 2.*may be 1234 or 1.234"),
        ("numbers", "image;price\na.png;950\nb.png;1.250\n", "line 3.*may be 1.25 or 1250"),
        ("numbers", "image,price\na.png,1,5\nb.png,2\n", "3 values in line 2"),
        ("numbers", "image,price\na.png,$1\nb.png,€2\n", "one unit"),
        ("numbers", "image,price\na.png,1\nb.png,2\na.png,3\n", "two rows that differ, in line 2.*line 4"),
        ("numbers", "image,colour,shape\na.png,red,x\nb.png,blue,y\n", "No table in .* gives its pictures numbers"),
        ("tags", 'image,tags\na.png,"x,y"\nb.png,x;y\nc.png,"y,x"\nd.png,x\n', "by ',', but by ';' in line 3"),
        ("tags", "image,x,y\na.png,1,0\nb.png,0,2\nc.png,1,1\nd.png,0,0\n", "'2' in line 3.*column y"),
        ("tags", "image,x,y\na.png,1,0\nb.png,0,-1\n", "both 0 and -1"),
        ("tags", "image,colour,shape\na.png,red,round\nb.png,blue,flat\n", "label_column='colour' or"),
        ("tags", "image,tags\na.png,\nb.png,\n", "gives no picture a tag"),
    ],
)
def test_what_is_wrong_is_named(task, text, message):
    with pytest.raises(DatasetError, match=message):
        read(text, task, pictures=PICTURES + " d.png")


def test_too_many_tags_are_refused():
    with pytest.raises(DatasetError, match="over the limit of 10,000"):
        read_tags(["tags"], [Entry("f", "", [f"t{n}"]) for n in range(MOST_TAGS + 1)], False, print)


def column(title, values):
    return f"image,{title}\n" + "".join(f'{n}.png,"{value}"\n' for n, value in enumerate(values))


RNG = random.Random(0)
MANY = " ".join(f"{n}.png" for n in range(60))
WORDS = ["bag", "belt", "coat", "hat", "shoes", "skirt", "vest", "watch"]


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("tags", column("tags", ["a b", "b c"] * 30)),
        ("tags", column("label", [" ".join(RNG.sample(WORDS, RNG.randint(2, 4))) for _ in range(60)])),
        ("tags", column("label", ["dark red, green", "green", "dark red"] * 20)),
        ("numbers", column("size", [f"{n},25" for n in range(60)])),
    ],
)
def test_plain_tags_and_measurements_are_refused_with_the_task_to_give(task, text):
    write(pictures_at("set", MANY), {"labels.csv": text.encode()})
    said = refusal("info", "set")
    assert f"--task {task}" in said and "--task classes" in said
    assert load("set", task=task).train.y.ndim == 2 and load("set", task="classes").train.y.ndim == 1


@pytest.mark.parametrize(("task", "cells"), [("numbers", "1.5,7 2,9.5 4,7"), ("tags", "yes,no no,no yes,yes")])
def test_several_columns_are_refused_with_the_task_too(task, cells):
    rows = "".join(f"{name},{own}\n" for name, own in zip(PICTURES.split(), cells.split(), strict=True))
    with pytest.raises(DatasetError, match=f"several columns.*\n.*task='{task}'"):
        read("image,left,top\n" + rows, None)


@pytest.mark.parametrize(
    "values",
    [
        [f"{colour} {WORDS[n % 6]}" for colour in ("red", "dark red", "blue") for n in range(20)],
        ["tench, Tinca tinca", "great white shark, man-eater", "crane"] * 20,
        [f"{n % 4 / 3:.4f}" for n in range(60)],
    ],
)
def test_names_with_spaces_and_a_few_values_stay_classes(values):
    assert set(read(column("label", values), None, pictures=MANY).classes) >= {values[1]}


@pytest.mark.parametrize(
    ("task", "text"),
    [
        ("tags", json.dumps({"a.png": ["=x", "é"], "b.png": [], "c.png": ["dark red"]})),
        ("tags", json.dumps({"a.png": ["a;b", "c"], "b.png": ["[1]"], "c.png": ["=1"]})),
        ("tags", json.dumps({"a.png": ["0"], "b.png": ["1"], "c.png": []})),
        ("tags", "image,z,=a,never\na.png,1,0,0\nb.png,0,0,0\nc.png,1,1,0\n"),
        ("numbers", "image;y;x;group\na.png;1,125;-1e-9;p\nb.png;2;123456,7;p\nc.png;3;0,1;q\n"),
    ],
)
def test_a_manifest_gives_the_same_set_back(task, text):
    data = read(text, task, "labels.json" if text[0] == "{" else "labels.csv")
    said = tinyfeed("info", "set", "--task", task, "--manifest", "plan.csv").stdout
    assert f"--labels plan.csv --task {task} reads it back" in said and f"  {data.classes[-1]}\n" in said
    again = load("set", task=task, labels="plan.csv")
    assert (again.classes, again.fingerprint) == (data.classes, data.fingerprint)
    assert ",=" not in Path("plan.csv").read_text("utf-8-sig")
    tinyfeed("show", "set", "--task", task)
    assert Path("set.png").exists() and data._repr_html_().count("<img") >= 2

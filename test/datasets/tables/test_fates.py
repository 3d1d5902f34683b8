"""Which column gets which fate, alike in every format of table."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from datasets import DatasetError, load
from extra.errors import UsageError
from test.support.generated import picture
from test.support.generated_columns import read
from test.support.processes import refusal, tinyfeed
from test.support.sources import by_path, pictures_at, shard, write

NUMBERS = range(1, 9)
PETS = ["cat", "dog"] * 4
PATIENTS = [f"p{n // 4}" for n in range(8)]
BY_PATIENT = {frozenset({1, 2, 3, 4}), frozenset({5, 6, 7, 8})}
FORMS = "csv", "jsonl", "parquet", "shard", "pixels"


def as_csv(records):
    writer = csv.DictWriter(text := io.StringIO(), records[0])
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def source(form, folder="set", **columns):
    records = {n: {title: cells[n - 1] for title, cells in columns.items()} for n in NUMBERS}
    Path(folder).mkdir(exist_ok=True)
    if form == "parquet":
        pyarrow.parquet.write_table(
            pyarrow.table({"image": [*map(picture, NUMBERS)], **columns}), f"{folder}/a.parquet"
        )
    elif form == "shard":
        pairs = (((f"{n}.png", picture(n)), (f"{n}.json", json.dumps(own).encode())) for n, own in records.items())
        shard(f"{folder}/a.tar", [file for pair in pairs for file in pair])
    elif form == "pixels":
        write(folder, {"a.csv": as_csv([own | {f"px{i}": n for i in range(64)} for n, own in records.items()])})
    else:
        rows = [{"image": f"p{n}.png"} | own for n, own in records.items()]
        table = as_csv(rows) if form == "csv" else "\n".join(map(json.dumps, rows)).encode()
        write(folder, {f"a.{form}": table} | {f"images/p{n}.png": picture(n) for n in NUMBERS})
    return folder


def labels_of(data):
    return [label for _, (_, label) in sorted(read(data)[0].items())]


@pytest.mark.parametrize("form", FORMS)
def test_info_prints_every_columns_fate(form):
    splits = ["train"] * 6 + ["test"] * 2
    said = tinyfeed(
        "info", source(form, label=PETS, Patient=PATIENTS, split=splits, age=[*NUMBERS], fold=[0] * 8)
    ).stdout
    assert "label: label; split: split; group: Patient; unused: age, fold\n" in said
    assert ("picture: " in said) == (form != "shard") and "1 groups have pictures in more than one split" in said


@pytest.mark.parametrize("form", FORMS)
def test_the_group_is_found_named_or_refused(form):
    folder = source(form, label=PETS, study_id=[n // 2 for n in range(8)], subject_id=PATIENTS, farm=list("xxxxxxyy"))
    assert read(load(folder))[1] == BY_PATIENT
    assert sorted(map(len, read(load(folder, group_column="Farm"))[1])) == [2, 6]
    assert not load(folder, group_column=False).groups
    assert "group:" not in tinyfeed("info", folder, "--no-group-column").stdout
    assert "no column 'barn'" in refusal("info", folder, "--group-column", "barn")
    with pytest.raises(DatasetError, match=r"group_column='patient' or group_column='scene'\. group_column=False"):
        load(source(form, "crossed", label=PETS, patient=PATIENTS, scene=list("abcdabcd")))


@pytest.mark.parametrize("form", FORMS)
def test_groups_that_are_the_classes_are_not_used(form):
    data = load(source(form, label=PETS, subject=["a", "b"] * 4))
    assert not data.groups and "the column subject gives no groups" in str(data.notes)


@pytest.mark.parametrize("form", FORMS)
def test_two_columns_that_are_named_as_labels_must_agree(form):
    with pytest.raises(DatasetError, match="label_column='label' or label_column='category'"):
        load(source(form, label=PETS, category=PATIENTS))
    assert labels_of(load("set", label_column="category")) == PATIENTS
    assert load(source(form, "alike", label=[0, 1] * 4, class_name=PETS)).train.y.sum() == 4


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet", "pixels"])
@pytest.mark.parametrize("title", ["patient_id", "fold", "notes", "id"])
def test_the_last_column_left_is_no_label_if_it_is_named_as_something_else(form, title):
    cells = [f"r{n}" for n in NUMBERS] if title == "id" else PETS
    with pytest.raises(DatasetError, match=f"label_column='{title}'"):
        load(source(form, **{title: cells}))
    assert labels_of(load("set", label_column=title)) == cells
    assert labels_of(load(source(form, "more", **{title: cells}, shade=PATIENTS))) == PATIENTS


@pytest.mark.parametrize("form", ["csv", "parquet", "pixels"])
def test_a_class_in_one_hot_columns_may_have_any_name(form):
    hot = np.eye(4, dtype=int)[np.arange(8) % 4].T.tolist()
    titles = ["photo of", "text", "group", "note"]
    assert labels_of(load(source(form, **dict(zip(titles, hot, strict=True))))) == titles * 2


def test_a_position_is_no_class():
    with pytest.raises(DatasetError, match=r"several columns.*\n.*task='numbers'"):
        load(source("csv", x=[3, 4] * 4, y=[5, 5, 6, 6] * 2))


MARKS = {"portrait": [1, 0] * 4, "selfie": [0, 1, 1, 0] * 2}


@pytest.mark.parametrize("name", ["group", "fold", "id", "subject"])
def test_a_tag_that_is_named_like_a_group_is_in_doubt(name):
    with pytest.raises(DatasetError, match=f"column {name}, which may be a tag.*group_column=False"):
        load(source("csv", **MARKS, **{name: [1, 1, 0, 0] * 2}), task="tags")
    assert load("set", task="tags", group_column=False).classes == (*MARKS, name)
    assert load("set", task="tags", group_column=name).classes == tuple(MARKS)


@pytest.mark.parametrize("name", ["label", "reason", "likely", "train", "path"])
def test_other_tags_keep_any_name_also_through_a_manifest(name):
    data = load(source("csv", **MARKS, **{name: ["yes", "no"] * 4}), task="tags")
    tinyfeed("info", "set", "--task", "tags", "--manifest", "plan.csv")
    again = load("set", task="tags", labels="plan.csv")
    assert data.classes == again.classes == (*MARKS, name) and data.fingerprint == again.fingerprint


@pytest.mark.parametrize("titles", [("target", "age"), ("fold", "group"), ("label", "id")])
def test_a_manifest_gives_back_the_numbers_that_were_chosen(titles):
    source("csv", **{title: [n / 2 for n in NUMBERS] for title in titles}, other=[3] * 8)
    tinyfeed("info", "set", "--task", "numbers", *(f"--label-column={own}" for own in titles), "--manifest", "plan.csv")
    assert load("set", task="numbers", labels="plan.csv").classes == titles


def test_numbers_with_a_unit():
    data = load(source("csv", weight=[f"{n},5 kg" for n in NUMBERS], area=[f"{n}m²" for n in NUMBERS]), task="numbers")
    assert data.train.y.tolist() == [[n + 0.5, n] for n in NUMBERS] and "weight is in kg" in str(data.notes)
    for cells in (["5 kg", "700 g"], ["5k", "700"], ["~5", "~7"], ["USD 5", "USD 7"], ["5 ft 3 in", "6 ft 1 in"]):
        with pytest.raises(DatasetError, match="column weight"):
            load(source("csv", weight=cells * 4, height=[3] * 8), task="numbers")


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["红色\uff0c绿色", "绿色"], {"红色", "绿色"}),
        (["赤、緑", "緑"], {"赤", "緑"}),
        ([json.dumps(['12" record', "😀"]), "[]"], {'12" record', "😀"}),
        (["[red, dark green]", "[red]"], {"red", "dark green"}),
        (["(red, green)", "red"], {"red", "green"}),
    ],
)
def test_tags_inside_a_cell(cells, tags):
    assert set(load(source("csv", tags=cells * 4), task="tags").classes) == tags


@pytest.mark.parametrize("task", [None, "tags"])
@pytest.mark.parametrize("cell", [{"red": True, "green": False}, [{"name": "red"}]])
@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_an_object_that_is_no_list_of_labels_is_refused(form, cell, task):
    with pytest.raises(DatasetError, match=r"JSON.* in line"):
        load(source(form, label=[cell] * 8), task=task)


def test_groups_come_from_another_table_also_beside_a_label_file_for_the_whole_set():
    source("csv", patient_id=PATIENTS)
    Path("mine.csv").write_text("file,label,split\n" + "".join(f"p{n},{PETS[n - 1]},train\n" for n in NUMBERS))
    assert read(load("set", labels="mine.csv"))[1] == BY_PATIENT
    Path("mine.csv").rename("set/labels.csv")
    source("jsonl", scene=list("aabbccdd"))
    with pytest.raises(DatasetError, match="group_column='patient_id' or group_column='scene'"):
        load("set")
    assert len(read(load("set", group_column="scene"))[1]) == 4


def test_celeba_as_it_is_published():
    names = [f"{n:06}.jpg" for n in range(1, 5)]
    files = {
        "list_attr_celeba.txt": "4\n5_o_Clock_Shadow Bald Young \n" + "{}  1 -1  1\n{}  1  1 -1\n" * 2,
        "identity_CelebA.txt": "{} 2880\n{} 2880\n{} 17\n{} 9\n",
        "list_bbox_celeba.txt": "4\nimage_id x_1 y_1 width height\n" + "{}    95  71 226 313\n" * 4,
        "list_eval_partition.csv": "image_id,partition\n{},0\n{},0\n{},1\n{},2\n",
    }
    write(pictures_at("set/img", " ".join(names)).parent, {k: v.format(*names).encode() for k, v in files.items()})
    data = load("set", task="tags")
    assert data.classes == ("5_o_Clock_Shadow", "Bald", "Young") and data.train.y.tolist() == [[1, 0, 1], [1, 1, 0]]
    assert {split: own.tolist() for split, own in data.groups.items()} == {"train": [0, 0], "val": [1], "test": [2]}


def test_a_label_file_in_another_encoding_is_named_with_a_word():
    write(pictures_at("set", "p.png q.png"), {"labels.csv": "id,label\np,кошка\nq,собака\n".encode("cp1251")})
    assert "read labels.csv as Windows-1252, as in 'êîøêà'; if that is wrong, give encoding=" in str(load("set").notes)
    data = load("set", encoding="Windows-1251")
    assert by_path(data)["p.png"] == ("train", "кошка") and not any("Windows" in note for note in data.notes)
    assert "  собака\n" in tinyfeed("info", "set", "--encoding", "cp1251").stdout
    with pytest.raises(UsageError, match="`encoding` is 'rot13'"):
        load("set", encoding="rot13")


def test_a_parquet_file_with_several_columns_of_pictures():
    def table(*titles):
        columns = {title: [picture(n + 10 * place) for n in NUMBERS] for place, title in enumerate(titles)}
        pyarrow.parquet.write_table(pyarrow.table(columns | {"label": PETS}), "a.parquet")
        return "a.parquet"

    assert min(read(load(table("mask", "scan")))[0]) == 11
    with pytest.raises(DatasetError, match="several columns of pictures: left eye, right eye"):
        load(table("left eye", "right eye"))

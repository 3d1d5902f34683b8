import json
import random
import shutil

import pytest

from datasets import DatasetError, load
from test.support.sources import by_path, pictures_at, write

LABELS = {"007": "pug", "12": "café crème", "3": "pug", "my dog": "café crème"}
EXPECTED = {f"images/{name}.jpg": ("train", label) for name, label in LABELS.items()}


def rows(form):
    return "".join(
        form.format(name=name, label=label, n=n, hot=int(label == "pug"), cold=int(label != "pug")) + "\n"
        for n, (name, label) in enumerate(LABELS.items())
    )


FORMS = {
    "labels.csv": "id,breed\n" + rows("{name},{label}"),
    "suffix.csv": "Label,File Name\n" + rows("{label},{name}.JPG"),
    "bare.tsv": rows("{name}.jpg\t{label}"),
    "windows.csv": "path,class\n" + rows(r"C:\Users\me\images\{name}.jpg,{label}"),
    "pandas.csv": ",id,label,width\n" + rows("{n},{name},{label},4{n}"),
    "excel.csv": "Bild;Rasse\n" + rows("{name};{label}").replace("007", "7"),
    "twice.csv": "image,class_id,class_name\n" + rows("{name},{hot},{label}") * 2,
    "list.txt": rows("images/{name}.jpg {label}"),
    "images/metadata.csv": "file_name,text,label\n" + rows('{name}.jpg,"a dog, no. {n}",{label}'),
    "images/metadata.jsonl": "".join(
        json.dumps({"file_name": f"{n}.jpg", "label": y}) + "\n" for n, y in LABELS.items()
    ),
    "images/_classes.csv": "filename, pug, café crème, Unlabeled\n" + rows("{name}.jpg, {hot}, {cold}, 0"),
}


@pytest.fixture
def photos():
    return write(
        "set", {path: (pictures_at("made", f"{n}.png") / f"{n}.png").read_bytes() for n, path in enumerate(EXPECTED)}
    )


@pytest.mark.parametrize("name", FORMS)
def test_each_form_is_found_or_may_be_given(name, photos):
    assert by_path(load(photos, labels=write("elsewhere", {name: FORMS[name].encode()}) / name)) == EXPECTED
    assert by_path(load(write(photos, {name: FORMS[name].encode()}))) == EXPECTED


@pytest.mark.parametrize("seed", range(40))
def test_a_file_as_spreadsheets_save_it(seed, photos):
    rng = random.Random(seed)
    mark, quote, order = rng.choice(",;\t|"), rng.choice(["", '"']), rng.choice([1, -1])
    header = rng.choice([[], [("ID", "LABEL")], [("Datei", "Rasse")], [("image_id", "Class")]])
    table = header + [(name + rng.choice(["", ".jpg"]), label) for name, label in LABELS.items()]
    lines = [
        (mark + rng.choice(["", " "]) * (not quote)).join(quote + cell + quote for cell in row[::order])
        for row in table
    ]
    lines.insert(rng.randrange(len(lines)), rng.choice(["", mark]))
    lines.insert(0, rng.choice(["", "My dogs", f"Export of 2024{mark}", f"sep={mark}"]))
    text = rng.choice(["\n", "\r\n", "\r"]).join(lines).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    assert by_path(load(write(photos, {"labels.csv": text}))) == EXPECTED


def labelled(folders, files, **options):
    source = write(pictures_at("set", folders), {name: text.encode() for name, text in files.items()})
    return {path: " ".join(found) for path, found in by_path(load(source, **options)).items()}


def test_what_has_no_partner_is_counted_and_named(capsys):
    found = labelled("1.png 2.png 3.png 4.png", {"labels.csv": "id,label\n1,Cat\n2,cat\n8,dog\n9,dog\n4,\n"})
    said = capsys.readouterr().err
    assert found == {"1.png": "train Cat", "2.png": "train Cat"}
    assert "2 images (3.png, 4.png)" in said and "2 rows of the label files have no picture: 8, 9" in said


def test_kaggles_layout_in_zips(capsys):
    for split in ("train", "test"):
        shutil.make_archive(f"set/{split}", "zip", pictures_at(split, f"{split}/"))
    write("set", {"trainLabels.csv": b"id,label\n0,a\n1,b\n", "sampleSubmission.csv": b"id,label\n0,a\n1,a\n"})
    assert by_path(load("set")) == {"train.zip/train/0.png": ("train", "a"), "train.zip/train/1.png": ("train", "b")}
    assert "left out the folder test.zip (2 images)" in capsys.readouterr().err


def test_tiny_imagenet():
    files = {"val/val_annotations.txt": "0.png\tn2\t0\t0\t7\t7\n1.png\tn1\t1\t0\t7\t6\n", "wnids.txt": "n1\nn2\n"}
    files["train/n1/n1_boxes.txt"] = "0.png\t0\t0\t7\t7\n1.png\t1\t0\t7\t7\n"
    found = labelled("train/n1/images/ train/n2/images/ val/images/ test/images/", files)
    assert len(found) == 6 and (found["val/images/0.png"], found["train/n1/images/0.png"]) == ("val n2", "train n1")


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "a/0.png 0\nb\\0.png 1\n", "test.txt": "a/1.png 0\nb/1.png 1\n"},
        {"meta/train.txt": "a/0\nb/0\n", "meta/test.txt": "a/1\nb/1\n"},
        {"all.csv": "path,label,set\na/0.png,a,TRAIN\nb/0.png,b,train\na/1.png,a,Testing\nb/1.png,b,test\n"},
    ],
)
def test_lists_give_the_splits(files):
    assert labelled("a/ b/", files) == {
        "a/0.png": "train a",
        "b/0.png": "train b",
        "a/1.png": "test a",
        "b/1.png": "test b",
    }


def test_a_table_beside_class_folders_is_taken_only_if_its_labels_run_across_them():
    breeds = "file,breed\ncat/0.png,manx\ncat/1.png,rex\ndog/0.png,pug\ndog/1.png,pug\n"
    with pytest.raises(DatasetError, match=r"other labels than the class folders.*labels='info\.csv'.*class_level=1"):
        labelled("cat/ dog/", {"info.csv": breeds})
    assert labelled("", {}, labels="info.csv")["cat/1.png"] == "train rex"
    across = breeds.replace("breed", "label").replace("rex", "pug")
    assert labelled("", {"info.csv": across})["cat/1.png"] == "train pug"
    assert labelled("", {}, class_level=1)["cat/1.png"] == "train cat"


def test_a_changed_label_file_outside_the_source_is_read_anew():
    for label in "ab":
        write(".", {"mine.csv": f"0.png,{label}\n1.png,z\n".encode()})
        assert labelled("x/", {}, labels="mine.csv")["x/0.png"] == f"train {label}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n0,a\n1,b\n0,b\n", r"0\.png has two labels, 'a' and, in line 4"),
        ("id,a,b\n0,1,1\n1,0,1\n", "multi-label data: line 2"),
        ("id,label\n0,a;b\n1,b\n", "multi-label data"),
        ("id,label\n0,a b\n1,b\n2,a\n", "multi-label data"),
        ("id,label\n0,\"['a', 'b']\"\n1,b\n", "multi-label data"),
        ("id,label\n0,a\n1,b,c\n", "3 values in line 3"),
        ("id,colour,shape\n0,a,x\n1,a,y\n2,b,y\n", "label_column='colour' or label_column='shape'"),
        ("id,label,split\n0,a,train\n1,b,later\n", "the split 'later' in line 3"),
    ],
)
def test_what_is_in_doubt_is_refused(text, message):
    with pytest.raises(DatasetError, match=message):
        labelled("x/ x/2.png", {"labels.csv": text})


def test_a_column_by_name_or_number_and_a_name_that_fits_two_pictures():
    files = {"labels.csv": "id,colour,shape\n0,a,x\n1,a,y\n"}
    for column in ("Shape", 3):
        assert labelled("x/", files, label_column=column) == {"x/0.png": "train x", "x/1.png": "train y"}
    with pytest.raises(DatasetError, match=r"may be x/0\.png or y/0\.png"):
        labelled("y/", files, label_column=3)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("{}.png pug", "my dog.png shih tzu", "shih tzu"),
        ("{}.png stage 1", "my dog.png stage 2", "stage 2"),
        ("{}.png,dog,pug", "my dog.png,dog,rex", None),
    ],
)
def test_the_first_rows_of_a_sorted_table_do_not_speak_for_the_rest(first, last, expected):
    write("set", {"images/my dog.png": (pictures_at("made", "0.png") / "0.png").read_bytes()})
    files = {"labels.txt": "\n".join([*(first.format(n % 2) for n in range(1100)), last])}
    if expected:
        assert labelled("images/", files)["images/my dog.png"] == f"train {expected}"
    else:
        with pytest.raises(DatasetError, match="several columns"):
            labelled("images/", files)


def test_groups_that_begin_late_in_a_table():
    text = "id,label,group\n" + "0,a,\n" * 1100 + "1,b,p\n"
    assert load(write(pictures_at("set", "images/"), {"labels.csv": text.encode()})).groups["train"].tolist() == [0, 1]

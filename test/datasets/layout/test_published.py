"""Sources in the layouts of published sets: each is read rightly, or refused with advice that works."""

import ast
import csv
import json
import re
import shutil
from pathlib import Path

import pytest

from datasets import DatasetError, load
from datasets.loading import plan_of
from datasets.tables.manifest import as_manifest
from test.support.sources import by_path, pictures_at, write

VOC = "<annotation><object><name>{}</name><bndbox><xmin>1</xmin></bndbox></object></annotation>"
COCO = {
    "images": [{"id": n, "file_name": f"{n}.png"} for n in (0, 1)],
    "annotations": [{"image_id": n, "category_id": n, "bbox": [0, 0, 1, 1]} for n in (0, 1)],
    "categories": [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}],
}
FLAT, CLASSES = "images/p.png images/q.png images/r.png images/s.png", "a/p.png a/q.png b/r.png b/s.png"
SPLIT = "p train a, q test a, r train b, s test b"
WHOLE = SPLIT.replace("test", "train")
LABELS = "id,label\np,a\nq,a\nr,b\ns,b\n"
MIXED, MIXED_ROWS = "train/a/p.png train/b/r.png val/q.png val/s.png", SPLIT.replace("test", "val")
PETS = {
    "annotations/list.txt": "#Image CLASS-ID SPECIES BREED ID\n#ID: 1:37\np 1 1 1\nq 1 1 1\nr 2 1 2\ns 2 1 2\n",
    "annotations/trainval.txt": "p 1 1 1\nr 2 1 2\n",
    "annotations/test.txt": "q 1 1 1\ns 2 1 2\n",
    "annotations/xmls/p.xml": VOC.format("cat"),
    "annotations/README": "The pets",
    "images/p.mat": "\0",
}
PET_PICTURES = FLAT + " images/unlisted.png " + FLAT.replace("images", "annotations/trimaps")
CUB = {
    "image_class_labels.txt": "1 1\n2 1\n3 2\n4 2\n",
    "classes.txt": "1 a\n2 b\n",
    "train_test_split.txt": "1 1\n2 0\n3 1\n4 0\n",
    "bounding_boxes.txt": "".join(f"{n} 60.0 2{n}.0 325.0 30{n}.0\n" for n in range(1, 5)),
    "attributes/image_attribute_labels.txt": "".join(f"{n} {k} {k % 2} 3 2.{n}\n" for n in range(1, 5) for k in (1, 2)),
    "parts/part_locs.txt": "".join(f"{n} {k} 3{n}.0 1{k}.0 1\n" for n in range(1, 5) for k in (1, 2)),
    "parts/parts.txt": "1 back\n2 beak\n",
}


def numbered(paths):
    return {"images.txt": "".join(f"{n} {path}\n" for n, path in enumerate(paths.split(), 1))}


# The pictures, the other files, the options, each row's stem, split and class, and what a note must say.
READ = {
    "Oxford's pets": (
        PET_PICTURES,
        PETS,
        {"label_column": 2},
        SPLIT.replace(" a", " 1").replace(" b", " 2"),
        "4 masks",
    ),
    "CUB-200": (CLASSES + " segmentations/a/p.png", CUB | numbered(CLASSES), {}, SPLIT, "1 masks"),
    "CUB-200 with no class folders": (FLAT, CUB | numbered(FLAT), {}, SPLIT, ""),
    "keys that are also other pictures' names": (
        "4.png 3.png 2.png 1.png",
        CUB | numbered("4.png 3.png 2.png 1.png"),
        {},
        "4 train a, 3 test a, 2 train b, 1 test b",
        "",
    ),
    "Food-101": (
        CLASSES,
        {"meta/train.txt": "a/p\nb/r\n", "meta/test.txt": "a/q\nb/s\n", "meta/labels.txt": "An a\nThe b\n"}
        | {"meta/classes.txt": "a\nb\n", "meta/train.json": '{"a": ["a/p"], "b": ["b/r"]}'},
        {},
        SPLIT,
        "",
    ),
    "MIT's scenes": (
        CLASSES + " a/spare.png",
        {"TrainImages.txt": "a/p.png\nb/r.png", "TestImages.txt": "a/q.png\nb/s.png"},
        {},
        SPLIT,
        "left out 1 images that are in no list of a split: a/spare.png",
    ),
    "only a test list": (CLASSES, {"testing_list.txt": "a/q.png\nb/s.png"}, {}, SPLIT, "taken for train"),
    "UCF's lists": (
        CLASSES,
        {"trainlist01.txt": "a/p.png 1\nb/r.png 2", "testlist01.txt": "a/q.png\nb/s.png"},
        {},
        SPLIT,
        "",
    ),
    "trainval beside its parts": (
        CLASSES,
        {"trainval.txt": "p\nq\nr\ns", "train.txt": "p\nr", "val.txt": "q\ns"},
        {},
        MIXED_ROWS,
        "",
    ),
    "a list that takes val out of train": (
        "train/a/p.png train/a/q.png train/b/r.png train/b/s.png",
        {"val.txt": "q.png\ns.png"},
        {},
        MIXED_ROWS,
        "",
    ),
    "lists with no suffix": (
        CLASSES,
        {"train": "p\nr", "set.test": "q\ns", "train.json": '{"rate": 1}'},
        {},
        SPLIT,
        "",
    ),
    "a table of yes and no": (CLASSES, numbered(CLASSES) | {"is_test.txt": "1 0\n2 1\n3 0\n4 1"}, {}, SPLIT, ""),
    "test by the numbers that train's list has": (
        MIXED.replace("val", "test"),
        {"train.txt": "a/p.png 0\nb/r.png 1", "test.txt": "q.png 0\ns.png 1"},
        {},
        SPLIT,
        "",
    ),
    "a folder of masks for each class": (CLASSES + " a_masks/p.png b_masks/r.png", {}, {}, WHOLE, "2 masks"),
    "splits as JSON": (CLASSES, {"splits.json": '{"train": ["p", "r"], "test": ["q", "s"]}'}, {}, SPLIT, ""),
    "labels as JSON": (
        FLAT,
        {"labels.json": '{"p.png": "a", "q.png": "a", "r.png": "b", "s.png": "b"}'},
        {},
        WHOLE,
        "",
    ),
    "CelebA's partition": (
        FLAT,
        {"labels.csv": LABELS, "list_eval_partition.txt": "p.png 0\nq.png 2\nr.png 0\ns.png 2\n"},
        {},
        SPLIT,
        "",
    ),
    "lists beside a label file that is given": (
        FLAT,
        {"mine.csv": LABELS, "train.txt": "p\nr", "test.txt": "q\ns"},
        {"labels": "mine.csv"},
        SPLIT,
        "",
    ),
    "lists under a level that is given": (
        CLASSES,
        {"train.txt": "p\nr", "test.txt": "q\ns"},
        {"class_level": 1},
        SPLIT,
        "",
    ),
    "Kaggle's ImageNet": (
        MIXED + " test/t.png test/u.png test/v.png",
        {"LOC_val_solution.csv": "ImageId,PredictionString\nq,a 1 1 6 4 a 2 2 3 3\ns,b 1 1 6 5\n"}
        | {"LOC_sample_submission.csv": "ImageId,PredictionString\nt,a 1 1 2 2\nu,a 1 1 2 2\n"}
        | {"ImageSets/train_cls.txt": "a/p 1\nb/r 2\n", "ImageSets/test.txt": "t 1\nu 2\nv 3\n"}
        | {"LOC_synset_mapping.txt": "a ant, emmet\nb bee\n", "Annotations/val/q.xml": VOC.format("a")},
        {},
        MIXED_ROWS,
        "a sample submission",
    ),
    "val by number, and a list of classes": (
        MIXED,
        {"val.txt": "q.png 0\ns.png 1", "classes.txt": "a\nb"},
        {},
        MIXED_ROWS,
        "",
    ),
    "val beside the classes": (MIXED.replace("train/", ""), {"val.csv": "id,label\nq,a\ns,b"}, {}, MIXED_ROWS, ""),
    "train by a table, and test in folders": (
        "train/images/p.png train/images/r.png test/a/q.png test/b/s.png",
        {"train.csv": "id,label\np,a\nr,b"},
        {},
        SPLIT,
        "",
    ),
    "a test folder beside another, by one table": (
        "all/p.png all/r.png test/q.png test/s.png",
        {"labels.csv": LABELS},
        {},
        SPLIT,
        "",
    ),
    "Kaggle's test.csv": (
        FLAT + " images/t.png",
        {"train.csv": LABELS, "test.csv": "id,label\nt,\n", "sample_submission.csv": "id,label\nt,a"},
        {},
        WHOLE,
        "images/t.png",
    ),
    "Imagenette's noisy labels": (
        "train/a/p.png train/b/r.png val/a/q.png val/b/s.png",
        {"noisy.csv": "path,noisy_labels_0,noisy_labels_50,is_valid\ntrain/a/p.png,a,b,False\nval/b/s.png,b,b,True"},
        {},
        MIXED_ROWS,
        "",
    ),
    "credits beside class folders": (
        CLASSES,
        {"credits.csv": "file,photographer\np.png,x\nq.png,x\nr.png,x\ns.png,y", "labels.json": '{"0": "a", "1": "b"}'},
        {},
        WHOLE,
        "not taken from credits.csv",
    ),
    "captions beside class folders": (
        CLASSES,
        {"metadata.jsonl": '{"file_name": "a/p.png", "text": "an a"}'},
        {},
        WHOLE,
        "",
    ),
    "boxes of the folders' classes": (
        CLASSES,
        {"boxes/p": VOC.format("a"), "boxes/r": VOC.format("b")},
        {},
        WHOLE,
        "not used",
    ),
    "a number, a name and a split": (
        FLAT,
        {"all.txt": "p.png 0 a train\nq.png 0 a test\nr.png 1 b train\ns.png 1 b test"},
        {},
        SPLIT,
        "",
    ),
    "the label first": (FLAT, {"list.txt": "a p.png\na q.png\nb r.png\nb s.png"}, {}, WHOLE, ""),
    "a number in a class's name": (
        FLAT,
        {"list.txt": "p.png stage 1\nq.png stage 1\nr.png stage 2\ns.png stage 2"},
        {},
        WHOLE.replace(" a", " stage 1").replace(" b", " stage 2"),
        "",
    ),
    "masks in each class": (CLASSES + " a/masks/p.png b/masks/r.png", {}, {}, WHOLE, "2 masks"),
    "masks by suffix": (CLASSES + " a/p_mask.png a/p_mask_1.png b/r.depth.png", {}, {}, WHOLE, "1 depth maps"),
    "all thumbnails in one folder": (CLASSES + " thumbs/p.png thumbs/r.png", {}, {}, WHOLE, "2 thumbnails"),
    "MVTec's ground truth": (CLASSES + " ground_truth/b/r_mask.png", {}, {}, WHOLE, "1 masks"),
    "face masks": ("mask/0.png no_mask/0.png", {}, {}, "0 train mask, 0 train no_mask", ""),
    "masks among other goods": (
        "masks/0.png hats/0.png ties/0.png",
        {},
        {},
        "0 train masks, 0 train hats, 0 train ties",
        "",
    ),
    "a lone class": (
        "cats/p.png",
        {"README.txt": "p is a cat", "sizes.csv": "file,width\np.png,4"},
        {},
        "p train cats",
        "",
    ),
    "lookalikes": ("Jr/p.png Jr./q.png", {}, {}, "p train Jr, q train Jr.", "look alike, and are kept apart"),
    "wide letters": (FLAT, {"labels.csv": "id,label\np,a\nq,\uff41"}, {}, "p train a, q train \uff41", "look alike"),
    "a line break in a label": (FLAT, {"labels.csv": 'id,label\np,"a\nb"\nq,a b'}, {}, "p train a b, q train a b", ""),
}


def source(pictures, files):
    return write(pictures_at("set", pictures), {name: text.encode() for name, text in files.items()})


def rows_of(data):
    return sorted(f"{Path(path).stem} {split} {label}" for path, (split, label) in by_path(data).items())


@pytest.mark.parametrize("case", READ)
def test_what_is_read(case, capsys):
    pictures, files, options, expected, said = READ[case]
    data = load(source(pictures, files), **options)
    assert rows_of(data) == sorted(expected.split(", ")) and said in capsys.readouterr().err
    Path("plan.csv").write_bytes(as_manifest(plan_of("set", **options)))
    again = load("set", labels="plan.csv")
    assert (again.fingerprint, again.classes) == (data.fingerprint, data.classes)


def test_a_split_that_is_still_packed():
    shutil.make_archive(
        source("train/a/p.png train/b/r.png", {}) / "test", "zip", pictures_at("rest", "a/q.png b/s.png")
    )
    assert rows_of(load("set")) == sorted(SPLIT.split(", "))


MANY = " ".join(f"images/p{n}.png" for n in range(30))


def column(name, value):
    return {"labels.csv": f"id,{name}\n" + "".join(f"p{n},{value(n)}\n" for n in range(30))}


# The pictures, the other files, and what the refusal must say.
REFUSED = {
    "YOLO": (
        "train/images/ valid/images/",
        {"train/labels/0.txt": "0 .5 .5 .2 .3", "data.yaml": "nc: 1"},
        "detection.*YOLO",
    ),
    "YOLO in other folders": (
        "day/p.png night/q.png",
        {"day/p.txt": "0 .5 .5 .2 .3\n1 .5 .5 .1 .1"},
        "detection.*YOLO",
    ),
    "Pascal VOC": (
        "JPEGImages/ SegmentationClass/",
        {
            "Annotations/0.xml": VOC.format("a"),
            "ImageSets/Main/a_train.txt": "0 1\n1 -1",
            "ImageSets/Main/train.txt": "0\n1",
        },
        "detection.*Pascal VOC",
    ),
    "COCO": ("train2017/", {"annotations/instances_train2017.json": json.dumps(COCO)}, "detection.*COCO"),
    "Roboflow's COCO": (
        "train/ valid/",
        {"train/_annotations.coco.json": json.dumps(COCO, indent=1)},
        "detection.*COCO",
    ),
    "LabelMe": ("images/", {"images/0.json": '{"shapes": [{"label": "a"}]}'}, "detection or segmentation"),
    "boxes in CSV": ("images/", {"a.csv": "filename,class,xmin,ymin\n0.png,a,1,1\n0.png,b,2,2"}, "for detection"),
    "boxes on the hub": (
        "train/",
        {"train/metadata.jsonl": '{"file_name": "0.png", "objects": {"bbox": [[1]]}}'},
        "detection",
    ),
    "images and masks": ("train/images/ train/masks/ test/images/ test/masks/", {}, "segmentation"),
    "a list for each class": (FLAT, {"a.txt": "p\nq", "b.txt": "r\ns"}, "gives a label to none"),
    "an empty column of breeds": (FLAT, {"train.csv": "file,breed\np.png,\nq.png,"}, "gives a label to none"),
    "splits as YAML": (CLASSES, {"splits.yaml": "test: [q, s]"}, r"splits\.yaml may hold"),
    "a column with an unknown split": (FLAT, {"all.csv": "id,label,stage\np,a,train\nq,b,later"}, "the split 'later'"),
    "masks or a class": ("lungs/ masks/", {}, "may be a class or masks"),
    "Oxford's pets": (PET_PICTURES, PETS, "several columns"),
    "Oxford's flowers": ("jpg/", {"imagelabels.mat": "\0", "setid.mat": "\0"}, r"imagelabels\.mat may hold labels"),
    "Stanford's dogs": (CLASSES, {"lists/test_list.mat": "\0"}, r"test_list\.mat may hold labels or splits"),
    "a workbook": (FLAT, {"patients.xlsx": "\0"}, r"patients\.xlsx"),
    "a label beside each picture": ("images/", {"images/0.cls": "1", "images/1.cls": "0"}, "file of labels for each"),
    "labels by line": (FLAT, {"labels.txt": "0\n0\n1\n1\n"}, r"labels\.txt names none of the pictures"),
    "only the names of classes": (FLAT, {"classes.txt": "a\nb"}, "names classes, but nothing says"),
    "an empty label file": (CLASSES, {"labels.csv": ""}, r"labels\.csv has no rows"),
    "labels of other pictures": (CLASSES, {"labels.csv": "file,label\nx.png,a\ny.png,b"}, "first row has 'x.png'"),
    "lists of other pictures": (CLASSES, {"train.txt": "x.png", "test.txt": "y.png"}, "names none of the pictures"),
    "a correction": (CLASSES, {"fixes.csv": "file,label\np.png,b"}, r"a/p\.png is 'b' there"),
    "DTD's ten splits": (
        CLASSES,
        {"train1.txt": "p\nr", "test1.txt": "q\ns", "train2.txt": "q\ns", "test2.txt": "p\nr"},
        r"labels=\['test1.txt', 'train1.txt'\]",
    ),
    "Aircraft's three kinds of label": (
        FLAT,
        {"family_train.txt": "p a\nr b", "family_test.txt": "q a\ns b", "variant_train.txt": "p x 1\nr y 2 z"},
        r"labels=\['family_test.txt', 'family_train.txt'\]",
    ),
    "a list that goes against the folders": (
        "train/a/ train/b/ test/a/",
        {"train.txt": "test/a/0.png"},
        "its folder is of test",
    ),
    "a partial list of train": (CLASSES, {"train.txt": "p\nr"}, "2 others are in no list"),
    "a list of no known split": (CLASSES, {"holdout.txt": "q\ns"}, "not for which split"),
    "a table of no known split": (
        FLAT,
        {"train.csv": "id,label\np,a\nr,b", "other.csv": "id,label\nq,a\ns,b"},
        "in no split",
    ),
    "a folder of no known split": (
        "train/a/ train/b/ holdout/a/ holdout/b/",
        {},
        "folder holdout .* named as no split",
    ),
    "test beside the classes": ("a/ b/ test/", {}, "a class, or a split with no labels"),
    "test inside each class": ("a/ b/ a/test/ b/test/", {}, "lies in a folder named test"),
    "two splits beside other folders": ("train/ test/ a/ b/", {}, "a class, or a split"),
    "two folders of one split": (
        "train/a/ training/a/",
        {"all.csv": "path,label\ntrain/a/0.png,x"},
        "two train splits",
    ),
    "a list of names against the folders": (
        "train/a/p.png train/b/r.png test/a/q.png",
        {"test.txt": "q\nr"},
        "its folder is of train",
    ),
    "splits by number": (FLAT, {"all.csv": "id,label,split\np,a,0\nq,b,1"}, "the split '0' in line 2"),
    "splits in the names": ("a/train_1.png a/test_1.png b/train_2.png", {}, "their names speak of splits"),
    "val in other terms": (MIXED, {"val.csv": "id,label\nq,0\ns,1"}, "val split shares no class"),
    "a quote that stays open": (FLAT, {"labels.csv": 'id,label\np,a\nq,"a\nr,b\n'}, "never closed, after line 2"),
    "prices": (MANY, column("price", lambda n: 1.5 + n // 2 + n % 3 / 8), "numbers in column price"),
    "whole prices": (MANY, column("price", lambda n: 100 + 50 * (n % 25)), "numbers in column price"),
    "prices as labels": (MANY, column("label", lambda n: 1.5 + n % 25), "label_column='label' if they are classes"),
    "captions as labels": (MANY, column("label", lambda n: f"photo no{n}"), "in place of each, or give label_column"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_refused_has_advice_that_works(case):
    pictures, files, message = REFUSED[case]
    with pytest.raises(DatasetError, match=message) as caught:
        load(source(pictures, files))
    for name, value in re.findall(r"\b(labels|label_column|class_level)=(\[.*?\]|'.*?'|\d+)", str(caught.value)):
        if value != "'plan.csv'":
            assert load("set", **{name: ast.literal_eval(value)}).splits
    header, *rows = csv.reader(as_manifest(plan_of("set")).decode().splitlines())
    filled = {path: ("train", "xy"[n % 2]) for n, (path, *_) in enumerate(rows)}
    Path("plan.csv").write_text("path,split,label\n" + "".join(f"{p},{s},{y}\n" for p, (s, y) in filled.items()))
    assert header[:3] == ["path", "split", "label"] and by_path(load("set", labels="plan.csv")) == filled


@pytest.mark.parametrize(
    ("case", "old", "new"),
    [
        ("a list of no known split", "holdout.txt", {"holdout_test.txt": "q\ns"}),
        ("a table of no known split", "other.csv", {"other.csv": "id,label,split\nq,a,test\ns,b,test"}),
        (
            "an empty label file",
            "labels.csv",
            {"labels.csv": "id,label,split\n" + re.sub(r"(\w) (\w+) (\w)(, )?", r"\1,\3,\2\n", SPLIT)},
        ),
    ],
)
def test_advice_to_edit_a_file_works(case, old, new):
    (source(*REFUSED[case][:2]) / old).unlink()
    assert rows_of(load(source("", new))) == sorted(SPLIT.split(", "))


@pytest.mark.parametrize("name", ["price", "remark"])
def test_a_label_column_is_advised_only_where_it_helps(name):
    with pytest.raises(DatasetError, match="column named `label`"):
        load(source(MANY, column(name, lambda n: n + 0.5 if name == "price" else f"photo no{n}")))
    assert load(source("", column(f"{name},label", lambda n: f"{n}.5,{n % 2}"))).classes == ("0", "1")


@pytest.mark.parametrize("values", [lambda n: n % 25, lambda n: n % 10 / 2, lambda n: f"size {n % 25}"])
def test_whole_numbers_and_a_few_fractions_are_classes(values):
    assert len(load(source(MANY, column("age", values))).classes) == len({values(n) for n in range(30)})

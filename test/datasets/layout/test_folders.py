"""Folders as people really have them."""

import shutil

import pytest

from datasets import DatasetError, load
from extra.trainer import fit
from test.support.sources import by_path, pictures_at

BOTH = {"train": "a b", "test": "a b"}
# The folders, the options, each split's classes, and what the notes must say.
CASES = {
    "wrappers": ("x/y/train/a/ x/y/train/b/ x/y/test/a/ x/y/test/b/", {}, BOTH, ""),
    "a wrapper with a split's word": (
        "training_data/train/a/ training_data/test/a/",
        {},
        {"train": "a", "test": "a"},
        "",
    ),
    "wrappers below": ("train/images/a/ train/images/b/ test/test/a/ test/test/b/", {}, BOTH, ""),
    "wrappers in the classes": ("train/a/images/ train/b/images/ test/a/ test/b/", {}, BOTH, ""),
    "strays": ("data/train/a/ data/train/b/ data/test/a/ data/test/b/ docs/", {}, BOTH, "left out the folder docs"),
    "longer names": ("seg_train/a/ seg_train/b/ seg_test/a/ seg_test/b/ seg_pred/", {}, BOTH, "seg_pred (2 images)"),
    "joined words": ("trainset/a/ trainset/b/ TestData/a/ TestData/b/", {}, BOTH, ""),
    "the hub's words": ("train/a/ dev/a/ eval/a/", {}, {"train": "a", "val": "a", "test": "a"}, ""),
    "split below class": ("a/train/ a/test/ b/train/ b/test/", {}, BOTH, ""),
    "a class with no test": ("a/train/ a/test/ b/train/", {}, {"train": "a b", "test": "a"}, ""),
    "a word in a class": ("bullet_train/x/ bus/y/ test_tube/z/", {}, {"train": "bullet_train bus test_tube"}, ""),
    "a class named train": ("bus/ car/ train/1/ train/2/", {}, {"train": "1 2"}, "class_level=0"),
    "level 0": ("bus/ car/ train/1/ train/2/", {"class_level": 0}, {"train": "bus car train"}, ""),
    "levels": ("f/apple/gala/ f/pear/ v/kale/", {}, {"train": "f v"}, "would give 3 classes: apple, kale, pear"),
    "level 2": ("f/apple/gala/ f/pear/ v/kale/", {"class_level": 2}, {"train": "apple kale pear"}, ""),
    "level -1": ("f/apple/gala/ f/pear/ v/kale/", {"class_level": -1}, {"train": "gala kale pear"}, ""),
    "one class in test": ("train/a/x/ train/b/y/ test/a/x/", {}, {"train": "a b", "test": "a"}, ""),
    "a flat split": ("train/a/ train/b/ val/images/", {}, {"train": "a b"}, "shares no class with train"),
    "other classes": ("train/a/ train/b/ test/c/ test/d/", {}, {"train": "a b"}, "shares no class with train"),
    "parts as classes": ("part1/ part2/", {"class_level": 1}, {"train": "part1 part2"}, ""),
    "classes inside parts": ("part1/a/ part2/a/ part2/b/", {"class_level": 2}, {"train": "a b"}, ""),
    "numbered classes": (
        "stage1/ stage2/ cat_images/ dog_images/",
        {},
        {"train": "cat_images dog_images stage1 stage2"},
        "",
    ),
    "letter case": ("train/cat/ train/cat/2.png test/Cat/", {}, {"train": "cat", "test": "cat"}, "only in case"),
    "above and below, 0": ("a/train/x/ a/test/y/ b/train/x/ b/test/y/", {"class_level": 0}, BOTH, ""),
    "above and below, 1": ("p/train/a/ p/test/a/ q/train/b/ q/test/b/", {"class_level": 1}, BOTH, ""),
}


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("case", CASES)
def test_layouts(case, packed, capsys):
    folders, options, expected, said = CASES[case]
    source = pictures_at("set", folders)
    data = load(shutil.make_archive("set", "zip", source) if packed else source, **options)
    assert {split: " ".join(sorted({data.classes[n] for n in y})) for split, (_, y) in data.splits.items()} == expected
    assert said in capsys.readouterr().err
    assert all(name.lower() in path.lower().split("/") for path, (_, name) in by_path(data).items())


@pytest.mark.parametrize(
    ("folders", "old", "new"),
    [
        ("a/ b/", "set", "set/set"),
        ("train/a/ train/b/ test/a/", "set", "set/again/set"),
        ("data/a/ data/b/", "set/data", "set/data (1)"),
        ("train/a/ train/b/ test/a/", "set/train", "set/train/train"),
        ("a/ b/", "set/a", "set/a - Copy"),
    ],
)
def test_a_second_copy_is_left_out(folders, old, new, capsys):
    expected = by_path(load(pictures_at("set", folders)))
    shutil.move(shutil.copytree(old, "copy"), pictures_at(new.rpartition("/")[0], "").mkdir(exist_ok=True) or new)
    assert by_path(load("set")) == expected and "a second copy" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("p/train/a/ p/test/a/ q/train/b/ q/test/b/", "class_level=0 for p, q, or class_level=1 for a, b"),
        ("a/ b/ old/a/ old/b/", "old holds a, b again"),
        ("train/ test/", "no class folders.*`labels`"),
        ("train/a/ training/a/", "two train splits"),
        ("part1/ part2/ part3/", "part1, part2, part3 are named as parts.*`labels`, or class_level=1"),
        ("train/images_001/a/ train/images_002/b/", "named as parts.*class_level=2 for a, b"),
        ("HAM_images_part_1/ HAM_images_part_2/ docs/", "named as parts"),
        ("patient01/ patient02/", "named as parts"),
        ("left/train/x/ left/train/y/ left/val/z/ gt/train/x/ gt/train/y/ gt/val/z/", "a set for segmentation"),
    ],
)
def test_what_is_in_doubt_is_refused(folders, message):
    with pytest.raises(DatasetError, match=message):
        load(pictures_at("set", folders))


def test_a_split_of_other_classes_is_never_scored():
    with pytest.raises(DatasetError, match=r"test split .* shares no class with train"):
        fit(load(pictures_at("set", "train/a/ train/b/ test/c/ test/d/"), class_level=1))

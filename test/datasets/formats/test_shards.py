"""Parquet and WebDataset."""

import itertools
import random
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from test.support.needs import YARDSTICKS, yardstick
from test.support.processes import python
from test.support.sources import arrays, assert_holds, by_path, npz, parquet, pictures_at, png, shard

SPLITS, NAMES = arrays((3, 6, 5), (12, 6), 3), ("z", "a", "m")
FILES = {split: (list(map(png, x)), y.tolist()) for split, (x, y) in SPLITS.items()}


@yardstick("datasets")
def test_files_that_hugging_faces_datasets_writes():
    code = """
        import datasets, numpy as np
        given = np.load("given.npz")
        features = datasets.Features({"picture": datasets.Image(), "kind": datasets.ClassLabel(names=["z", "a", "m"])})
        for split in ("train", "test"):
            columns = {"picture": list(given[f"x_{split}"].transpose(0, 2, 3, 1)), "kind": given[f"y_{split}"]}
            whole = datasets.Dataset.from_dict(columns, features)
            for n in range(2):
                whole.shard(2, n, contiguous=True).to_parquet(f"set/data/{split}-0000{n}-of-00002.parquet")
    """
    npz("given.npz", SPLITS)
    python(code, env={"PYTHONPATH": YARDSTICKS})
    assert_holds(data := load("set"), SPLITS)
    assert data.classes == NAMES
    Path("set/data/train-00001-of-00002.parquet").unlink()
    with pytest.raises(DatasetError, match="one of 2 shards, but 1 are there"):
        load("set")


def test_unlabelled_rows_other_splits_and_configurations(capsys):
    parquet("set/plain/train-0.parquet", *FILES["train"], NAMES)
    parquet("set/plain/validation-0.parquet", FILES["test"][0], [-1] * 6, NAMES)
    parquet("set/plain/eval-0.parquet", FILES["test"][0], [2 - label for label in FILES["test"][1]], NAMES[::-1])
    parquet("set/plain/unsupervised-0.parquet", *FILES["test"], NAMES)
    assert_holds(load("set"), SPLITS)
    said = capsys.readouterr().err
    assert "6 unlabelled rows of val" in said and "left out plain/unsupervised-0.parquet" in said
    parquet("set/large/train-0.parquet", *FILES["train"], NAMES)
    with pytest.raises(DatasetError, match=r"several configurations: large, plain.*config='plain'"):
        load("set")
    assert_holds(load("set", config="plain"), SPLITS)


@pytest.mark.parametrize("form", ["pets.{}.parquet", "pets.v1.2.{}.snappy.parquet", "pets-00000-of-00001.{}.parquet"])
def test_a_split_between_dots(form):
    for split, columns in FILES.items():
        parquet("set/" + form.format(split), *columns, NAMES)
    assert_holds(load("set"), SPLITS)


def test_two_subsets_by_name_are_refused():
    for name in ("train_blurred", "train_sharp", "test_sharp"):
        parquet(f"set/{name}.parquet", *FILES["train" if name == "train_sharp" else "test"], NAMES)
    with pytest.raises(DatasetError, match=r"two subsets or parts of one.*config='sharp'"):
        load("set")
    assert_holds(load("set", config="sharp"), SPLITS)


def test_splits_inside_one_file():
    rows = [(split, content, y) for split, columns in FILES.items() for content, y in zip(*columns, strict=True)]
    splits, contents, labels = map(list, zip(*rows, strict=True))
    parquet("all.parquet", contents, labels, NAMES, split=splits)
    files = (((f"{s}/{n}.png", content), (f"{s}/{n}.cls", b"%d" % y)) for n, (s, content, y) in enumerate(rows))
    shard("all.tar", itertools.chain(*files))
    assert_holds(load("all.parquet"), SPLITS)
    assert_holds(load("all.tar"), SPLITS)


def test_measurements_in_parquet_are_refused():
    parquet("a.parquet", FILES["train"][0] * 2, [n % 22 + 0.25 for n in range(24)])
    with pytest.raises(DatasetError, match="22 different numbers"):
        load("a.parquet")


def test_metadata_as_parquet():
    import pyarrow.parquet

    pictures_at("set", "p.png q.png")
    pyarrow.parquet.write_table(
        pyarrow.table({"file_name": ["q.png", "p.png"], "label": ["a", "b"]}), "set/metadata.parquet"
    )
    assert by_path(load("set")) == {"p.png": ("train", "b"), "q.png": ("train", "a")}


def test_labels_as_text_as_lists_and_in_another_column():
    contents, y = FILES["train"]
    parquet("a.parquet", contents, [NAMES[label] for label in y], other=y)
    assert np.array(load("a.parquet").classes)[load("a.parquet").train.y].tolist() == [NAMES[label] for label in y]
    assert_holds(load("a.parquet", label_column="other"), {"train": SPLITS["train"]})
    parquet("b.parquet", contents, [[label, 3] for label in y])
    with pytest.raises(DatasetError, match="multi-label"):
        load("b.parquet")
    Path("c.parquet").write_bytes(Path("a.parquet").read_bytes()[:-20])
    with pytest.raises(DatasetError, match=r"c\.parquet is damaged"):
        load("c.parquet")
    without = "import sys; sys.modules['pyarrow'] = None; from datasets import load; load('b.parquet')"
    assert "needs the parquet extra" in python(without, status=1).stderr


def samples(split, label=lambda y: ("cls", b"%d\n" % y), rows=slice(None)):
    for row, (content, y) in list(enumerate(zip(*FILES[split], strict=True)))[rows]:
        yield from ((f"a.b/{row}.{ending}", part) for ending, part in (label(y), ("input.png", content)))


@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_webdataset(suffix):
    shard(f"set/train-2.{suffix}", samples("train", rows=slice(5)))
    shard(f"set/train-10.{suffix}", samples("train", rows=slice(5, None)))
    shard(f"set/test/0.{suffix}", samples("test", lambda y: ("json", b'{"width": 5, "label": %d}' % y)))
    Path("set/classnames.txt").write_text("\n".join(NAMES))
    assert_holds(data := load("set"), SPLITS)
    assert data.classes == NAMES and data.paths["test"][1] == f"test/0.{suffix}/a.b/1.input.png"


def test_a_cut_shard_and_a_sample_with_no_label(capsys):
    shard("train.tar", [*samples("train"), ("last.png", FILES["test"][0][0])])
    assert_holds(load("train.tar"), {"train": SPLITS["train"]})
    assert "1 samples with no label: last in train.tar" in capsys.readouterr().err
    Path("cut.tar").write_bytes(Path("train.tar").read_bytes()[: 20 * 1024])
    with pytest.raises(DatasetError, match=r"cut\.tar is damaged: it is cut short"):
        load("cut.tar")


@pytest.mark.parametrize("seed", range(12))
def test_keys_with_dots_and_several_pictures_in_a_sample(seed, capsys):
    rng, (contents, y) = random.Random(seed), FILES["train"]
    keys = ["a", "a.1", "a.1.2", "a.10", "scan_2.1", "scan_2.2", "x.y/b", "x.y/b.c", "c", "1.2.840.1", "1.2.840.2", "d"]
    main, others = rng.choice(["png", "rgb.png"]), rng.sample(["mask.png", "depth.png", "txt"], rng.randrange(3))
    files = []
    for key, content, label in zip(keys, contents, y, strict=True):
        own = [("cls", b"%d" % label), (main, content), *((ending, FILES["test"][0][0]) for ending in others)]
        files += [(f"{key}.{ending}", part) for ending, part in rng.sample(own, len(own))]
    shard("train.tar", files)
    assert_holds(data := load("train.tar"), {"train": SPLITS["train"]})
    assert list(data.paths["train"]) == [f"train.tar/{key}.{main}" for key in keys]
    masks = 12 * len(set(others) - {"txt"})
    assert (f"left out {masks} others" in capsys.readouterr().err) == bool(masks)

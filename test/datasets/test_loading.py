import dataclasses
import gzip
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from datasets.catalog import CATALOG
from extra.trainer.report.pages import audit_page
from test.support.processes import ROOT
from test.support.sources import (
    arrays,
    assert_holds,
    idx_files,
    image_folder,
    npz,
    pictures_at,
    publish,
    snapshot,
    write,
)

SPLITS = arrays()
FILES = idx_files(SPLITS)
DEBIANS = Path("/usr/share/datasets/fashion-mnist")


def test_a_name_that_is_also_a_folder_says_which_it_took(capsys):
    pictures_at("sample", "a/ b/")
    for given, classes, said in (
        ("sample", 10, "taken as the named set, and not as the folder here. Give ./sample"),
        (Path("sample"), 2, "taken as the folder here. Give the string 'sample'"),
    ):
        assert len(load(given).classes) == classes and said in capsys.readouterr().err
    assert len(load("./sample").classes) == 2 and not capsys.readouterr().err


def test_a_line_break_in_a_name_is_shown_as_an_escape(capsys):
    name, shown = "a\nerror: b\x1b[2J", r"a\nerror: b\x1b[2J"
    write(pictures_at("set", "x/ y/"), {f"x/{name}.png": b"no picture"})
    with pytest.raises(DatasetError) as caught:
        load("set")
    Path("set/y").rename(Path("set", name))
    data = load("set", skip_unreadable=True)
    finding = {
        "likely": True,
        "issue": "label",
        "split": "train",
        "row": 0,
        "path": name,
        "label": name,
        "suggested": name,
    }
    for text in (str(caught.value), capsys.readouterr().err, data._repr_html_(), audit_page([finding], data)):
        assert shown in text and "\nerror" not in text and "\x1b" not in text


def test_the_sample():
    data = load("sample", download=False)
    assert [np.bincount(split.y).tolist() for split in (data.train, data.test)] == [[400] * 10, [100] * 10]
    assert data.train.x.shape == (4000, 1, 28, 28) and data.classes[9] == "Ankle boot" and data.val is None
    assert all(isinstance(column, np.memmap) and not column.flags.writeable for column in data.train)
    np.testing.assert_allclose([*data.mean, *data.std], [(x := data.train.x / 255).mean(), x.std()])
    assert (ROOT / "datasets/sample/sample.npz").stat().st_size < 3e6
    assert data.fingerprint == CATALOG["sample"].fingerprint
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.classes = ()


@pytest.mark.skipif(not DEBIANS.exists(), reason="needs Debian's dataset-fashion-mnist")
def test_the_real_fashion_mnist_is_found_and_the_sample_is_part_of_it():
    full, sample = load("fashion-mnist", download=False), load("sample")
    assert full.official == "fashion-mnist"
    for whole, part in ((full.train, sample.train), (full.test, sample.test)):
        labels = {x.tobytes(): y for x, y in zip(*map(np.asarray, whole), strict=True)}
        assert [labels[x.tobytes()] for x in part.x] == part.y.tolist()


def test_a_copy_is_official_only_if_its_content_is(monkeypatch):
    publish(
        monkeypatch, "toy", FILES, fingerprint=load(npz("first.npz", SPLITS)).fingerprint, classes=tuple("abcdefghij")
    )
    copy = load(write("copy", {name: gzip.decompress(content) for name, content in FILES.items()}))
    assert (copy.official, copy.classes[0]) == ("toy", "a")
    assert load(npz("other.npz", arrays(seed=1))).official is None


@pytest.mark.parametrize("place", ["data/Toy/raw", "~/.keras/datasets/toy"])
def test_another_tools_copy_is_verified_and_spares_the_download(place, server, monkeypatch, capsys):
    server.files, folder = FILES, Path(place).expanduser()
    publish(monkeypatch, "toy", FILES, places=("Toy/raw", "toy"))
    before = snapshot(write(folder, FILES))
    assert_holds(load("toy", cache_dir="one"), SPLITS)
    assert not server.requests and snapshot(folder) == before
    write(folder, idx_files(arrays(seed=1)))
    assert_holds(load("toy", cache_dir="two"), SPLITS)
    assert len(server.requests) == 4 and "is not the published toy" in capsys.readouterr().err


def test_a_named_archive_of_pictures_as_imagenette_is(server, monkeypatch):
    for split, side in (("train", 20), ("val", 30)):
        image_folder("toy2-160", {split: arrays((3, side, 25), (4,), 2)["train"]}, ["n01", "n02"])
    write(
        "toy2-160", {"noisy_toy.csv": b"path,noisy_labels_0,noisy_labels_1,noisy_labels_5,is_valid\na,n01,n01,n01,0\n"}
    )
    server.files = {"toy.tgz": Path(shutil.make_archive("toy", "gztar", ".", "toy2-160")).read_bytes()}
    publish(monkeypatch, "toy", server.files, classes=("tench", "church"))
    data = load("toy")
    assert (data.val.x.shape, data.test, data.classes) == ((4, 3, 64, 64), None, ("tench", "church"))
    assert load("toy", size=16).train.x.shape == (4, 3, 16, 16) and len(server.requests) == 1


def test_a_wrong_download_is_not_kept(server, monkeypatch, cache):
    server.files = idx_files(arrays(seed=1))
    publish(monkeypatch, "toy", FILES)
    with pytest.raises(DatasetError, match=r"(?s)wrong sha256.*--data PATH.*--data sample"):
        load("toy")
    assert not any(path.stat().st_size > 100 for path in cache.rglob("*") if path.is_file())


def test_changes_to_a_source_are_noticed_and_replace_its_store(cache):
    image_folder("set", arrays((1, 5, 5), (6,), 2))
    old, (a, b, _) = load("set"), sorted(Path("set/train/0").iterdir())
    pixels = np.array(old.train.x)
    shutil.copy(a, "set/train/1/new.png")
    assert load("set").train.y.tolist() == [0, 0, 0, 1, 1, 1, 1]
    stamp = a.stat()
    a.write_bytes(b.read_bytes())
    os.utime(a, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    np.testing.assert_array_equal(load("set").train.x[0], pixels[1])
    b.unlink()
    assert len(load("set").train.y) == 6 and len(list(cache.rglob("*.bin"))) == 4  # with the paths and the aspects
    np.testing.assert_array_equal(old.train.x, pixels)


@pytest.mark.parametrize(
    ("source", "message"), [("cifar-10", "Did you mean cifar10"), ("a/b", "does not exist"), (".", "holds no data")]
)
def test_sources_that_are_none(source, message):
    with pytest.raises(DatasetError, match=message):
        load(source)

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from datasets import DatasetError, load, loading
from test.support.processes import NO_CHOICE, refusal, tinyfeed
from test.support.sources import arrays, assert_holds, idx_files, image_folder, npz, publish, write


def test_list_and_fetch_need_no_backend():
    env = NO_CHOICE | {"METAL": 1, "CUDA": 1}
    assert "4,000 train, 1,000 test" in tinyfeed("fetch", "sample", env=env).stdout
    states = dict(line.split()[:2] for line in tinyfeed("list", env=env).stdout.splitlines()[:-1])
    assert " ".join(states) == "mnist fashion-mnist kmnist cifar10 cifar100 imagenette shakespeare sample"
    assert (states["sample"], states["cifar10"]) == ("cached", "170MB")


def test_info():
    x = (splits := arrays())["train"][0] / 255
    said = tinyfeed("info", npz("set.npz", splits)).stdout
    assert "not official" in said and "40 images of uint8, shape (1, 28, 28)" in said
    assert f"{x.mean():.4f}" in said and f"{x.std():.4f}" in said and re.search(r"9 +4 +2  9\n", said)
    assert "official sample" in tinyfeed("info", "sample").stdout


def test_show_draws_a_row_for_each_class():
    y = np.arange(6) % 3
    npz("set.npz", {"train": (np.eye(3, dtype=np.uint8)[y, :, None, None] * np.full((8, 8), 255, np.uint8), y)})
    tinyfeed("show", "set.npz", "--out", "sheet.png")
    sheet = np.asarray(Image.open("sheet.png"))
    assert sheet[36::68, 180].tolist() == (255 * np.eye(3)).tolist() and sheet[:, :140].min() < 100


def test_verify_finds_a_flipped_byte_and_its_remedy_works():
    path = Path(load("sample").train.x.filename)
    assert "whole" in tinyfeed("verify").stdout
    content = bytearray(path.read_bytes())
    content[12345] ^= 1
    path.write_bytes(content)
    said = refusal("verify")
    assert path.name in said
    tinyfeed(*re.search(r"Run tinyfeed (.+), and", said)[1].split())
    assert load("sample").train.x.ravel()[12345] == content[12345] ^ 1


def test_clean_deletes_only_what_we_wrote(cache):
    source = npz(cache / "mine.npz", arrays())
    folder = Path(load(source).train.x.filename).parent
    load("sample")
    theirs = {"notes.txt": b"1", "sets/photos/a.bin": b"2", "downloads/mnist/film.mp4": b"3", folder / "a.txt": b"4"}
    write(cache, theirs)
    tinyfeed("clean")
    assert {path for path in cache.rglob("*") if path.is_file()} == {source, *(cache / name for name in theirs)}


def test_mistakes():
    assert "no command 'lst'" in refusal("lst")
    assert re.search(r"(?s)TINYFEED_OFFLINE.*--data PATH.*--data sample", refusal("fetch", "cifar100"))


def test_info_prints_the_plan_and_names_cannot_drive_the_terminal():
    image_folder("set", arrays((1, 4, 4), (4, 2), 2), ["\x1b[2Ja", "b"])
    write("set", {"train/\x1b]0;x\x07.png": b"junk", "train/b/\x1b[31m.png": b"junk"})
    assert "\x1b" not in refusal("info", "set")
    with pytest.raises(DatasetError, match=r"\\x1b\[31m"):
        load("set")
    done = tinyfeed("info", "set", "--skip-unreadable")
    assert "\x1b" not in done.stdout + done.stderr and "\\x1b[2Ja" in done.stdout
    assert all(
        line in done.stdout for line in ("format   image folders", "labels   the class folders", "note     left")
    )


def test_fetching_a_true_copy_makes_its_name_work_offline(monkeypatch):
    publish(monkeypatch, "toy", files := idx_files(splits := arrays()))
    tinyfeed("fetch", write("copy", files))
    assert load("toy", size=8).train.x.shape == (40, 1, 8, 8)
    shutil.rmtree("copy")
    assert_holds(load("toy"), splits)


def test_a_new_decoder_reads_a_users_source_anew_and_clean_knows_both(monkeypatch, cache):
    source = npz("set.npz", arrays())
    folders = {Path(load(name).train.x.filename).parent for name in (source, "sample")}
    monkeypatch.setattr(loading, "DECODER", loading.DECODER + 1)
    assert Path(load("sample").train.x.filename).parent in folders
    assert Path(load(source).train.x.filename).parent not in folders
    tinyfeed("clean", source)
    assert len(list(cache.glob("sets/*"))) == 1

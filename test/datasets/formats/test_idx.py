import gzip
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, load
from test.support.sources import arrays, assert_holds, idx, idx_files, write

SPLITS = arrays()
FILES = idx_files(SPLITS)
AS_PEOPLE_HAVE_THEM = {
    "as published": lambda name, content: {name: content},
    "dotted": lambda name, content: {name.replace("-idx", ".idx")[:-3]: gzip.decompress(content)},
    "unpacked, still .gz": lambda name, content: {name: gzip.decompress(content)},
    "gzipped twice": lambda name, content: {name: gzip.compress(content)},
    "in a folder of its name": lambda name, content: {f"{name[:-3]}/{name[:-3]}": gzip.decompress(content)},
    "torchvision": lambda name, content: {f"raw/{name}": content, f"raw/{name[:-3]}": gzip.decompress(content)},
    "upper case": lambda name, content: {name.upper(): content, "README.txt": b"Digits."},
}


@pytest.mark.parametrize("form", AS_PEOPLE_HAVE_THEM)
def test_every_form_gives_the_same_arrays(form):
    for name, content in FILES.items():
        write(Path.home() / "mes données", AS_PEOPLE_HAVE_THEM[form](name, content))
    assert_holds(load("~/mes données"), SPLITS)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_archives_are_told_by_their_content(kind):
    Path(shutil.make_archive("set", kind, ".", write("digits", FILES))).rename("download")
    assert_holds(load("download"), SPLITS)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "float32", "float64"])
def test_every_type(dtype):
    x, y = (np.arange(6 * 5 * 7).reshape(6, 1, 5, 7) * 37 - 500).astype(dtype), np.arange(6, dtype=dtype)
    assert_holds(load(write("set", {"train-images": idx(x[:, 0]), "train-labels": idx(y)})), {"train": (x, y)})


IMAGES, LABELS = "train-images-idx3-ubyte.gz", "train-labels-idx1-ubyte.gz"
HUGE = struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28) + bytes(100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({IMAGES: FILES[IMAGES][:-500]}, f"{IMAGES} is damaged: it is cut short"),
        ({IMAGES: gzip.decompress(FILES[IMAGES])[:-5]}, "is cut short in row 39 of 40"),
        ({IMAGES: gzip.decompress(FILES[IMAGES]) + b"x"}, "goes on after the 40 rows"),
        ({IMAGES: HUGE}, "header claims 1,683,627,180,032 bytes"),
        ({IMAGES: gzip.compress(HUGE)}, "header claims"),
        ({LABELS: idx(np.zeros(39, np.uint8))}, "40 images and 39 labels"),
        ({LABELS: b""}, "has no labels for them"),
        ({LABELS: idx(np.full(40, -1, np.int8))}, "the label -1 in row 0"),
        ({f"copy/{LABELS}": idx(np.zeros(40, np.uint8))}, "differ, but stand for the same part"),
    ],
    ids=range(9),
)
def test_damage_is_named_and_nothing_is_kept(change, message, cache):
    with pytest.raises(DatasetError, match=message):
        load(write("set", FILES | change))
    assert {path.name for path in cache.rglob("*") if path.is_file()} <= {"lock"}


@pytest.mark.parametrize("mapped", [True, False])
def test_emnist_is_turned_upright_and_its_letters_count_from_0(mapped):
    x, y = arrays(rows=(52,), classes=26)["train"]
    files = {"train-images-idx3-ubyte": idx(x[:, 0].swapaxes(1, 2)), "train-labels-idx1-ubyte": idx(np.uint8(y + 1))}
    files |= {"mapping.txt": "".join(f"{n} {64 + n} {96 + n}\n" for n in range(1, 27)).encode()} if mapped else {}
    data = load(write("set", {f"emnist-letters-{name}": content for name, content in files.items()}))
    assert_holds(data, {"train": (x, y)})
    assert (data.classes[0], data.classes[25]) == ("A", "Z")


def test_qmnists_first_column_is_the_class():
    x, y = arrays()["train"]
    labels = idx(np.c_[y, np.full((40, 7), 300)].astype(np.int32))
    files = {"qmnist-train-images-idx3-ubyte": idx(x[:, 0]), "qmnist-train-labels-idx2-int": labels}
    assert_holds(load(write("set", files)), {"train": (x, y)})

import os
import pickle
import shutil
import struct
from pathlib import Path

import pytest

from datasets import DatasetError, load
from test.support.sources import arrays, assert_holds, cifar_files, write

TEN, HUNDRED = arrays((3, 32, 32)), arrays((3, 32, 32), (100, 100), 100)


@pytest.mark.parametrize("binary", [False, True])
def test_cifar10_as_a_folder_and_an_archive(binary):
    folder = write("cifar-10-batches", cifar_files(TEN, binary=binary) | {"readme.html": b"<meta>"})
    for source in (folder, shutil.make_archive("cifar", "gztar", ".", folder)):
        assert_holds(data := load(source), TEN)
        assert data.classes == tuple(f"class{i}" for i in range(10)) and data.official is None


@pytest.mark.parametrize("binary", [False, True])
def test_cifar100_fine_and_coarse(binary):
    folder = write("set", cifar_files(HUNDRED, binary=binary, hundred=True))
    assert_holds(fine := load(folder), HUNDRED)
    assert_holds(coarse := load(folder, coarse=True), {split: (x, y // 5) for split, (x, y) in HUNDRED.items()})
    assert (fine.classes[-1], coarse.classes[-1]) == ("fine_class99", "coarse_class19")


def test_the_pickles_of_python_2():
    def text(content):
        return b"T" + struct.pack("<i", len(content)) + content

    x, y = TEN["test"]
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x14M\x00\x0c\x86"
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in y) + b"e"
    batch = b"\x80\x02}(" + text(b"data") + array + dtype + b"\x89" + text(x.tobytes()) + b"tb"
    assert_holds(load(write("set", cifar_files(TEN) | {"test_batch": batch + text(b"labels") + labels + b"u."})), TEN)


def test_a_pickle_runs_no_code():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    with pytest.raises(DatasetError, match=r"data_batch_2 asks for posix\.mkdir"):
        load(write("set", cifar_files(TEN) | {"data_batch_2": pickle.dumps({b"data": Trap()})}))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("binary", "change", "message"),
    [
        (False, {"data_batch_3": b""}, "lacks data_batch_3"),
        (False, {"test_batch": cifar_files(TEN)["test_batch"][:-9]}, "test_batch is damaged"),
        (False, {"test_batch": b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40)}, "claims 1,099,511,627,776 bytes"),
        (False, {"test_batch": pickle.dumps([1])}, "not a CIFAR dictionary"),
        (True, {"test_batch.bin": bytes([1]) * 5000}, "not a whole number of rows"),
        (True, {"test_batch.bin": bytes([10]) * 3073}, "label 10, but there are 10 classes"),
    ],
    ids=range(6),
)
def test_damage_is_named(binary, change, message):
    with pytest.raises(DatasetError, match=message):
        load(write("set", cifar_files(TEN, binary=binary) | change))

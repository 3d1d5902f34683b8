import io
import zipfile

import numpy as np
import pytest

from datasets import DatasetError, load
from test.support.sources import arrays, assert_holds, npz

COLOUR, GREY = arrays((3, 9, 12)), arrays()


@pytest.mark.parametrize(
    ("splits", "form"),
    [
        (COLOUR, lambda x: x),
        (COLOUR, lambda x: x.transpose(0, 2, 3, 1)),
        (COLOUR, np.asfortranarray),
        (GREY, lambda x: x[:, 0]),
        (GREY, lambda x: x[:, 0, :, :, None]),
        (GREY, lambda x: x.reshape(len(x), -1)),
    ],
    ids=["NCHW", "NHWC", "Fortran", "NHW", "NHW1", "flat"],
)
def test_layouts(splits, form):
    assert_holds(load(npz("set.npz", {name: (form(x), y[:, None]) for name, (x, y) in splits.items()})), splits)


def test_class_names_and_big_endian_floats():
    x, y = COLOUR["train"]
    np.savez_compressed("set.npz", images=x.astype(">f4"), labels=y, classes=list("abcdefghij"))
    assert_holds(data := load("set.npz"), {"train": (x.astype(np.float32), y)})
    assert data.classes == tuple("abcdefghij")
    np.testing.assert_allclose(data.mean, x.mean((0, 2, 3)))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"x": np.array([{}, {}]), "y": [0, 1]}, "pickled objects"),
        ({"a": GREY["train"][0]}, "none is named as images"),
        ({"x": GREY["train"][0], "y": np.ones((40, 3))}, "multi-label"),
        ({"x": np.full((2, 5, 5), np.nan), "y": [0, 1]}, "NaN or infinity in image 0"),
        ({"x": np.zeros((2, 3, 8, 3)), "y": [0, 1]}, "does not tell height, width and channels"),
        ({"x": np.zeros((2, 5, 5)), "y": [0, 1.5]}, "label 1.5 in row 1"),
    ],
)
def test_bad_arrays_are_named(columns, message):
    np.savez("set.npz", **columns)
    with pytest.raises(DatasetError, match=message):
        load("set.npz")


def test_a_header_that_claims_too_much():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (10**9, 99, 99)})
    np.savez("set.npz", y=[0])
    with zipfile.ZipFile("set.npz", "a") as archive:
        archive.writestr("x.npy", header.getvalue())
    with pytest.raises(DatasetError, match=r"x\.npy in set\.npz is damaged: its header claims"):
        load("set.npz")


def test_only_the_names_of_classes_are_classes():
    x, y = arrays((1, 4, 4), (6,), 2)["train"]
    np.savez("a.npz", images=x, labels=y, feature_names=list("abcd"), image_names=list("efghij"))
    np.savez("b.npz", images=x, labels=y, feature_names=list("abcd"), target_names=["p", "q"])
    np.savez("c.npz", images=x, labels=y, test_idx=[0, 1])
    assert (load("a.npz").classes, load("b.npz").classes) == (("0", "1"), ("p", "q"))
    with pytest.raises(DatasetError, match=r"test_idx.npy, which looks like splits"):
        load("c.npz")

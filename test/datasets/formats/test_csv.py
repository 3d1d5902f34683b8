import shutil

import numpy as np
import pytest

from datasets import DatasetError, load
from test.support.sources import arrays, assert_holds, npz, write

X, Y = arrays()["train"]
X[:, :, [0, -1]] = 0  # as in MNIST, the corners are blank
PIXELS = [f"pixel{i}" for i in range(784)]


def table(label="label", last=False, header=True, labels=Y, delimiter=","):
    rows = [[label, *PIXELS]] * header + [[y, *x.ravel()] for x, y in zip(X, labels, strict=True)]
    rows = [row[1:] + row[:1] if last else row[label is None :] for row in rows]
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


FORMS = {
    "plain": table().encode(),
    "BOM": table().encode("utf-8-sig"),
    "UTF-16": table(delimiter="\t").encode("utf-16"),
    "semicolons": table(delimiter=";").encode(),
    "CRLF": table().replace("\n", "\r\n").encode(),
    "blank rows": ("\n" + table().replace("\n", "\n\n,,,\n")).encode(),
    "title": ("Digits, as exported in 2019\n\n" + table()).encode(),
    "title and no header": ("Digits\n" + table(header=False)).encode(),
    "no header": table(header=False).encode(),
    "label last": table(last=True).encode(),
    "label last and no header": table(last=True, header=False).encode(),
    "upper case": table().upper().encode(),
    "another name": table("Ziffer", last=True).encode(),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in table().splitlines()).encode(),
    "row numbers": "".join(f"{i - 1 if i else ''},{line}\n" for i, line in enumerate(table().splitlines())).encode(),
    "one more column": "".join(
        f"{line},{'ok' if i else 'Notes'}\n" for i, line in enumerate(table().splitlines())
    ).encode(),
    "a line break in a note": "".join(
        line + (',"two\nlines"\n' if i else ",Notes\n") for i, line in enumerate(table().splitlines())
    ).encode(),
    "decimals": (table().partition("\n")[0] + "\n" + table(header=False).replace(",", ".0,")).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_arrays(form):
    assert_holds(load(write(".", {"digits.csv": FORMS[form]}) / "digits.csv"), {"train": (X, Y)})


def test_kaggles_zip_leaves_out_the_unlabelled_file(capsys):
    files = {"train.csv": table(), "test.csv": table(None), "sample_submission.csv": "ImageId,Label\n1,0\n"}
    write("set", {name: text.encode() for name, text in files.items()})
    assert_holds(load(shutil.make_archive("digit-recognizer", "zip", "set")), {"train": (X, Y)})
    assert "left out test.csv, which has no labels" in capsys.readouterr().err


def test_labels_may_be_names():
    data = load(write("set", {"train.csv": table(labels=np.array(["dog", "cat"])[Y % 2]).encode()}))
    assert_holds(data, {"train": (X, 1 - Y % 2)})
    assert data.classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(None), "784 pixels in a row and no labels"),
        (table(None, header=False), "784 pixels in a row and no labels"),
        (table(header=False, labels=Y * 0), "first or its last column"),
        (table() + "3,1,2\n", "3 values in line 42, not 785"),
        (table() + "3,x" + ",0" * 783, "'x' in line 42, column 2"),
        (table() + ",0" * 784, "'' in line 42, column 1"),
        (table() + "n/a" + ",0" * 784, "'n/a' among class numbers"),
    ],
    ids=range(7),
)
def test_what_is_ambiguous_or_broken_is_named(text, message):
    with pytest.raises(DatasetError, match=message):
        load(write("set", {"train.csv": text.encode()}))


def text_file(name, rows):
    return write(".", {name: "".join(",".join(map(str, row)) + "\n" for row in rows).encode()}) / name


@pytest.mark.parametrize("name", ["pixel{}", "{}", "px_{}"])
def test_the_numbers_in_the_header_give_the_order(name):
    order = sorted(range(784), key=str)
    rows = [[y, *x.ravel()[order]] for x, y in zip(X, Y, strict=True)]
    assert_holds(load(text_file("a.csv", [["label", *map(name.format, order)], *rows])), {"train": (X, Y)})


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["planes", "pixel by pixel"])
def test_flat_colour_rows_are_told_apart_by_their_values(axes, capsys):
    x = np.random.default_rng(0).integers(0, 9, (40, 3, 8, 8)).cumsum(3) + np.array([150, 70, 0])[:, None, None]
    flat = (x := x.astype(np.uint8)).transpose(axes).reshape(40, -1)
    csv = text_file("a.csv", [[*PIXELS[:192], "label"], *np.c_[flat, Y]])
    for source in (csv, npz("a.npz", {"train": (flat, Y)})):
        assert_holds(load(source), {"train": (x, Y)})
        assert ("pixel by pixel" in capsys.readouterr().err) == (axes[1] == 2)


@pytest.mark.parametrize("quote", ["", '"'])
def test_pixels_in_one_cell_with_a_split_column(quote):
    uses = ["Training", "PublicTest", "PrivateTest", "Training"] * 10
    rows = [[y, quote + " ".join(map(str, x.ravel())) + quote, use] for x, y, use in zip(X, Y, uses, strict=True)]
    parts = {"train": np.array(uses) == "Training", "val": slice(1, None, 4), "test": slice(2, None, 4)}
    data = load(text_file("faces.csv", [["emotion", "pixels", "Usage"], *rows]))
    assert_holds(data, {split: (X[chosen], Y[chosen]) for split, chosen in parts.items()})


def test_a_first_row_of_floats_is_no_header():
    x = np.random.default_rng(0).random((50, 64)).round(3)
    data = load(text_file("a.csv", [[row % 5, *values, ""] for row, values in enumerate(x)]))
    np.testing.assert_allclose(data.train.x.reshape(50, 64), x, 1e-6)


@pytest.mark.parametrize("header", [["label", *PIXELS], ["label", *range(784)], ["emotion", "pixels"]])
def test_a_header_with_no_rows(header):
    with pytest.raises(DatasetError, match="has a header and no rows"):
        load(text_file("a.csv", [header]))


def test_a_stray_label_is_refused_and_one_hot_rows_are_classes():
    with pytest.raises(DatasetError, match="the label 999999 in row 39"):
        load(write("set", {"train.csv": table(labels=[*Y[:-1], 999_999]).encode()}))
    assert_holds(load(npz("a.npz", {"train": (X, np.eye(10)[Y])})), {"train": (X, Y)})
    with pytest.raises(DatasetError, match="multi-label"):
        load(npz("b.npz", {"train": (X, np.eye(10)[Y] + np.eye(10)[Y - 1])}))

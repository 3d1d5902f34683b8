"""Tags and numbers in the formats that hold their own pictures."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest

from datasets import DatasetError, load, loaders
from extra.errors import UsageError
from test.support.sources import arrays, idx_files, npz, png, shard, write

X = arrays((1, 8, 8), (4, 4), 2)["train"][0]
NAMES = {"tags": ("dark red", "green"), "numbers": ("x", "y")}
Y = {"tags": np.uint8([[1, 1], [0, 0], [0, 1], [1, 0]]), "numbers": np.float32([[1.5, -2], [0, 7], [3, 1e6], [4, 0.1]])}
LISTS = [[name for name, has in zip(NAMES["tags"], row, strict=True) if has] for row in Y["tags"]]


def fields(task):
    return (
        {"tags": LISTS}
        if task == "tags"
        else {"id": [7, 8, 9, 10], "x": Y[task][:, 0].tolist(), "y": Y[task][:, 1].tolist()}
    )


def as_parquet(columns, features=None):
    table = pyarrow.table({"image": [*map(png, X)], **columns})
    about = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    pyarrow.parquet.write_table(table.replace_schema_metadata(about), "set.parquet")
    return "set.parquet"


def as_shard(task):
    rows = [dict(zip(fields(task), row, strict=True)) for row in zip(*fields(task).values(), strict=True)]
    pairs = (((f"{n}.png", png(X[n])), (f"{n}.json", json.dumps(row).encode())) for n, row in enumerate(rows))
    shard("set.tar", [file for pair in pairs for file in pair])
    return "set.tar"


def as_csv(task):
    header = [*NAMES[task], *(f"pixel{n}" for n in range(64))]
    rows = [header, *([*map(str, y), *map(str, x.ravel())] for x, y in zip(X, Y[task], strict=True))]
    Path("set.csv").write_text("".join(";".join(row).replace(".", ",") + "\n" for row in rows))
    return "set.csv"


LABEL_LIST = {"labels": {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": NAMES["tags"]}}}
WRITERS = {
    "Parquet": lambda task: as_parquet(fields(task)),
    "Parquet, a column each": lambda task: as_parquet(dict(zip(NAMES[task], Y[task].T, strict=True))),
    "WebDataset": as_shard,
    "CSV": as_csv,
    "npz": lambda task: npz("set.npz", {"train": (X, Y[task].astype(float))}, classes=NAMES[task]),
}


@pytest.mark.parametrize("task", Y)
@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_set(kind, task):
    data = load(WRITERS[kind](task), task=task)
    assert (data.task, data.classes, data.train.y.dtype) == (task, NAMES[task], Y[task].dtype)
    np.testing.assert_equal(tuple(data.train), (X, Y[task]))
    _, y = next(iter(loaders(data.name, task=task, batch_size=4, val_size=0, shuffle=False).train))
    np.testing.assert_equal(y.numpy(), Y[task])


def test_lists_of_numbered_tags_and_of_marks():
    data = load(as_parquet({"labels": [np.flatnonzero(row).tolist() for row in Y["tags"]]}, LABEL_LIST), task="tags")
    assert data.classes == NAMES["tags"] and (data.train.y == Y["tags"]).all()
    assert (load(as_parquet({"labels": Y["tags"].tolist()}), task="tags").train.y == Y["tags"]).all()


def test_what_is_wrong_is_named():
    with pytest.raises(DatasetError, match=r"set\.parquet has nothing in row 2, column price"):
        load(as_parquet({"price": [1.5, 2, None, 3]}), task="numbers")
    with pytest.raises(DatasetError, match="has nan in row 1, column price"):
        load(as_parquet({"price": [1.5, float("nan"), 2, 3]}), task="numbers")
    with pytest.raises(DatasetError, match="has nan in row 3, column 0"):
        load(npz("set.npz", {"train": (X, np.array([1, 2, 3, np.nan]))}), task="numbers")
    for task in Y:
        with pytest.raises(DatasetError, match=f"task='{task}'"):
            load(npz("set.npz", {"train": (X, Y[task])}))
    with pytest.raises(DatasetError, match="holds classes"):
        load(write("idx", idx_files(arrays())), task="tags")
    with pytest.raises(UsageError, match="Leave `task` out"):
        load("sample", task="numbers")
    assert load("sample", task="classes").fingerprint == load("sample").fingerprint

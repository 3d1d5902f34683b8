from pathlib import Path

import numpy as np
import pytest

from datasets import DatasetError, fetch_raw, load, read_tensor_from_file
from test.support.sources import arrays, assert_holds

SPLITS = {split: (x.astype(np.float32) / 7, y) for split, (x, y) in arrays((3, 32, 32)).items()}
X, Y = SPLITS["test"]


@pytest.fixture(autouse=True)
def _dumps(_own_surroundings):
    for stem, (x, y) in zip(("tune", "test"), SPLITS.values(), strict=True):
        x.tofile(f"{stem}_input.bin")
        y.astype(np.int32).tofile(f"{stem}_labels.bin")


def test_a_folder():
    assert_holds(load("."), SPLITS)


@pytest.mark.parametrize(("count", "offset"), [(-1, 0), (5, 3), (99, 17), (0, 2), (-1, 20)])
def test_count_and_offset_are_rows(count, offset):
    x, y = fetch_raw("test_input.bin", "test_labels.bin", "cifar", count=count, offset=offset)
    rows = slice(offset, None if count < 0 else offset + count)
    np.testing.assert_array_equal(x, X[rows], strict=True)
    np.testing.assert_array_equal(y, Y[rows], strict=True)


def test_a_slice_of_a_large_dump_is_only_mapped():
    with open("big.bin", "wb") as file:
        file.seek(4999 * 4 * 3 * 224 * 224)
        file.write(np.ones((3, 224, 224), np.float32).data)
    np.arange(5000, dtype=np.int32).tofile("labels.bin")
    x, y = fetch_raw("big.bin", "labels.bin", "imagenet", count=2, offset=4998)
    assert isinstance(x, np.memmap) and x.mean((1, 2, 3)).tolist() == [0, 1] and y.tolist() == [4998, 4999]


def test_inputs_written_into_the_labels_file():
    Path("test_labels.bin").write_bytes(X.tobytes())
    for read in (lambda: fetch_raw("test_input.bin", "test_labels.bin", (3, 32, 32)), lambda: load(".")):
        with pytest.raises(DatasetError, match="probably holds them too"):
            read()


def test_read_tensor_from_file():
    tensor = read_tensor_from_file("test_labels.bin", 2, 3, read_dtype=np.int32, count=6, offset=4)
    np.testing.assert_array_equal(tensor.numpy(), Y[4:10].reshape(2, 3).astype(np.float32), strict=True)
    with pytest.raises(DatasetError, match="do not make the shape"):
        read_tensor_from_file("test_labels.bin", 7, 7)
    with pytest.raises(DatasetError, match=r"Cannot read absent\.bin"):
        read_tensor_from_file("absent.bin", 1)
    assert not Path("absent.bin").exists()

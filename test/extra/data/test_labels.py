import numpy as np
import pytest

from extra.data.labels import class_numbers, count_classes
from extra.errors import DatasetError, UsageError

Y = np.arange(200) % 10


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, np.float64])
def test_one_hot_rows_become_class_numbers(dtype):
    np.testing.assert_array_equal(class_numbers(np.eye(10, dtype=dtype)[Y], "y"), Y, strict=True)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([[0, 1], [1, 1]], "y is multi-label data: row 8 has 2 classes"),
        ([[0, 1], [0, 0]], "row 8 marks no class"),
        ([[0.2, 0.8]], "row 7 holds 0.2, so they are not one-hot"),
        ([0, np.nan], "the label nan in row 8"),
        ([0, -1], "the label -1 in row 8"),
        (["cat"], "labels of <U3"),
    ],
)
def test_other_labels_are_refused(y, message):
    with pytest.raises(UsageError, match=message):
        class_numbers(np.array(y), "y", first_row=7, error=UsageError)


@pytest.mark.parametrize(("stray", "rows"), [(99, 1), (255, 3), (9999, 100), (999_999, 1)])
def test_a_stray_label_is_named(stray, rows):
    with pytest.raises(DatasetError, match=f"b has the label {stray} in row 2, which would make {stray + 1:,} classes"):
        count_classes({"a": Y, "b": np.array([0, 1] + [stray] * rows)})


def test_a_part_of_a_large_set_has_no_stray():
    rng = np.random.default_rng(0)
    for y in (Y, Y + 1, np.array([3, 950] * 9), rng.integers(0, 1000, 20), rng.integers(0, 21841, 500)):
        assert count_classes({"y": y}) == y.max() + 1

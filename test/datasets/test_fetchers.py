import gc
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from tinygrad import Device, Tensor, dtypes

import datasets
from datasets import DatasetError, fetch_cifar, fetch_cifar100, fetch_mnist
from test.support.processes import python
from test.support.sources import arrays, cifar_files, idx_files, npz, publish, snapshot, write

DIGITS, PHOTOS = arrays(), arrays((3, 32, 32), (200, 20))
FLAT = [column for x, y in PHOTOS.values() for column in (x.reshape(len(x), -1), y)]


@pytest.fixture
def cifar():
    return write("cifar", cifar_files(PHOTOS))


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "kmnist"])
def test_digits_are_downloaded_once_and_come_as_arrays_of_your_own(name, server, monkeypatch):
    server.files = idx_files(DIGITS)
    publish(monkeypatch, name, server.files)
    expected = [c for x, y in DIGITS.values() for c in (x.reshape(-1, 784).astype(np.float32), y.astype(np.uint8))]
    for _ in range(2):
        for found, column in zip(getattr(datasets, f"fetch_{name.replace('-', '_')}")(), expected, strict=True):
            np.testing.assert_array_equal(found, column, strict=True)
            found[:] = 0
    assert len(server.requests) == 4


def test_a_disk_tensor_takes_index_arrays_and_names_the_remedy_for_arithmetic():
    splits, rows = arrays((3, 32, 32), (10, 5)), np.array([7, 0, 7])
    x, y, _, _ = fetch_cifar(source=npz("some.npz", splits))
    for index in (rows, rows.tolist(), Tensor(rows)):
        np.testing.assert_equal((x[index] + 0).numpy(), splits["train"][0][rows].reshape(3, -1))
        assert y[index].tolist() == splits["train"][1][rows].tolist()
    with pytest.raises(ValueError, match=r"Move it first, as in X\[:512\]\.to\(None\)"):
        (x / 255).numpy()


def test_digits_as_tensors():
    x, y, *_ = fetch_mnist(tensors=True, source=write("copy", idx_files(DIGITS)))
    assert (x.device, x.dtype, y.dtype) == (Device.DEFAULT, dtypes.float32, dtypes.uint8)
    np.testing.assert_array_equal(x.numpy(), DIGITS["train"][0])


def test_cifar_comes_as_disk_tensors(cifar):
    for tensor, column in zip(fetch_cifar(source=cifar), FLAT, strict=True):
        assert tensor.device.startswith("DISK")
        np.testing.assert_array_equal(tensor.numpy(), column, strict=True)
        np.testing.assert_array_equal(tensor[3:9].to(None).numpy(), column[3:9])


def test_cifar100_coarse():
    splits = arrays((3, 32, 32), (100, 100), 100)
    source = write("set", cifar_files(splits, hundred=True))
    assert fetch_cifar100(source=source)[1].tolist() == splits["train"][1].tolist()
    assert fetch_cifar100(source=source, coarse=True)[3].tolist() == (splits["test"][1] // 5).tolist()


def test_shuffle_is_one_seeded_permutation_and_results_stay_apart(cifar):
    results = [fetch_cifar(True, seed=seed, source=cifar) for seed in (1, 1, 2, None, None)]
    row_of, orders = {row.tobytes(): i for i, row in enumerate(FLAT[0])}, []
    for x, y, x_test, _ in results:
        orders.append(order := [row_of[row.tobytes()] for row in x.numpy()])
        assert sorted(order) == list(range(200)) and y.tolist() == FLAT[1][order].tolist()
        assert len({row // 40 for row in order[:40]}) == 5  # across the files, not within each
        np.testing.assert_array_equal(x_test.numpy(), FLAT[2])
    assert orders[0] == orders[1] and len(set(map(tuple, orders))) == 4


def test_a_write_reaches_neither_the_cache_nor_another_result(cifar, cache):
    first, second = fetch_cifar(source=cifar)[0], fetch_cifar(source=cifar)[0]
    before = snapshot(cache)
    first[:2].assign(Tensor(np.zeros((2, 3072), np.uint8))).realize()
    assert not first[:2].numpy().any() and snapshot(cache) == before
    np.testing.assert_array_equal(second.numpy(), FLAT[0])


def test_shuffled_copies_go_with_their_tensors_and_with_a_kill(cifar, cache):
    fetch_cifar(source=cifar)
    gc.collect()
    before, descriptors = snapshot(cache), len(os.listdir("/dev/fd"))
    tensors = fetch_cifar(True, source=cifar)
    assert len(os.listdir("/dev/fd")) > descriptors
    del tensors
    gc.collect()
    assert len(os.listdir("/dev/fd")) == descriptors
    code = "import os, datasets; kept = datasets.fetch_cifar(True, source='cifar'); os.kill(os.getpid(), 9)"
    python(code, status=-signal.SIGKILL, env={"TMPDIR": cache})
    assert snapshot(cache) == before


def test_a_copy_is_checked_for_structure_and_is_not_taken_for_the_set(cifar):
    with pytest.raises(DatasetError, match=r"cifar is not a copy of mnist: .*\(3, 32, 32\)"):
        fetch_mnist(source=cifar)
    fetch_cifar(source=cifar)
    with pytest.raises(DatasetError, match=r"cifar10 is not in the cache .* download=False"):
        fetch_cifar(download=False)
    with pytest.raises(DatasetError, match="absent does not exist"):
        fetch_cifar(source=Path("absent"))

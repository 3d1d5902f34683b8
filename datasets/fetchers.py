"""The `fetch_*` calls, which give a classic set as four flat arrays."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.dataset import Array, Split, rows_per_chunk
from extra.data.order import shuffled_rows
from extra.errors import DatasetError
from extra.runtime import disk
from extra.system.cache import cache_roots, writing
from extra.system.files import StrPath, can_write
from extra.system.progress import note

from .loading import load

cifar_mean = [0.4913997551666284, 0.48215855929893703, 0.4465309133731618]
cifar_std = [0.24703225141799082, 0.24348516474564, 0.26158783926049628]

Tensors = tuple[Tensor, Tensor, Tensor, Tensor]
Columns = tuple[Any, Any, Any, Any]  # arrays or Tensors, as `tensors` says


def _splits(
    name: str, shape: tuple[int, ...], classes: int, source: StrPath | None, **options: Any
) -> tuple[Split, Split]:
    """The set's training and test splits, once they are seen to have its structure."""
    data = load(name if source is None else Path(source) if os.path.exists(source) else source, **options)
    train, test = data.train, data.test or data.val
    if train is None or test is None:
        fault = f"it has no {'training' if train is None else 'test'} split"
    elif (train.x.dtype, train.x.shape[1:]) != (np.uint8, shape):
        fault = f"its images are {train.x.dtype} of shape {train.x.shape[1:]}, not uint8 of {shape}"
    elif len(data.classes) > classes:
        fault = f"it has {len(data.classes)} classes, not {classes}"
    else:
        if data.official not in (None, name, source):
            note(f"{source} is {data.official}, not {name}.")
        return train, test
    raise DatasetError(f"{source} is not a copy of {name}: {fault}. Give another source, or read this one with load().")


def _fetch_digits(name: str, tensors: bool, source: StrPath | None, **options: Any) -> Columns:
    columns: list[Array] = []
    for x, y in _splits(name, (1, 28, 28), 10, source, **options):
        images = np.array(x, np.float32)
        columns += [images if tensors else images.reshape(len(x), -1), np.array(y, np.uint8)]
    x_train, y_train, x_test, y_test = (Tensor(column).realize() if tensors else column for column in columns)
    return x_train, y_train, x_test, y_test


def fetch_mnist(
    tensors: bool = False, *, source: StrPath | None = None, cache_dir: StrPath | None = None, download: bool = True
) -> Columns:
    """Returns MNIST as new numpy arrays: X is float32 (N, 784) in 0..255, and Y is uint8 (N,).

        X_train, Y_train, X_test, Y_test = fetch_mnist()

    With `tensors=True` they are Tensors on the default device, and X is (N, 1, 28, 28). `source` is a copy that you
    already have, in any form that `load` reads.
    """
    return _fetch_digits("mnist", tensors, source, cache_dir=cache_dir, download=download)


def fetch_fashion_mnist(
    tensors: bool = False, *, source: StrPath | None = None, cache_dir: StrPath | None = None, download: bool = True
) -> Columns:
    """Returns Fashion-MNIST in the form of `fetch_mnist`.

    X_train, Y_train, X_test, Y_test = fetch_fashion_mnist()
    """
    return _fetch_digits("fashion-mnist", tensors, source, cache_dir=cache_dir, download=download)


def fetch_kmnist(
    tensors: bool = False, *, source: StrPath | None = None, cache_dir: StrPath | None = None, download: bool = True
) -> Columns:
    """Returns Kuzushiji-MNIST in the form of `fetch_mnist`.

    X_train, Y_train, X_test, Y_test = fetch_kmnist()
    """
    return _fetch_digits("kmnist", tensors, source, cache_dir=cache_dir, download=download)


def _disk_tensor(column: Array, order: Array | None, cache_dir: StrPath | None) -> Tensor:
    """Opens a stored column as a flat disk Tensor. With an `order`, it is a shuffled copy in a temporary file."""
    shape, dtype = ((len(column), column[0].size), dtypes.uint8) if column.ndim > 1 else (column.shape, dtypes.int64)
    if order is None:
        assert isinstance(column, np.memmap) and column.filename
        with open(column.filename, "rb") as stored:
            return disk.private_disk_tensor(stored.fileno(), shape, dtype)
    folder = next(filter(can_write, cache_roots(cache_dir)), Path(tempfile.gettempdir()))
    with writing(folder), tempfile.TemporaryFile(dir=folder) as copy:
        for start in range(0, len(order), step := rows_per_chunk(column)):
            copy.write(column[order[start : start + step]].data)
        copy.flush()
        return disk.private_disk_tensor(copy.fileno(), shape, dtype)


def _fetch_photos(
    name: str, classes: int, shuffle: bool, seed: int | None, source: StrPath | None, **options: Any
) -> Tensors:
    train, test = _splits(name, (3, 32, 32), classes, source, **options)
    rows = len(train.y)
    order = shuffled_rows(rows, secrets.randbits(64) if seed is None else seed, 0, 0, rows) if shuffle else None
    x_train, y_train = (_disk_tensor(column, order, options["cache_dir"]) for column in train)
    x_test, y_test = (_disk_tensor(column, None, None) for column in test)
    return x_train, y_train, x_test, y_test


def fetch_cifar(
    shuffle: bool = False,
    *,
    seed: int | None = None,
    source: StrPath | None = None,
    cache_dir: StrPath | None = None,
    download: bool = True,
) -> Tensors:
    """Returns CIFAR-10 as disk Tensors: X is uint8 (N, 3072) in planar RGB, and Y is int64 (N,).

        X_train, Y_train, X_test, Y_test = fetch_cifar()
        batch = X_train[:64].to(None).reshape(-1, 3, 32, 32)

    `shuffle=True` permutes the training rows, by `seed` or else anew each call. Writing to a Tensor changes only it.
    """
    return _fetch_photos("cifar10", 10, shuffle, seed, source, cache_dir=cache_dir, download=download)


def fetch_cifar100(
    shuffle: bool = False,
    *,
    seed: int | None = None,
    source: StrPath | None = None,
    cache_dir: StrPath | None = None,
    download: bool = True,
    coarse: bool = False,
) -> Tensors:
    """Returns CIFAR-100 in the form of `fetch_cifar`. With `coarse`, the labels are the 20 superclasses.

    X_train, Y_train, X_test, Y_test = fetch_cifar100(coarse=True)
    """
    return _fetch_photos("cifar100", 100, shuffle, seed, source, cache_dir=cache_dir, download=download, coarse=coarse)

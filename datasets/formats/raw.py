"""Headerless dumps, as HPVM and ApproxTuner write them: float32 NCHW inputs and int32 labels."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from tinygrad import Tensor

from extra.data.collate import device_dtype
from extra.data.dataset import Array
from extra.errors import DatasetError, UsageError
from extra.system.files import StrPath

from ..members import Member, damaged, reading
from .arrays import add_split, flat_image_shape, stream_rows
from .sink import Sink

NAME = "raw dumps"
SHAPES = {"mnist": (1, 28, 28), "cifar": (3, 32, 32), "imagenet": (3, 224, 224)}


def is_dump(member: Member) -> bool:
    return re.fullmatch(r"(.*_)?(input|labels)\.bin", member.name.lower()) is not None


claims = is_dump


def _mismatch(inputs: object, labels: object, sizes: tuple[int, int], expected: str) -> DatasetError:
    hint = "The labels file is as long as the inputs, so it probably holds them too. " * (sizes[0] == sizes[1])
    return DatasetError(
        f"{inputs} has {sizes[0]:,} bytes and {labels} has {sizes[1]:,}, which is not {expected} for each int32 label. "
        f"{hint}Check the shape, or export the files again."
    )


def _rows(member: Member, dtype: str, shape: Sequence[int]) -> Iterator[Array]:
    with member.open(unpack=False) as stream:
        yield from stream_rows(stream, member, np.dtype(dtype), shape)


def read(members: list[Member], sink: Sink) -> None:
    from .roles import pairs  # which `import datasets` does not wait for

    for split, (x, y) in pairs(members, lambda member: "labels" in member.name.lower(), sink).items():
        if y.size % 4 or x.size % y.size or (shape := flat_image_shape(x.size // y.size)) is None:
            raise _mismatch(x, y, (x.size, y.size), "a square float32 image")
        add_split(sink, split, (x, _rows(x, "<f4", (y.size // 4, *shape))), (y, _rows(y, "<i4", [y.size // 4])))


def _size(path: StrPath) -> int:
    with reading(path), open(os.path.expanduser(path), "rb") as file:
        return os.fstat(file.fileno()).st_size


def _map(path: StrPath, dtype: DTypeLike, row: tuple[int, ...], count: int, offset: int) -> Array:
    """Up to `count` rows from row `offset` on, read only when they are touched."""
    row_size = math.prod(row) * np.dtype(dtype).itemsize
    rows, rest = divmod(_size(path), row_size)
    if rest:
        raise damaged(path, f"its length is not a whole number of {np.dtype(dtype)}{list(row) or ''}")
    if count < -1 or offset < 0:
        raise UsageError(f"count is {count} and offset {offset}. Give 0 or more, or count=-1 for all.")
    if offset > rows:
        raise DatasetError(f"{path} has only {rows:,} {'rows' if row else 'elements'}. Give an offset below that.")
    rows = rows - offset if count == -1 else min(count, rows - offset)
    if not rows:
        return np.empty((0, *row), dtype)
    return np.memmap(Path(path).expanduser(), dtype, "r", offset * row_size, (rows, *row))


def fetch_raw(
    input_file: StrPath, labels_file: StrPath, shape: str | Sequence[int], *, count: int = -1, offset: int = 0
) -> tuple[Array, Array]:
    """Reads `count` rows of a raw dump from row `offset` on: x as a read-only float32 memory map, and y as int64.

        x, y = fetch_raw("test_input.bin", "test_labels.bin", "cifar", count=10)

    `shape` is one image's, or "mnist", "cifar" or "imagenet".
    """
    row = SHAPES.get(shape, ()) if isinstance(shape, str) else tuple(shape)
    if not row or min(row) < 1:
        raise UsageError(
            f"The shape is {shape!r}. Give one image's, such as (3, 32, 32), or one of {', '.join(SHAPES)}."
        )
    sizes = _size(input_file), _size(labels_file)
    if sizes[0] != sizes[1] * math.prod(row) or not sizes[0]:
        counts = f"{sizes[0] / 4 / math.prod(row):g} rows against {sizes[1] / 4:g} labels"
        raise _mismatch(input_file, labels_file, sizes, f"one float32 image of {row} ({counts})")
    return _map(input_file, "<f4", row, count, offset), np.array(_map(labels_file, "<i4", (), count, offset), np.int64)


def read_tensor_from_file(
    path: StrPath,
    *shape: int,
    read_dtype: DTypeLike = np.float32,
    dtype: DTypeLike = np.float32,
    count: int = -1,
    offset: int = 0,
) -> Tensor:
    """Reads `count` elements of `read_dtype` from element `offset` on, as a Tensor of `dtype` and `shape`.

    labels = read_tensor_from_file("test_labels.bin", 2, 5, read_dtype=np.int32, count=10)
    """
    values = _map(path, read_dtype, (), count, offset)
    try:
        shaped = values.reshape(*shape) if shape else values
    except ValueError:
        raise DatasetError(
            f"The {values.size:,} elements taken from {path} do not make the shape {shape}. "
            "Check it, `count` and `read_dtype`."
        ) from None
    return Tensor(np.array(shaped, device_dtype(dtype))).realize()

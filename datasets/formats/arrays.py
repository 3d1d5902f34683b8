"""Reading plain arrays a piece at a time, and bringing images to NCHW."""

import math
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from extra.data.dataset import Array, rows_per_chunk
from extra.data.images import LARGEST_FILE, too_large
from extra.errors import DatasetError
from extra.system.progress import progress

from ..members import Member, damaged
from .sink import Sink


def stream_rows(stream: IO[bytes], member: Member, dtype: np.dtype[Any], shape: Sequence[int]) -> Iterator[Array]:
    """The rest of `stream` as an array of `shape`, in pieces. It must be exactly that long."""
    row = math.prod(shape[1:]) * dtype.itemsize
    if not shape or min(shape) < 0 or not row:
        raise damaged(member, f"its header gives the shape {tuple(shape)}")
    member.check_claim(shape[0] * row)
    if row > LARGEST_FILE:
        raise DatasetError(f"{member} has rows of {tuple(shape[1:])}: {too_large(row)}. Save one image in a row.")
    with progress(f"reading {member.name}", shape[0], "rows", delay=1) as bar:
        for start in range(0, shape[0], step := max(1, (1 << 22) // row)):
            rows = min(step, shape[0] - start)
            if len(block := stream.read(rows * row)) < rows * row:
                raise damaged(member, f"it is cut short in row {start + len(block) // row:,} of {shape[0]:,}")
            yield np.frombuffer(block, dtype).reshape(rows, *shape[1:])
            bar.update(rows)
    if stream.read(1):  # reading to the end also checks a compressed stream's checksum
        raise damaged(member, f"it goes on after the {shape[0]:,} rows that its header states")


def pieces(array: Array) -> Iterator[Array]:
    step = rows_per_chunk(array)
    return (array[start : start + step] for start in range(0, len(array), step))


def flat_image_shape(values: int) -> tuple[int, int, int] | None:
    """The square grey or colour image that has so many values."""
    shapes = ((channels, side, side) for channels in (1, 3) if (side := math.isqrt(values // channels)) > 1)
    return next((shape for shape in shapes if math.prod(shape) == values), None)


def _roughness(x: Array) -> float:
    """The mean difference between neighbouring pixels of NCHW images."""
    return float(np.abs(np.diff(x, axis=2)).mean() + np.abs(np.diff(x, axis=3)).mean())


def unflattened(rows: Array, shape: tuple[int, int, int], sink: Sink) -> Array:
    """Colour rows may be three planes, or R, G, B pixel by pixel. The reading that gives smoother images is right."""
    planes, pixels = rows.reshape(-1, *shape), rows.reshape(-1, *shape[1:], shape[0]).transpose(0, 3, 1, 2)
    if shape[0] == 3 and sink.interleaved is None and rows.dtype.kind in "uif":
        first, second = (x[:: len(x) // 200 + 1].astype(np.float64) for x in (planes, pixels))
        grey = (second == second[:, :1]).all() and not (first == first[:, :1]).all()
        sink.interleaved = bool(grey or _roughness(second) < 0.9 * _roughness(first))
        if sink.interleaved or _roughness(first) < 0.9 * _roughness(second):
            sink.note(f"the colour rows are read as {'R, G, B pixel by pixel' if sink.interleaved else 'three planes'}")
        else:
            sink.note(
                "the colour rows are read as three planes, though the values do not show whether they are that or "
                "R, G, B pixel by pixel; an .npz of (N, H, W, 3) leaves no doubt"
            )
    return pixels if sink.interleaved else planes


def as_nchw(x: Array, origin: object, sink: Sink) -> Array:
    """From flat rows, grey images with no channel axis, or channels first or last."""
    if x.ndim == 2 and (shape := flat_image_shape(x.shape[1])):
        return unflattened(x, shape, sink)
    if x.ndim == 3:
        return x[:, None]
    if x.ndim == 4:
        _, a, b, c = x.shape
        first, last = (a <= 4, c <= 4) if (a <= 4) != (c <= 4) else (b == c, a == b)
        if first != last:
            return x if first else x.transpose(0, 3, 1, 2)
    raise DatasetError(
        f"{origin} has rows of shape {x.shape[1:]}, which does not tell height, width and channels. "
        "Save the images as (N, H, W), (N, C, H, W) or (N, H, W, C)."
    )


def add_split(sink: Sink, split: str, x: tuple[Member, Iterator[Array]], y: tuple[Member, Iterator[Array]]) -> None:
    for piece in y[1]:
        sink.add_labels(split, piece, y[0])
    for piece in x[1]:
        sink.add_images(split, as_nchw(piece, x[0], sink), x[0])

"""The references of the norms."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.kernels.triton.references.common import ACTIVATIONS, AT_KINKS, Array, Arrays, Comparison, shaped, slope, some


def _tiles(rows: int, tile_rows: int, matrices: int, count: int) -> Iterator[tuple[int, int, slice]]:
    """Some tiles' numbers, each with its matrix and its rows there."""
    in_matrix = math.ceil(rows / tile_rows)
    for tile in some(matrices * in_matrix, count):
        matrix, own = divmod(tile, in_matrix)
        yield tile, matrix, slice(own * tile_rows, (own + 1) * tile_rows)


def moments_of_tiles(values: Array, sums: Array, tile_rows: int) -> Iterator[Comparison]:
    matrices, rows, channels = values.shape
    tiles = list(_tiles(rows, tile_rows, matrices, 8))
    parts = [values[matrix, own].astype(np.float64) for _, matrix, own in tiles]
    found = sums.reshape(-1, 2, channels)[[tile for tile, _, _ in tiles]]
    yield Comparison("sums", found[:, 0], np.stack([part.mean(0) for part in parts]), slack=1e-5)
    yield Comparison("sums", found[:, 1], np.stack([part.var(0) * len(part) for part in parts]), slack=1e-5)


def tile_moments(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    return moments_of_tiles(shaped(given["x"], s.matrices, s.rows, s.channels), found["sums"], s.tile_rows)


def moments(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    counts = np.diff([*range(0, s.rows, s.tile_rows), s.rows])[:, None, None]
    sums = shaped(given["sums"], s.matrices, len(counts), 2, s.channels // s.group, s.group).astype(np.float64)
    means, squares = sums[:, :, 0], sums[:, :, 1]
    mean = (counts * means).sum((1, 3), keepdims=True) / (s.rows * s.group)
    variance = (squares + counts * (means - mean) ** 2).sum((1, 3)) / (s.rows * s.group)
    yield Comparison("mean", found["mean"], mean.repeat(s.group))
    yield Comparison("variance", found["variance"], variance.repeat(s.group))


class _Norm:
    """The values inside a norm, for some rows of one matrix."""

    def __init__(self, s: Any, given: Arrays, matrix: int, rows: Any) -> None:
        self._shape, self._at = (s.matrices, s.rows, s.channels), (matrix, rows)
        mean, variance = (shaped(given[name], s.matrices, s.channels)[matrix] for name in ("mean", "variance"))
        self.weight = given["weight"][: s.channels].astype(np.float64)
        self.inverse = 1 / np.sqrt(variance.astype(np.float64) + s.eps)
        self.standard = (self.rows(given["x"]) - mean) * self.inverse
        self.scaled = self.standard * self.weight + given["bias"][: s.channels]
        if "dy" in given:
            self.slope = self.rows(given["dy"]) * slope(self.scaled, s.activation)

    def rows(self, array: Array) -> Array:
        return shaped(array, *self._shape)[self._at].astype(np.float64)


def normalize(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    for matrix in some(s.matrices, 2):
        norm = _Norm(s, given, matrix, some(s.rows, 300))
        yield Comparison("y", norm.rows(found["y"]), ACTIVATIONS[s.activation](norm.scaled))


def normalize_sums(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    sums = found["sums"].reshape(-1, 2, s.channels)
    for part, matrix, rows in _tiles(s.rows, s.tile_rows, s.matrices, 2):
        norm = _Norm(s, given, matrix, rows)
        expected = np.stack([(norm.slope * norm.standard).sum(0), norm.slope.sum(0)])
        near_kink = (np.abs(norm.scaled) < 1e-5) | (np.abs(norm.scaled - 6) < 1e-5)
        yield Comparison("sums", sums[part], expected, slack=np.where(near_kink.any(0), np.inf, 1e-5))


def normalize_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    for matrix in some(s.matrices, 2):
        norm = _Norm(s, given, matrix, some(s.rows, 300))
        dx = norm.slope * norm.weight
        if "dweight" in given:
            dweight, dbias = (
                given[name].reshape(s.matrices, -1)[matrix].repeat(s.group) for name in ("dweight", "dbias")
            )
            dx -= (dbias + norm.standard * dweight) * (norm.weight if s.group == 1 else 1) / (s.rows * s.group)
        yield Comparison("dx", norm.rows(found["dx"]), dx * norm.inverse, AT_KINKS)


def _standard_rows(s: Any, given: Arrays, rows: Any) -> tuple[Array, Array]:
    """Those rows normalised, and their standard deviations."""
    x = shaped(given["x"], s.rows, s.columns)[rows].astype(np.float64)
    x = x - x.mean(1, keepdims=True) if s.centres else x
    deviation = np.sqrt((x * x).mean(1, keepdims=True) + s.eps)
    return x / deviation, deviation


def layer_norm(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    rows = some(s.rows, 100)
    y, _ = _standard_rows(s, given, rows)
    y = y * given["weight"][: s.columns] if "weight" in given else y
    y = y + given["bias"][: s.columns] if "bias" in given else y
    yield Comparison("y", found["y"].reshape(s.rows, -1)[rows], y)


def layer_norm_grad(s: Any, given: Arrays, found: Arrays) -> Iterator[Comparison]:
    for part, _, rows in _tiles(s.rows, s.block_rows * s.blocks, 1, 2):
        standard, deviation = _standard_rows(s, given, rows)
        dy = shaped(given["dy"], s.rows, s.columns)[rows].astype(np.float64)
        slopes = dy * given["weight"][: s.columns] if "weight" in given else dy
        dx = slopes - standard * (slopes * standard).mean(1, keepdims=True) - s.centres * slopes.mean(1, keepdims=True)
        cancelled = 1e-5 * np.abs(slopes).max() / deviation  # in a row of one or two, all but rounding cancels
        yield Comparison("dx", found["dx"].reshape(s.rows, -1)[rows], dx / deviation, slack=cancelled)
        if "sums" in found:
            expected = np.stack([(dy * standard).sum(0), dy.sum(0)])
            yield Comparison("sums", found["sums"].reshape(-1, 2, s.columns)[part], expected)

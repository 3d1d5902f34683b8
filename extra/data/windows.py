"""`windows`: a stream of tokens as rows of inputs and next tokens, for `batches` and `fit`."""

import copy
import zlib
from concurrent.futures import Executor
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.collate import empty, to_numpy
from extra.data.dataset import Array
from extra.data.order import shuffled_rows
from extra.data.rows import Pending, Source, View, as_column
from extra.data.streams import Shards, Stream, file_of, take
from extra.data.tokenizer import Tokenizer
from extra.data.tokens import Tokens
from extra.errors import UsageError
from extra.system.options import check_whole


class Windows(Source):
    """The windows of `length` tokens that follow each other from `offset` on.

    There are only as many as fit at every offset below `length`, so that all epochs are equally long.
    """

    def __init__(self, tokens: Stream, length: int) -> None:
        self.tokens, self.length, self.offset = tokens, length, 0
        whole = tokens if hasattr(tokens, "tokenizer") else getattr(tokens, "base", None)  # a slice has its array's
        self.tokenizer: Tokenizer | None = getattr(whole, "tokenizer", None)

    def __len__(self) -> int:
        return max(1, len(self.tokens) // self.length - 1)

    def shuffled(self, seed: int, epoch: int) -> "Windows":
        moved, offsets = copy.copy(self), min(self.length, len(self.tokens) - len(self) * self.length)
        moved.offset = int(shuffled_rows(offsets, seed, -1 - epoch, 0, 1)[0])
        return moved

    def take(self, rows: Array) -> tuple[Array, Array]:
        tokens = take(self.tokens, self.offset + rows * self.length, self.length + 1)
        x, y = (empty((len(rows), self.length), np.int32) for _ in range(2))
        x[:], y[:] = tokens[:, :-1], tokens[:, 1:]
        return x, y

    def __getitem__(self, row: int) -> tuple[Array, Array]:
        x, y = self.take(np.array([row]))
        return x[0], y[0]

    def begin(self, rows: Array, pool: Executor) -> Pending:
        """One file is read ahead by the system. A thread is slower, since it trades Python's lock at each row."""
        if (file := file_of(self.tokens)) is None:
            return pool.submit(self.take, rows).result
        file.expect(self.offset + rows * self.length, self.length + 1)
        return lambda: self.take(rows)

    def checksum(self, rows: Array) -> int:
        return zlib.crc32(self.take(rows)[0].astype("<i4").tobytes(), self.length)


def windows_of(rows: object) -> Windows | None:
    """The windows that some rows are, or are a subset of."""
    return rows.source if isinstance(rows, View) and isinstance(rows.source, Windows) else None


def _as_stream(tokens: Any, what: str) -> Stream:
    """From any flat sequence of integers. A Tensor on the disk or the CPU is read where it lies."""
    if isinstance(tokens, Tokens | str):
        remedy = "one of its splits, such as .train" if isinstance(tokens, Tokens) else "fetch_tokens(path).train"
        raise UsageError(f"{what} is a {type(tokens).__name__}. Give {remedy}.")
    if not isinstance(tokens, Shards | np.ndarray):
        tokens = to_numpy(as_column(tokens) if isinstance(tokens, Tensor) else tokens)
    if tokens.ndim != 1 or tokens.dtype.kind not in "iu":
        raise UsageError(f"{what} is {tokens.dtype}{list(tokens.shape)}. Give a flat array of integers.")
    return tokens


def windows(tokens: Any, length: int) -> View:
    """Cuts a stream of tokens into rows `(x, y)` of int32, where `y` is `x` moved on by one token.

        for x, y in batches(windows(fetch_shakespeare().train, 64), 32, shuffle=True, last="drop"):
            step(x, y)

    The windows do not overlap. Under `shuffle` they start at an offset below `length`, which follows the seed and the
    epoch. A `subset` of them stays at the offset 0, so that it never reaches into the windows that it leaves out.
    """
    stream, length = _as_stream(tokens, "`tokens`"), check_whole("length", length, 1)
    if len(stream) <= length:
        raise UsageError(
            f"A window of {length:,} needs {length + 1:,} tokens, and there are {len(stream):,}. "
            "Give more tokens, or a shorter length."
        )
    return View(Windows(stream, length))

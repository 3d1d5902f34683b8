"""Tokens that lie in files. They are read by position, so that a pass over them keeps none of them in memory."""

import itertools
import operator
import os
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.errors import DatasetError

CHUNK = 1 << 20  # tokens that pass through memory at a time


def stamp_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class Span(NamedTuple):
    """So many tokens of a file, from the byte at `offset` on."""

    path: Path
    dtype: np.dtype[Any]
    offset: int
    length: int
    stamp: tuple[int, int] | None = None  # `stamp_of` a user's file, which may be written again while it is in use

    def check_unchanged(self, descriptor: int) -> None:
        if self.stamp and stamp_of(os.fstat(descriptor)) != self.stamp:
            raise DatasetError(f"{self.path} was written again while it was in use. Fetch its tokens again.")

    def part(self, start: int, stop: int) -> "Span":
        return self._replace(offset=self.offset + start * self.dtype.itemsize, length=stop - start)

    def tokens_of(self, content: bytes, count: int) -> Array:
        if len(content) < count * self.dtype.itemsize:
            raise DatasetError(f"{self.path} was cut short while it was in use. Fetch its tokens again.")
        return np.frombuffer(content, self.dtype)

    def read(self) -> Array:
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            tokens = self.tokens_of(file.read(self.length * self.dtype.itemsize), self.length)
            self.check_unchanged(file.fileno())
        return tokens

    def mapped(self) -> Array:
        """A read-only map. It keeps the file open, so that `take` can read the very same one."""
        if not self.length:
            return np.frombuffer(b"", self.dtype)
        with open(self.path, "rb") as file:
            tokens: Any = np.memmap(file, self.dtype, "r", self.offset, self.length)
            tokens.file = OpenSpan(self, os.dup(file.fileno()))
        weakref.finalize(tokens, os.close, tokens.file.descriptor)
        return tokens


class OpenSpan(NamedTuple):
    """Reads rows of `length` tokens at some `starts`.

    Through a map, each row would add 64 KB or more to the process's resident memory, until that held the whole file.
    """

    span: Span
    descriptor: int

    def _offsets(self, starts: Array) -> list[int]:
        return list((self.span.offset + starts * self.span.dtype.itemsize).tolist())

    def expect(self, starts: Array, length: int) -> None:
        """Has the system fetch them from the disk meanwhile. macOS has no such call."""
        if hasattr(os, "posix_fadvise"):
            size = length * self.span.dtype.itemsize
            for offset in self._offsets(starts):
                os.posix_fadvise(self.descriptor, offset, size, os.POSIX_FADV_WILLNEED)

    def rows(self, starts: Array, length: int) -> Array:
        size = length * self.span.dtype.itemsize
        content = b"".join([os.pread(self.descriptor, size, offset) for offset in self._offsets(starts)])
        tokens = self.span.tokens_of(content, len(starts) * length)
        self.span.check_unchanged(self.descriptor)
        return tokens.reshape(-1, length)


class Shards:
    """The tokens of several files, end to end. A slice of it is an array. No file stays open, so any number may be."""

    ndim = 1
    tokenizer: Any = None  # as `fetch_tokens` also leaves it on its arrays, for `windows` to pass on

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans, self.dtype = list(spans), spans[0].dtype
        self._starts = list(itertools.accumulate((span.length for span in spans), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    @property
    def shape(self) -> tuple[int]:
        return (len(self),)

    def between(self, start: int, stop: int) -> list[Span]:
        """The spans that hold just these tokens."""
        numbers = range(bisect_right(self._starts, start) - 1, min(len(self.spans), bisect_right(self._starts, stop)))
        parts = (
            self.spans[n].part(max(0, start - self._starts[n]), min(stop, self._starts[n + 1]) - self._starts[n])
            for n in numbers
        )
        return [part for part in parts if part.length > 0]

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            at = range(len(self))[operator.index(index)]
            return self[at : at + 1][0]
        chosen = range(len(self))[index]
        low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
        parts = [span.read() for span in self.between(low, high + 1)]
        tokens = np.concatenate([np.empty(0, self.dtype), *parts])[:: chosen.step]
        tokens.flags.writeable = False
        return tokens

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(chunks(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype)

    def __repr__(self) -> str:
        return f"Shards({len(self):,} tokens of {self.dtype} in {len(self.spans)} files)"


Stream = Array | Shards


def joined(spans: Sequence[Span]) -> Stream:
    return spans[0].mapped() if len(spans) == 1 else Shards(spans)


class _Marked(np.ndarray):
    """An array that can have attributes."""


def with_marks(tokens: Stream, marks: Array | None) -> Stream:
    """For tokens that do not decode to their text. A mark is a count of tokens, and the text's bytes up to there."""
    if marks is None:
        return tokens
    marked: Any = tokens.view(_Marked) if type(tokens) is np.ndarray else tokens
    marked.marks = marks
    stream: Stream = marked
    return stream


def marks_of(tokens: Stream) -> Array | None:
    return getattr(tokens, "marks", None)


def marked_bytes(tokens: Stream, start: int = 0) -> float | None:
    """The length of their text from a token on, if they have marks."""
    if (marks := marks_of(tokens)) is None:
        return None
    first, last = np.interp([start, len(tokens)], *marks.T)
    return float(last - first)


def part_of(tokens: Stream, start: int, stop: int) -> Stream:
    """A slice that reads nothing."""
    part = Shards(tokens.between(start, stop)) if isinstance(tokens, Shards) else tokens[start:stop]
    marks = marks_of(tokens)
    return with_marks(part, None if marks is None else marks - [start, 0])


def file_of(tokens: Stream) -> OpenSpan | None:
    """Only the whole of an array that `Span.mapped` made has one."""
    return getattr(tokens, "file", None)


def take(tokens: Stream, starts: Array, length: int) -> Array:
    """A row of `length` tokens for each of the `starts`."""
    if isinstance(tokens, Shards):
        return np.stack([tokens[start : start + length] for start in starts.tolist()])
    if file := file_of(tokens):
        return file.rows(starts, length)
    if file := file_of(getattr(tokens, "base", tokens)):  # of which these are a slice
        file.span.check_unchanged(file.descriptor)
    rows: Array = np.lib.stride_tricks.sliding_window_view(tokens, length)[starts]
    return rows


def chunks(tokens: Stream, start: int = 0) -> Iterator[Array]:
    """All the tokens from `start` on, a few at a time."""
    for at in range(start, len(tokens), CHUNK):
        yield take(tokens, np.array([at]), min(CHUNK, len(tokens) - at))[0]

"""Which text a run was trained on, by hashes of its passages."""

import base64
from collections.abc import Iterator
from typing import Any

import numpy as np

from extra.data.dataset import Array
from extra.trainer.text.passes import Cover

PASSAGE = 64  # tokens. Ordinary prose seldom repeats so many. It must be a power of two
MOST_KEPT = 1 << 14  # hashes. They are the smallest, and so a random sample of the passages
MOST_RECORDED = 1 << 26  # tokens. Hashing more would add seconds to a run that may read few of them
_AT_A_TIME = 1 << 16  # tokens, which stay in the processor's cache
_ALL = 2**64 - 1
_ODD = 0x9E3779B97F4A7C15


def _hashes(tokens: Array) -> Array:
    """One for each passage. Each round joins two hashes into that of a stretch twice as long."""
    hashes = tokens.astype(np.uint64) + np.uint64(1)
    length = 1
    while length < PASSAGE:
        hashes = (hashes[:-length] * np.uint64(_ODD + 2 * length)) ^ hashes[length:]
        hashes *= np.uint64(_ODD)
        length *= 2
    return hashes


def _hashes_of(cover: Cover) -> Iterator[Array]:
    """Of the passages in its windows, which are read end to end."""
    before = np.zeros(0, np.int32)
    for targets in cover.targets(_AT_A_TIME):
        tokens = np.concatenate([before, targets])
        before = tokens[1 - PASSAGE :]
        if len(tokens) >= PASSAGE:
            yield _hashes(tokens)


class SeenText:
    """It knows of every passage whose hash is at most `limit` whether the run was trained on it."""

    def __init__(self, hashes: Array | None = None, limit: int = _ALL) -> None:
        self._hashes = np.zeros(0, np.uint64) if hashes is None else hashes
        self._limit = limit

    def with_text(self, cover: Cover) -> "SeenText | None":
        if len(cover) * cover.length > MOST_RECORDED:
            return None
        kept = self._hashes
        limit = self._limit
        for hashes in _hashes_of(cover):
            kept = np.union1d(kept, hashes[hashes <= limit])[:MOST_KEPT]
            if len(kept) == MOST_KEPT:
                limit = int(kept[-1])
        return SeenText(kept, limit)

    def count_among(self, cover: Cover) -> int | None:
        """About how many of its tokens lie in passages of the training text. None if it has too few to tell."""
        known = np.concatenate([self._hashes[:0], *(hashes[hashes <= self._limit] for hashes in _hashes_of(cover))])
        if not len(known):
            return None
        return round(float(np.isin(known, self._hashes).mean()) * sum(map(len, cover.targets())))

    def to_json(self) -> dict[str, Any]:
        return {"hashes": base64.b64encode(self._hashes.astype("<u8").tobytes()).decode(), "limit": str(self._limit)}

    @classmethod
    def from_json(cls, saved: dict[str, Any] | None) -> "SeenText | None":
        if saved is None:
            return None
        return cls(np.frombuffer(base64.b64decode(saved["hashes"]), "<u8"), int(saved["limit"]))

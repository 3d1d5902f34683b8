"""The order of an epoch, as a pure function of seed, epoch and position. Saved runs depend on its exact values."""

import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 8
_TINY = 1024  # up to here a Feistel network has too few states to be uniform, and sorting costs next to nothing


def _mix(z: NDArray[Any]) -> NDArray[Any]:
    """SplitMix64's finaliser (Steele, Lea and Flood, 2014): a bijection in which each bit moves all the others."""
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9
    z = (z ^ z >> 27) * 0x94D049BB133111EB
    return z ^ z >> 31


def _feistel(values: NDArray[np.uint64], high: int, low: int, keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """A keyed permutation of range(high * low): a value's two digits take turns to move by a hash of the other."""
    left, right = np.divmod(values, np.uint64(low))
    for key in keys:
        left += (_mix(right + key) >> 32) * high >> 32
        left, right = right, np.minimum(left, left - high)  # modulo `high`: below it, the difference wraps around
        high, low = low, high
    return left * low + right


def shuffled_rows(size: int, seed: int, epoch: int, start: int, stop: int) -> NDArray[np.int64]:
    """The rows at positions `start` to `stop` of a permutation of range(size). It costs only those positions."""
    digest = hashlib.blake2b(f"{seed},{epoch}".encode(), digest_size=8 * _ROUNDS).digest()
    keys = np.frombuffer(digest, "<u8").astype(np.uint64)
    if size <= _TINY:
        ranks = _mix(_mix(np.arange(size, dtype=np.uint64) + keys[0]) + keys[1])
        return np.argsort(ranks)[start:stop].astype(np.int64)
    high = math.isqrt(size - 1) + 1
    low = -(-size // high)
    rows = _feistel(np.arange(start, stop, dtype=np.uint64), high, low, keys)
    while (outside := np.flatnonzero(rows >= size)).size:  # following its cycle brings each of these back in range
        rows[outside] = _feistel(rows[outside], high, low, keys)
    return rows.astype(np.int64)

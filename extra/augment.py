"""Augmentation of NCHW batches on the device. All of it may run under TinyJit.

There is no random state: a draw is a hash of the seed, the step and the image's row, so it can be made again.
"""

import zlib
from collections.abc import Sequence

from tinygrad import Tensor, dtypes

from extra import backend  # noqa: F401  (chooses the device)

__all__ = ["Draws", "alternating_flip", "normalize", "random_shift", "shift"]


def _hash(z: Tensor) -> Tensor:
    """MurmurHash3's 32-bit finaliser (Austin Appleby, public domain)."""
    z = (z ^ z >> 16) * 0x85EBCA6B
    z = (z ^ z >> 13) * 0xC2B2AE35
    return z ^ z >> 16


class Draws:
    """A batch's random numbers, from its `rows` (see `batches(indices=True)`), a `step` and a `seed`.

    Under TinyJit `step` must be a Tensor, since a Python number is frozen at capture.
    """

    def __init__(self, rows: Tensor, step: Tensor | int, seed: Tensor | int = 0) -> None:
        self._rows = rows.cast(dtypes.uint32)
        self._step, self._seed = (v.cast(dtypes.uint32) if isinstance(v, Tensor) else v % 2**32 for v in (step, seed))

    def bits(self, purpose: str, *, each_step: bool = True) -> Tensor:
        """32 bits for each image. Draws with different `purpose`s are independent."""
        z = _hash(_hash(self._rows ^ zlib.crc32(purpose.encode())) + self._seed)
        return _hash(z + self._step) if each_step else z

    def integers(self, purpose: str, low: int, high: int) -> Tensor:
        """For each image, an integer from `low` to `high`, both included."""
        return (self.bits(purpose) % (high - low + 1)).cast(dtypes.int32) + low


def _per_image(values: Tensor) -> Tensor:
    return values.reshape(-1, 1, 1, 1)


def normalize(x: Tensor, mean: Sequence[float], std: Sequence[float]) -> Tensor:
    """float32 `(x - mean) / std` for each channel, with uint8 first brought to 0..1."""
    top = 255 if x.dtype == dtypes.uint8 else 1
    offset, scale = (
        Tensor(values, device=x.device, dtype=dtypes.float32).reshape(1, -1, 1, 1)
        for values in ([m * top for m in mean], [1 / (s * top) for s in std])
    )
    return (x.float() - offset) * scale


def mirror(x: Tensor, which: Tensor) -> Tensor:
    return _per_image(which).where(x.flip(3), x)


def alternating_flip(x: Tensor, draws: Draws, epoch: Tensor | int) -> Tensor:
    """Mirrors a random half of the images in even epochs and the other half in odd ones, so both views are seen."""
    return mirror(x, ((draws.bits("flip", each_step=False) >> 31).cast(dtypes.int32) + epoch) % 2 == 1)


def _reflected(size: int, offsets: Tensor) -> Tensor:
    """For each offset, the `size` positions from there on, folded back at both ends."""
    period = max(1, 2 * (size - 1))
    positions = (Tensor.arange(size) + offsets.reshape(-1, 1)).abs() % period
    return positions.minimum(period - positions).contiguous()


def shift(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Each image as seen from `rows` pixels further down and `columns` further right, reflected at its edges."""
    n, c, h, w = map(int, x.shape)
    planes = Tensor.arange(n * c).reshape(n, c, 1, 1)
    ys, xs = _reflected(h, rows).reshape(-1, 1, h, 1), _reflected(w, columns).reshape(-1, 1, 1, w)
    return x.contiguous().flatten()[(planes * h + ys) * w + xs].contiguous()


def random_shift(x: Tensor, draws: Draws, pixels: int) -> Tensor:
    """Shifts each image by up to `pixels` along both axes: a random crop of its reflected padding."""
    return shift(x, draws.integers("rows", -pixels, pixels), draws.integers("columns", -pixels, pixels))

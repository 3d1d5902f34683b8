"""The one formula by which images are normalised, on the host and on a device."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from extra.data.dataset import Array


class Normalization(NamedTuple):
    """`(x - offset) / divisor` in float32, with a number of each for every channel of NCHW images."""

    offset: tuple[float, ...]
    divisor: tuple[float, ...]

    @classmethod
    def of(cls, mean: Iterable[float], std: Iterable[float], *, uint8: bool) -> "Normalization":
        """For `uint8` images, `mean` and `std` are on the 0..1 scale."""
        top = 255 if uint8 else 1
        return cls(tuple(float(value) * top for value in mean), tuple(float(value) * top for value in std))

    def arrays(self) -> tuple[Array, Array]:
        """The offset and the divisor as float32 arrays that broadcast over an image."""
        offset, divisor = (np.array(values, np.float32)[:, None, None] for values in self)
        return offset, divisor

    def on_host(self, x: Array) -> Array:
        offset, divisor = self.arrays()
        centred: Array = np.subtract(x, offset, dtype=np.float32)
        centred /= divisor
        return centred

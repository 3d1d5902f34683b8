"""What the usual way of bringing pictures to 8 opaque bits would lose, gathered while they are decoded."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from extra.data import deep_colour

_BIN = 16  # of the histogram of 16-bit values


@dataclass
class Survey:
    lowest: int = 1 << 32  # of the values in pictures that have more than 8 bits
    highest: int = -(1 << 32)
    histogram: NDArray[np.int64] | None = None
    all_white: int = 0  # pictures with transparency in which all that shows is white
    all_black: int = 0

    def look_at(self, image: Image.Image) -> None:
        deep = deep_colour.of(image)
        if deep or image.mode.startswith("I"):
            values = (deep.colour if deep else np.asarray(image)).ravel()
            counts = np.bincount(values.astype(np.int32).clip(0, 65535) // _BIN, minlength=65536 // _BIN)
            self.merge(Survey(int(values.min()), int(values.max()), counts))
        if image.has_transparency_data and not image.mode.startswith("I"):
            grey, alpha = np.asarray(image.convert("RGBA").convert("LA")).transpose(2, 0, 1)
            if (shown := grey[alpha > 0]).size and alpha.min() < 255:
                self.all_white += bool(np.mean(shown >= 235) > 0.95)
                self.all_black += bool(np.mean(shown <= 20) > 0.95)

    def merge(self, other: "Survey") -> None:
        self.lowest, self.highest = min(self.lowest, other.lowest), max(self.highest, other.highest)
        self.all_white, self.all_black = self.all_white + other.all_white, self.all_black + other.all_black
        if other.histogram is not None:
            self.histogram = other.histogram + (0 if self.histogram is None else self.histogram)

    def levels(self) -> tuple[int, int] | None:
        """The values to stretch over 0..255, where the top byte would not do. A few dead or hot pixels do not count."""
        if self.histogram is None or self.lowest == self.highest:
            return None
        if self.highest - self.lowest < 1 << 15 or self.lowest < 0 or self.highest > 65535:
            return self.lowest, self.highest
        low, high = np.searchsorted(np.cumsum(self.histogram) / self.histogram.sum(), [0.005, 0.995]).tolist()
        return (low * _BIN, (high + 1) * _BIN) if 0 < (high - low) * _BIN < 1 << 12 else None

    def ground(self) -> int:
        """The grey to lay transparent pictures on."""
        return 255 if not self.all_white else 128 if self.all_black else 0

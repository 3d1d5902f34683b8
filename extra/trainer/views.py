"""Test-time views: shifted and flipped copies of an image, over which a model's outputs are averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array

MEASURED_IMAGES = 100  # on which a run measures what the views do
DEVIATIONS = 4  # a lead of so many times their usual effect is as good as never overturned
FADE = 0.25  # the last part of the threshold, over which the views fade out, so that rounding makes no answer jump


class View(NamedTuple):
    shift: int  # pixels, along the diagonal
    flip: bool
    weight: float

    def of(self, images: Any) -> Any:
        """NCHW images, shifted with their edges reflected, and then flipped. They are an array, or being exported."""
        for axis in (2, 3):
            places = np.pad(np.arange(side := images.shape[axis]), 1, "reflect")[1 + self.shift :][:side]
            if (flipped := self.flip and axis == 3) or self.shift:
                images = images.take(places[::-1] if flipped else places, axis)
        return images


class Outputs(NamedTuple):
    """Of some images, with a row for each."""

    blended: Array  # with the views
    plain: Array  # of the image itself


Function = Callable[[Any], Any]


def _weighted(
    function: Function, images: Any, views: Sequence[View], join: Callable[..., Any] = np.concatenate
) -> Outputs:
    """The weighted sum over these views, and the outputs for the first. `function` is called once."""
    each = function(join([view.of(images) for view in views]))
    each = each.reshape(len(views), -1, each.shape[-1])
    return Outputs((each * np.array([[[view.weight]] for view in views], np.float32)).sum(0), each[0])


@dataclass(frozen=True)
class Views:
    """The first is the image itself. An image whose own answer has a lead of `threshold` or more gets no others.

    The `lead` that the methods take is the task's.
    """

    each: tuple[View, ...]
    threshold: float | None = None  # None gives every image all the views

    @classmethod
    def of(cls, shift: bool, flip: bool) -> "Views":
        """The image at half the weight and two diagonal shifts at a quarter each, all shared with their flips."""
        shifts = {0: 1 / 2, -1: 1 / 4, 1: 1 / 4} if shift else {0: 1.0}
        flips = (False, True) if flip else (False,)
        return cls(tuple(View(by, flipped, weight / len(flips)) for by, weight in shifts.items() for flipped in flips))

    def with_threshold(self, measured: Outputs, lead: Function) -> "Views":
        """From the outputs for some images that had all the views. So it suits logits of any scale."""
        effect = np.sqrt(np.mean(np.square(lead(measured.blended) - lead(measured.plain), dtype=np.float64)))
        return replace(self, threshold=float(f"{DEVIATIONS * effect:.3g}") or None)

    def _need(self, plain: Any, lead: Function) -> Any:
        """A column that is 1 for an image that needs the views, and 0 for one that does not."""
        assert self.threshold
        return ((self.threshold - lead(plain)) / (FADE * self.threshold)).clip(0, 1)

    def at_once(
        self, function: Function, images: Any, lead: Function, join: Callable[..., Any] = np.concatenate
    ) -> Outputs:
        """Computes every view of every image in one call. The images are an array, or are being exported."""
        mean, plain = _weighted(function, images, self.each, join)
        return Outputs(plain + (mean - plain) * self._need(plain, lead) if self.threshold else mean, plain)

    def as_needed(self, function: Function, images: Array, lead: Function) -> Outputs:
        """Gives the same, but computes the other views only where they count."""
        if not self.threshold:
            return self.at_once(function, images, lead)
        plain = function(images)
        blended, need = plain.copy(), self._need(plain, lead)
        if (unsure := np.flatnonzero(need)).size:
            mean = self.each[0].weight * plain[unsure] + _weighted(function, images[unsure], self.each[1:]).blended
            blended[unsure] += (mean - plain[unsure]) * need[unsure]
        return Outputs(blended, plain)


PLAIN = Views.of(shift=False, flip=False)

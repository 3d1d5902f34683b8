"""Test-time views: shifted and flipped copies of an image, over which a model's outputs are averaged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from extra.data.dataset import Array

MEASURED_IMAGES = 100  # on which a run measures what the views do
DEVIATIONS = 4  # a margin of so many times their usual effect is as good as never overturned
FADE = 0.25  # the last part of a threshold, over which the views fade out, so that rounding makes no answer jump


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


def _each(function: Function, images: Any, views: Sequence[View], join: Callable[..., Any] = np.concatenate) -> Any:
    """The outputs for each view, along a first axis. `function` is called once."""
    outputs = function(join([view.of(images) for view in views]))
    return outputs.reshape(len(views), -1, outputs.shape[-1])


def _mean(each: Any, weights: Sequence[float]) -> Any:
    """Of as many views as there are weights. Any further ones count for nothing."""
    shares = np.pad(np.divide(weights, sum(weights)), (0, each.shape[0] - len(weights)))
    return (each * shares.astype(np.float32)[:, None, None]).sum(0)


def _need(outputs: Any, margin: Function, threshold: float) -> Any:
    """A column that is 1 for an image that needs more views, and 0 for one that does not."""
    return ((threshold - margin(outputs)) / (FADE * threshold)).clip(0, 1)


def _threshold(before: Array, after: Array, margin: Function) -> float | None:
    effect = np.sqrt(np.mean(np.square(margin(after) - margin(before), dtype=np.float64)))
    return float(f"{DEVIATIONS * effect:.3g}") or None


@dataclass(frozen=True)
class Views:
    """The first is the image itself. An image whose own answer has a margin of `threshold` or more gets no others.

    One whose mean with its flip has a margin of `shift_threshold` or more gets no shifts. The `margin` that the
    methods take is the task's.
    """

    each: tuple[View, ...]
    threshold: float | None = None  # None gives every image all the views
    shift_threshold: float | None = None  # None gives the shifts to every image that gets the flip

    @classmethod
    def of(cls, shift: bool, flip: bool) -> "Views":
        """The image at half the weight and two diagonal shifts at a quarter each, all shared with their flips."""
        shifts = {0: 1 / 2, -1: 1 / 4, 1: 1 / 4} if shift else {0: 1.0}
        flips = (False, True) if flip else (False,)
        return cls(tuple(View(by, flipped, weight / len(flips)) for by, weight in shifts.items() for flipped in flips))

    def with_thresholds(self, score: Callable[["Views"], Outputs], margin: Function) -> "Views":
        """`score` gives some images the views that it is given. What those do there suits logits of any scale."""
        mean, plain = score(Views(self.each))
        flipped = score(FLIPPED).blended if self.each == ALL.each else mean
        return Views(self.each, _threshold(plain, mean, margin), _threshold(flipped, mean, margin))

    def _stages(self) -> list[tuple[int, float]]:
        """After so many views, an image with such a margin gets no more."""
        stages = (len(PLAIN.each), self.threshold), (len(FLIPPED.each), self.threshold and self.shift_threshold)
        return [(count, threshold) for count, threshold in stages if threshold]

    def at_once(
        self, function: Function, images: Any, margin: Function, join: Callable[..., Any] = np.concatenate
    ) -> Outputs:
        """Computes every view of every image in one call. The images are an array, or are being exported."""
        each = _each(function, images, self.each, join)
        weights = [view.weight for view in self.each]
        blended = _mean(each, weights)
        for count, threshold in reversed(self._stages()):
            fewer = _mean(each, weights[:count])
            blended = fewer + (blended - fewer) * _need(fewer, margin, threshold)
        return Outputs(blended, each[0])

    def as_needed(self, function: Function, images: Array, margin: Function) -> Outputs:
        """Gives the same, but computes the other views only where they count."""
        weights = [view.weight for view in self.each]

        def refined(images: Array, each: Array, stages: list[tuple[int, float]]) -> Array:
            """`each` has the outputs for the views before these stages."""
            blended = _mean(each, weights[: len(each)])
            need = _need(blended, margin, stages[0][1]) if stages else np.zeros(0)
            if (unsure := np.flatnonzero(need)).size:
                views = self.each[len(each) : stages[1][0] if stages[1:] else None]
                more = np.concatenate([each[:, unsure], _each(function, images[unsure], views)])
                blended[unsure] += (refined(images[unsure], more, stages[1:]) - blended[unsure]) * need[unsure]
            return cast(Array, blended)

        if not self.threshold:
            return self.at_once(function, images, margin)
        plain = function(images)
        return Outputs(refined(images, plain[None], self._stages()), plain)


PLAIN = Views.of(shift=False, flip=False)
FLIPPED = Views.of(shift=False, flip=True)
ALL = Views.of(shift=True, flip=True)

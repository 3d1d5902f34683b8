"""Which targets look wrong, by the calibrated outputs of a head that never saw them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.trainer.tasks import Task

PLAINLY_WRONG = 0.05  # a class with less than this share of the best one's probability is not plausible
LIKELY_WRONG_CLASS = 0.02  # the probability below which it is likely wrong
WRONG_SHARE = 0.05  # about so many of the images are taken to have a wrong tag
UNSURE_TAGS = 0.2  # probabilities of that
LIKELY_WRONG_TAGS = 0.6
UNSURE_NUMBER = 3  # usual errors
LIKELY_WRONG_NUMBER = 5


class Doubts(NamedTuple):
    """Each has a row for each image."""

    plausible: Array
    doubted: Array  # whether it is a finding
    likely: Array  # whether it is likely wrong, and not merely unsure
    scores: Array  # up to 1
    suggested: Array  # the target in its place


def _of_classes(task: Task, outputs: Array, y: Array) -> Doubts:
    shares = task.values(outputs)
    own = shares[np.arange(len(y)), y]
    best = shares.argmax(1)
    plausible = own >= PLAINLY_WRONG * shares.max(1)
    return Doubts(plausible, best != y, own < LIKELY_WRONG_CLASS, 1 - own.astype(np.float64), best)


def _of_tags(task: Task, outputs: Array, y: Array) -> Doubts:
    """The score is the probability of a mistake, which is a slip in one tag or else another image's tags."""
    surprise = np.logaddexp(0, np.where(y > 0, -outputs, outputs).astype(np.float64) / task.temperature)
    shares = (y.sum(0) + 1) / (len(y) + 2)
    slip = np.expm1(np.minimum(surprise, 50)).mean(1)  # how much likelier each mistake makes these tags
    swap = np.exp(np.minimum((surprise + np.log(np.where(y > 0, shares, 1 - shares))).sum(1), 50))
    odds = WRONG_SHARE / (1 - WRONG_SHARE) * (slip + swap) / 2
    scores = odds / (1 + odds)
    wrong = (surprise > np.log(2)) & (swap > slip)[:, None]
    wrong[np.arange(len(y)), surprise.argmax(1)] = True
    likely = scores >= LIKELY_WRONG_TAGS
    return Doubts(~likely, scores >= UNSURE_TAGS, likely, scores, y ^ wrong)


def _of_numbers(task: Task, outputs: Array, y: Array) -> Doubts:
    """A column's usual error is the standard deviation that its errors would have if the largest fifth were normal."""
    errors = np.abs(outputs - task.for_device(y))
    sizes = errors / np.maximum(np.quantile(errors, 0.8, axis=0) / 1.28, 1e-6)
    worst = sizes.max(1).astype(np.float64)
    likely = worst >= LIKELY_WRONG_NUMBER
    suggested = np.where(sizes >= UNSURE_NUMBER, task.values(outputs), y)
    return Doubts(~likely, worst >= UNSURE_NUMBER, likely, 1 - 1 / np.maximum(worst, 1) ** 2, suggested)


DOUBTS: dict[str, Callable[[Any, Array, Array], Doubts]] = {
    "classes": _of_classes,
    "tags": _of_tags,
    "numbers": _of_numbers,
}

"""From logits to answers, and from answers to accuracies with their intervals."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.system.progress import progress
from extra.system.world import World
from extra.trainer.calibration import probabilities
from extra.trainer.evaluate import Logits
from extra.trainer.labelled import Images

UNEVEN = 1.5  # classes count as uneven where the largest has over so many times the images of the smallest


class Answers(NamedTuple):
    """A number of each kind for each image. The logits of many images in many classes would not fit in memory."""

    said: Array
    said_plain: Array  # without test-time views
    probability: Array  # of `said`

    @classmethod
    def of(cls, pieces: Iterable[Logits], temperature: float) -> "Answers":
        return cls.joined(
            cls(blended.argmax(1), plain.argmax(1), probabilities(blended, temperature).max(1))
            for plain, blended in pieces
        )

    @classmethod
    def joined(cls, parts: Iterable["Answers"]) -> "Answers":
        empty = cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.float32))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


def share_of(images: Images, ranks: World) -> Images:
    """This rank's run of the images."""
    return images.take(np.array_split(np.arange(len(images)), ranks.size)[ranks.rank])


def with_bar(pieces: Iterable[Logits], images: int) -> Iterator[Logits]:
    with progress("scoring", images, "images", delay=1, leave=False) as bar:
        for piece in pieces:
            yield piece
            bar.update(len(piece.plain))


def interval(right: int, count: int) -> list[float]:
    """Wilson's 95% interval, which stays honest for few images and for accuracies near 1."""
    z = statistics.NormalDist().inv_cdf(0.975)
    half = z * math.sqrt(right * (count - right) / count + z * z / 4)
    low, high = ((right + z * z / 2 + side) / (count + z * z) for side in (-half, half))
    return [min(max(0.0, low), right / count), max(min(1.0, high), right / count)]


def score(said: Array, labels: Array, classes: Sequence[str]) -> dict[str, Any]:
    """What `Run.evaluate` returns. The balanced accuracy is the mean over the classes that have images."""
    right, counts = (np.bincount(found, minlength=len(classes)) for found in (labels[said == labels], labels))
    present = np.flatnonzero(counts)
    return {
        "images": len(labels),
        "accuracy": float(right.sum() / len(labels)),
        "interval": interval(int(right.sum()), len(labels)),
        "balanced_accuracy": float(np.mean(right[present] / counts[present])),
        "uneven_classes": bool(counts.max() > UNEVEN * counts[present].min()),
        "per_class": {classes[label]: float(right[label] / counts[label]) for label in present.tolist()},
    }


def in_words(found: dict[str, Any], images: int, split: str) -> str:
    """A score, or a run's result, as part of a sentence. Results of format 1 have only the accuracy."""
    low, high = interval(round(found["accuracy"] * images), images)
    remarks = [f"95% interval {low:.2%} to {high:.2%}"]
    if found.get("uneven_classes"):
        remarks.append(f"balanced accuracy {found['balanced_accuracy']:.2%}")
    if found.get("accuracy_no_tta", found["accuracy"]) != found["accuracy"]:
        remarks.append(f"{found['accuracy_no_tta']:.2%} without test-time views")
    return f"accuracy {found['accuracy']:.2%} on {images:,} {split} images ({'; '.join(remarks)})"

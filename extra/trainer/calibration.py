"""Turns logits into probabilities that mean what they say, by temperature scaling (Guo and others, 2017)."""

import numpy as np

from extra.data.dataset import Array

_COLDEST, _HOTTEST = 0.05, 20.0


def probabilities(logits: Array, temperature: float = 1) -> Array:
    odds = np.exp((logits - logits.max(-1, keepdims=True)) / temperature)
    shares: Array = odds / odds.sum(-1, keepdims=True)
    return shares


def cross_entropy(logits: Array, labels: Array, smoothing: float = 0) -> Array:
    """Each row's loss, in float64."""
    centred = logits.astype(np.float64) - logits.max(1, keepdims=True)
    own = centred[np.arange(len(labels)), labels]
    losses: Array = np.log(np.exp(centred).sum(1)) - (1 - smoothing) * own - smoothing * centred.mean(1)
    return losses


def calibration_rows(images: int, classes: int) -> Array:
    """Evenly spaced rows. One number is fitted, and a few thousand images are plenty for that."""
    return np.unique(np.linspace(0, images - 1, min(images, 5000, max(200, (1 << 24) // classes))).astype(np.int64))


def fit_temperature(logits: Array, labels: Array) -> float:
    """The temperature under which held-out `labels` are likeliest.

    As in Platt's method, one more image in `len(labels) + 2` counts as wrong, with its runner-up as the true class.
    Without that, a small set with no mistake would make every answer certain.
    """
    centred, rows = (logits - logits.max(1, keepdims=True)).astype(np.float32), np.arange(len(labels))
    doubt, runner_up = 1 / (len(labels) + 2), np.partition(centred, -2, 1)[:, -2]
    wanted = np.mean((1 - doubt) * centred[rows, labels] + doubt * runner_up)
    low, high = np.log([_COLDEST, _HOTTEST])
    for _ in range(20):  # the expected logit falls as the temperature rises, and equals `wanted` at the best one
        middle = (low + high) / 2
        expected = np.einsum("nk,nk->n", probabilities(centred, float(np.exp(middle))), centred).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return round(float(np.exp((low + high) / 2)), 4)

"""Softmax, and cross-entropy with labels. Only a row's maximum and its sum are stored, each taken in two stages."""

from typing import NamedTuple

from tinygrad import Tensor, dtypes

from extra.kernels.portable.indexing import is_at, picked
from extra.kernels.portable.operation import Operation, require_one_device, require_whole_rows, stored
from extra.kernels.portable.sums import largest, total
from extra.kernels.shapes import sizes


def _shifted(x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows less their maxima, and the sums of the exponentials of those."""
    x = stored(x, in_order=False)
    shifted = x - stored(largest(x, -1))
    return shifted, stored(total(shifted.exp(), -1))


def _forward(is_logarithmic: bool, x: Tensor) -> Tensor:
    shifted, sums = _shifted(x)
    return shifted - sums.log() if is_logarithmic else shifted.exp() * sums.reciprocal()


def _backward(is_logarithmic: bool, dy: Tensor, _: Tensor, x: Tensor) -> list[Tensor]:
    dy = stored(dy, in_order=False)
    shares = _forward(False, x)
    if is_logarithmic:
        return [dy - shares * stored(total(dy, -1))]
    return [shares * (dy - stored(total(dy * shares, -1)))]


def _stock(is_logarithmic: bool, x: Tensor) -> Tensor:
    return x.log_softmax() if is_logarithmic else x.softmax()


_SOFTMAX = Operation(_forward, _backward, _stock)


def softmax(x: Tensor, is_logarithmic: bool) -> Tensor:
    """Over the last axis."""
    require_whole_rows(x)
    return _SOFTMAX(is_logarithmic, x)


class Loss(NamedTuple):
    ignored: int  # or -1, which ignores nothing
    smoothing: float

    def counts(self, labels: Tensor) -> Tensor:
        return labels != self.ignored if self.ignored != -1 else labels.const_like(True, dtypes.bool)


def _on_label(s: Loss, x: Tensor, labels: Tensor) -> Tensor:
    """The weight of a row's label. As in tinygrad, one that is out of range has none."""
    return ((labels >= 0) & (labels < sizes(x)[-1])).where(1 - s.smoothing, 0.0).float()


def _loss_forward(s: Loss, x: Tensor, labels: Tensor) -> Tensor:
    shifted, sums = _shifted(x)
    log_sums = sums.squeeze(-1).log()
    losses = _on_label(s, x, labels) * (log_sums - picked(shifted, labels))
    if s.smoothing:
        losses = losses + s.smoothing * (log_sums - total(shifted, -1).squeeze(-1) / sizes(x)[-1])
    return stored(s.counts(labels).where(losses, 0))


def _loss_backward(s: Loss, dy: Tensor, _: Tensor, x: Tensor, labels: Tensor) -> list[Tensor | None]:
    classes = sizes(x)[-1]
    weight = (_on_label(s, x, labels) + s.smoothing).unsqueeze(-1)
    targets = is_at(labels, classes).where(1 - s.smoothing, 0.0) + s.smoothing / classes
    return [(_forward(False, x) * weight - targets) * s.counts(labels).where(dy, 0).unsqueeze(-1), None]


def _loss_stock(s: Loss, x: Tensor, labels: Tensor) -> Tensor:
    return x.sparse_categorical_crossentropy(labels, s.ignored, s.smoothing, "none")


_CROSS_ENTROPY = Operation(_loss_forward, _loss_backward, _loss_stock)


def cross_entropy(x: Tensor, labels: Tensor, ignored: int, smoothing: float, reduction: str) -> Tensor:
    """What `Tensor.sparse_categorical_crossentropy` gives. The classes are the last axis."""
    require_one_device(x, labels)
    settings = Loss(ignored, float(smoothing))
    labels = labels.int() if labels.dtype.itemsize < 4 else labels
    losses = _CROSS_ENTROPY(settings, x, labels)
    if reduction == "mean":
        return losses.sum() / settings.counts(labels).sum()
    return losses.sum() if reduction == "sum" else losses

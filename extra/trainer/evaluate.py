"""A model's logits for any number of images, plain and with test-time views."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array
from extra.runtime import internals
from extra.trainer.inputs import Preparation, for_device
from extra.trainer.optimizers import Model
from extra.trainer.step import class_logits, jit

BATCH_PIXELS = 252 * 32 * 32


class View(NamedTuple):
    shift: int  # pixels, along the diagonal
    mirror: bool
    weight: float


def make_views(shift: bool, flip: bool) -> tuple[View, ...]:
    """The image at half the weight and two diagonal shifts at a quarter each, all shared with their mirrors."""
    shifts = {0: 1 / 2, -1: 1 / 4, 1: 1 / 4} if shift else {0: 1.0}
    mirrors = (False, True) if flip else (False,)
    return tuple(View(by, mirror, weight / len(mirrors)) for by, weight in shifts.items() for mirror in mirrors)


PLAIN = make_views(shift=False, flip=False)


def _seen(images: Array, view: View) -> Array:
    if view.shift:
        height, width, start = *images.shape[2:], 1 + view.shift
        padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), "reflect")
        images = padded[..., start : start + height, start : start + width]
    return images[..., ::-1] if view.mirror else images


class Evaluator:
    """Runs a model on batches of a few fixed sizes. A short batch is filled up, and the filling dropped."""

    def __init__(self, model: Model, preparation: Preparation, classes: int) -> None:
        self._model, self._preparation, self._classes = model, preparation, classes
        self._jits: dict[tuple[int, str], Callable[[Tensor], Tensor]] = {}
        self.batch_size = max(1, BATCH_PIXELS // (preparation.shape[1] * preparation.shape[2]))

    def _forward(self, x: Tensor) -> Tensor:
        with Context(TRAINING=0):
            return class_logits(self._model, self._preparation(x), self._classes).contiguous().realize()

    @internals.keeping_kernels()
    def _run(self, images: Array) -> Array:
        fitting = [size for size, kind in self._jits if size >= len(images) and kind == images.dtype.kind]
        size = min(fitting, default=min(self.batch_size, 1 << (len(images) - 1).bit_length()))
        weights = get_parameters(self._model)
        if (key := (size, images.dtype.kind)) not in self._jits:
            Tensor.realize(*weights)
            self._jits[key] = jit(self._forward, self._model)
        batch = np.zeros((size, *images.shape[1:]), images.dtype)
        batch[: len(images)] = images
        return self._jits[key](Tensor(batch, weights[0].device)).numpy()[: len(images)]

    def logits(self, pieces: Iterable[Array], views: Sequence[View]) -> Iterator[Array]:
        """For each piece of at most `batch_size` images, logits as (views, images, classes)."""
        for piece in pieces:
            seen = np.concatenate([_seen(for_device(piece), view) for view in views])
            found = [self._run(seen[start : start + self.batch_size]) for start in range(0, len(seen), self.batch_size)]
            yield np.concatenate(found).reshape(len(views), len(piece), -1)


def blend(logits: Array, views: Sequence[View]) -> Array:
    blended: Array = np.einsum("v,vnk->nk", np.array([view.weight for view in views], np.float32), logits)
    return blended


def probabilities(logits: Array) -> Array:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    shares: Array = odds / odds.sum(-1, keepdims=True)
    return shares

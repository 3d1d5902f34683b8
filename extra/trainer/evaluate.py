"""A model's logits for any number of images, plain and with test-time views."""

from typing import NamedTuple

import numpy as np
from tinygrad import Context, Tensor
from tinygrad.nn.state import get_parameters

from extra import augment
from extra.dataset import Array
from extra.trainer.inputs import Preparation, for_device
from extra.trainer.step import Model, jit


class View(NamedTuple):
    shift: int  # pixels, along the diagonal
    mirror: bool
    weight: float


def test_time_views(shift: bool, flip: bool) -> tuple[View, ...]:
    """The image at half the weight and two diagonal shifts at a quarter each, all shared with their mirrors."""
    shifts = {0: 1 / 2, -1: 1 / 4, 1: 1 / 4} if shift else {0: 1.0}
    mirrors = (False, True) if flip else (False,)
    return tuple(View(by, mirror, weight / len(mirrors)) for by, weight in shifts.items() for mirror in mirrors)


PLAIN = test_time_views(shift=False, flip=False)


class Evaluator:
    """Runs a model on batches of one size. A short last batch is filled up, and the filling left out of the result."""

    def __init__(self, model: Model, preparation: Preparation, batch_size: int) -> None:
        def forward(x: Tensor, view: Tensor) -> Tensor:
            with Context(TRAINING=0):
                x = augment.shift(augment.mirror(x, view[1:2] == 1), view[0:1], view[0:1])
                return model(preparation(x)).float().contiguous().realize()

        Tensor.realize(*get_parameters(model))
        self._forward, self._batch_size = jit(forward, model), batch_size

    def view_logits(self, images: Array, view: View) -> Array:
        found = []
        for start in range(0, len(images), self._batch_size):
            part = for_device(images[start : start + self._batch_size])
            batch = np.zeros((self._batch_size, *part.shape[1:]), part.dtype)
            batch[: len(part)] = part
            logits = self._forward(Tensor(batch), Tensor(np.array([view.shift, view.mirror], np.int32)))
            found.append(logits.numpy()[: len(part)])
        return np.concatenate(found)


def blend(logits: list[Array], views: tuple[View, ...]) -> Array:
    return np.sum([view.weight * part for view, part in zip(views, logits, strict=True)], axis=0)

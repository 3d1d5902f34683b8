"""Runs a model on images, in batches that suit its device, and with test-time views."""

import functools
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.runtime import backend, cards
from extra.trainer.forward import Batched
from extra.trainer.images.preparation import Preparation
from extra.trainer.images.views import Outputs, Views
from extra.trainer.tasks import Task

# On a CPU, and for a model that does not say what memory it needs. That is six photos of 224 pixels, on which a ResNet
# is a third faster than on five.
BATCH_PIXELS = 300 * 32 * 32
SMALL_GPU_BATCH = 1024  # the least that a GPU takes of small images, or it would wait for the host
SMALL_PIXELS = 32 * 32
BATCH_OUTPUTS = 1 << 21
CARD_PIXELS = 256 * 224 * 224  # in a batch on a GPU. More would keep it no busier
ASSUMED_MEMORY = 4 << 30  # of a GPU that does not say
GATHERED_BATCHES = 16  # whose unsure images share the batches of their views, so that those are full


class Forward(Batched):
    """For images. `call` takes the model's input and gives `width` numbers for each, and works at `side` pixels."""

    def __init__(
        self, model: Model, call: Model, width: int, preparation: Preparation, side: int | None, precision: str
    ) -> None:
        super().__init__(model, call, precision)
        self._preparation = preparation
        self._pixels = max(preparation.shape[1] * preparation.shape[2], (side or 0) ** 2)
        self._most = max(1, BATCH_OUTPUTS // width)

    @functools.cached_property
    def batch_size(self) -> int:  # type: ignore[override]
        """A forward pass keeps under a quarter of what a training step does, so this leaves most of a GPU free."""
        device = self._devices()[0]
        needed = contract(self._model).training_bytes(*self._preparation.shape[1:])
        usual = max(1, min(BATCH_PIXELS // self._pixels, self._most))
        if backend.is_cpu(device):
            return usual
        if not needed:
            return min(max(usual, SMALL_GPU_BATCH), self._most) if self._pixels <= SMALL_PIXELS else usual
        fitting = min((cards.memory(device) or ASSUMED_MEMORY) // needed, CARD_PIXELS // self._pixels, self._most)
        return 1 << max(1, fitting).bit_length() - 1

    def piece_size(self, views: Views) -> int:
        """How many images to give `viewed` at a time."""
        return self.batch_size * (GATHERED_BATCHES if views.threshold else 1)

    @classmethod
    def of(cls, model: Model, task: Task, preparation: Preparation, precision: str = "float32") -> "Forward":
        """Gives the model's outputs for a task."""
        side = contract(model).size
        return cls(model, lambda x: task.outputs(model(x), x), len(task.names), preparation, side, precision)

    @classmethod
    def of_features(cls, model: Any, preparation: Preparation, precision: str = "float32") -> "Forward":
        """Gives what the model's head sees."""
        side, width = (model.size if model.resizes else None, model.width) if isinstance(model, Backbone) else (None, 1)
        return cls(model, lambda x: model.features(x).flatten(1).float(), width, preparation, side, precision)

    def _input(self, x: Tensor) -> Tensor:
        return self._preparation(x)

    def __call__(self, images: Array) -> Array:
        """For images of any size and type."""
        return self._all(self._preparation.batch(images))

    def viewed(self, images: Array, views: Views, task: Task) -> Outputs:
        """A few images go in one batch with all their views, which saves tracing the model a second time."""
        blend = views.at_once if len(images) * len(views.each) <= self.batch_size else views.as_needed
        with np.errstate(invalid="ignore"):  # the caller looks for NaN
            return blend(self._all, self._preparation.batch(images), task.margin)

"""Runs a model that is not training, on any number of rows. Images may get test-time views."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_parameters

from extra.data import collate
from extra.data.dataset import Array
from extra.nets.backbone import Backbone
from extra.nets.contract import Model, contract
from extra.nn import for_run
from extra.runtime import backend, cards, internals, keeping
from extra.runtime.turns import turn
from extra.trainer.preparation import Preparation
from extra.trainer.tasks import Task
from extra.trainer.views import Outputs, Views

BATCH_PIXELS = 252 * 32 * 32  # on a CPU, and for a model that does not say what memory it needs
SMALL_GPU_BATCH = 1024  # the least that a GPU takes of small images, or it would wait for the host
SMALL_PIXELS = 32 * 32
BATCH_OUTPUTS = 1 << 21
CARD_PIXELS = 256 * 224 * 224  # in a batch on a GPU. More would keep it no busier
ASSUMED_MEMORY = 4 << 30  # of a card that does not say
GATHERED_BATCHES = 16  # whose unsure images share the batches of their views, so that those are full


def jit(function: Callable[..., Any], stateless: bool) -> Callable[..., Any]:
    """Code that may make state on its first call must not be captured until its second."""
    return internals.jit_at_once(function) if stateless else TinyJit(function)


class Batched:
    """Calls a model on batches of a few fixed sizes. A short batch is filled up, and the filling is dropped."""

    batch_size: int

    def __init__(self, model: Model, call: Model, precision: str = "float32") -> None:
        self._model, self.call, self._precision = model, call, precision
        self._jits: dict[tuple[int, str], Callable[[Tensor], Tensor]] = {}
        self._captured: list[object] = []

    def _input(self, x: Tensor) -> Tensor:
        return x

    def _devices(self) -> tuple[str, ...]:
        device = next(tensor.device for tensor in get_parameters(self._model) if tensor.device)
        return (device,) if isinstance(device, str) else device

    def _traced(self, x: Tensor) -> Tensor:
        with Context(TRAINING=0), for_run(self._precision):
            rows = self._input(x).shard(self._devices(), 0)
            return self.call(rows).to(x.device).contiguous().realize()

    @turn()
    @keeping.keeping_kernels()
    def _batch(self, rows: Array) -> Array:
        devices, weights = self._devices(), get_parameters(self._model)
        if [tensor.uop for tensor in weights] != self._captured:  # a JIT would go on with the weights that it captured
            self._jits.clear()
            Tensor.realize(*weights)
        fitting = [size for size, kind in self._jits if size >= len(rows) and kind == rows.dtype.kind]
        size = min(fitting, default=min(self.batch_size, 1 << (len(rows) - 1).bit_length()))
        size += -size % len(devices)
        if (key := (size, rows.dtype.kind)) not in self._jits:
            self._jits[key] = jit(self._traced, contract(self._model).stateless)
        batch = collate.empty((size, *rows.shape[1:]), rows.dtype)
        batch[: len(rows)], batch[len(rows) :] = rows, 0
        outputs = self._jits[key](collate.to_tensor(batch, ours=True).to(devices[0])).numpy()[: len(rows)]
        self._captured = [tensor.uop for tensor in weights]
        return outputs

    def _all(self, rows: Array) -> Array:
        """Other programs may hold much of a card's memory, so a batch that does not fit there is halved."""
        try:
            starts = range(0, len(rows), self.batch_size)
            return np.concatenate([self._batch(rows[start : start + self.batch_size]) for start in starts])
        except (MemoryError, RuntimeError) as error:
            if backend.is_cpu(self._devices()[0]) or self.batch_size == 1 or not cards.is_out_of_memory(error):
                raise
        self.batch_size //= 2
        self._jits.clear()
        internals.release_cached_buffers(self._devices()[0])
        return self._all(rows)

    def __call__(self, rows: Array) -> Array:
        return self._all(rows)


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
        """A forward pass keeps under a quarter of what a training step does, so this leaves most of a card free."""
        device, needed = self._devices()[0], contract(self._model).training_bytes(*self._preparation.shape[1:])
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
            return blend(self._all, self._preparation.batch(images), task.lead)

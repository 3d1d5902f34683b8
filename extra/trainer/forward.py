"""Runs a model that is not training, on any number of images, plainly and with test-time views."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_parameters

from extra.data import collate
from extra.data.dataset import Array
from extra.nets.contract import Model, contract
from extra.nn import accelerate
from extra.runtime import internals, keeping
from extra.runtime.turns import turn
from extra.trainer.preparation import PLAIN, Preparation, View
from extra.trainer.tasks import Task

BATCH_PIXELS = 252 * 32 * 32
BATCH_OUTPUTS = 1 << 21


class Outputs(NamedTuple):
    """Of some images, with a row for each."""

    blended: Array  # the weighted mean over the views
    plain: Array  # of the first view, which is the image itself


def jit(function: Callable[..., Any], stateless: bool) -> Callable[..., Any]:
    """Code that may make state on its first call must not be captured until its second."""
    return internals.jit_at_once(function) if stateless else TinyJit(function)


def tensor_cores(precision: str) -> Context:
    """To be held around a JIT's call. Without it, tensor cores would take no convolution."""
    return Context(TC_OPT=2) if precision == "half" else Context()


def over_views(function: Callable[[Any], Any], images: Any, views: Sequence[View], join: Callable[..., Any]) -> Outputs:
    """Calls `function` once, on all the views of the images. They are an array, or are being exported."""
    each = function(join([view.of(images) for view in views]))
    each = each.reshape(len(views), -1, each.shape[-1])
    return Outputs((each * np.array([[[view.weight]] for view in views], np.float32)).sum(0), each[0])


class Forward:
    """Calls a model on batches of a few fixed sizes. A short batch is filled up, and the filling is dropped.

    `call` takes the model's input and gives `width` numbers for each image. The model works at `side` pixels, if given.
    """

    def __init__(
        self, model: Model, call: Model, width: int, preparation: Preparation, side: int | None, precision: str
    ) -> None:
        self._model, self.call, self._preparation, self._precision = model, call, preparation, precision
        self._jits: dict[tuple[int, str], Callable[[Tensor], Tensor]] = {}
        self._captured: list[object] = []
        pixels = max(preparation.shape[1] * preparation.shape[2], (side or 0) ** 2)
        self.batch_size = max(1, min(BATCH_PIXELS // pixels, BATCH_OUTPUTS // width))

    @classmethod
    def of(cls, model: Model, task: Task, preparation: Preparation, precision: str = "float32") -> "Forward":
        """Gives the model's outputs for a task."""
        side = contract(model).size
        return cls(model, lambda x: task.outputs(model(x), x), len(task.names), preparation, side, precision)

    def _devices(self) -> tuple[str, ...]:
        device = next(tensor.device for tensor in get_parameters(self._model) if tensor.device)
        return (device,) if isinstance(device, str) else device

    def _traced(self, x: Tensor) -> Tensor:
        with Context(TRAINING=0), accelerate("bfloat16" if self._precision == "bfloat16" else "float32"):
            images = self._preparation(x).shard(self._devices(), 0)
            return self.call(images.half() if self._precision == "half" else images).to(x.device).contiguous().realize()

    @turn()
    @keeping.keeping_kernels()
    def _batch(self, images: Array) -> Array:
        devices, weights = self._devices(), get_parameters(self._model)
        if [tensor.uop for tensor in weights] != self._captured:  # a JIT would go on with the weights that it captured
            self._jits.clear()
            Tensor.realize(*weights)
        fitting = [size for size, kind in self._jits if size >= len(images) and kind == images.dtype.kind]
        size = min(fitting, default=min(self.batch_size, 1 << (len(images) - 1).bit_length()))
        size += -size % len(devices)
        if (key := (size, images.dtype.kind)) not in self._jits:
            self._jits[key] = jit(self._traced, contract(self._model).stateless)
        batch = collate.empty((size, *images.shape[1:]), images.dtype)
        batch[: len(images)], batch[len(images) :] = images, 0
        with tensor_cores(self._precision):
            outputs = self._jits[key](collate.to_tensor(batch, ours=True).to(devices[0])).numpy()[: len(images)]
        self._captured = [tensor.uop for tensor in weights]
        return outputs

    def _all(self, images: Array) -> Array:
        starts = range(0, len(images), self.batch_size)
        return np.concatenate([self._batch(images[start : start + self.batch_size]) for start in starts])

    def __call__(self, images: Array, views: Sequence[View] = PLAIN) -> Outputs:
        """For at most `batch_size` images of any size and type."""
        with np.errstate(invalid="ignore"):  # the caller looks for NaN
            return over_views(self._all, self._preparation.batch(images), views, np.concatenate)

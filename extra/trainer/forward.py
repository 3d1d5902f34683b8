"""Runs a model that is not training, on any number of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_parameters

from extra.data import collate
from extra.data.dataset import Array
from extra.nets.contract import Model, contract
from extra.nn import for_run
from extra.runtime import backend, cards, internals, keeping
from extra.runtime.turns import turn


def jit(function: Callable[..., Any], stateless: bool) -> Callable[..., Any]:
    """Code that may make state on its first call must not be captured until its second."""
    return internals.jit_at_once(function) if stateless else TinyJit(function)


class Batched:
    """Calls a model on batches of a few fixed sizes. A short batch is filled up, and the filling is dropped."""

    batch_size: int

    def __init__(self, model: Model, call: Model, precision: str = "float32") -> None:
        self.call = call
        self._model = model
        self._precision = precision
        self._jits: dict[tuple[int, str], Callable[[Tensor], Tensor]] = {}
        self._captured: list[object] = []

    def _input(self, x: Tensor) -> Tensor:
        return x

    def _devices(self, weights: Sequence[Tensor] = ()) -> tuple[str, ...]:
        """`weights` are the model's, where the caller has looked them up already."""
        device = next(tensor.device for tensor in weights or get_parameters(self._model) if tensor.device)
        return (device,) if isinstance(device, str) else device

    def _traced(self, x: Tensor) -> Tensor:
        with Context(TRAINING=0), for_run(self._precision):
            rows = self._input(x).shard(self._devices(), 0)
            return self.call(rows).to(x.device).contiguous().realize()

    @turn()
    @keeping.keeping_kernels()
    def _batch(self, rows: Array) -> Array:
        weights = get_parameters(self._model)
        devices = self._devices(weights)
        if [tensor.uop for tensor in weights] != self._captured:  # a JIT would go on with the weights that it captured
            self._jits.clear()
            Tensor.realize(*weights)
        fitting = [size for size, kind in self._jits if size >= len(rows) and kind == rows.dtype.kind]
        size = min(fitting, default=min(self.batch_size, 1 << (len(rows) - 1).bit_length()))
        size += -size % len(devices)
        if (key := (size, rows.dtype.kind)) not in self._jits:
            self._jits[key] = jit(self._traced, contract(self._model).stateless)
        batch = collate.empty((size, *rows.shape[1:]), rows.dtype)
        batch[: len(rows)] = rows
        batch[len(rows) :] = 0
        outputs = self._jits[key](collate.to_tensor(batch, ours=True).to(devices[0])).numpy()[: len(rows)]
        self._captured = [tensor.uop for tensor in weights]
        return outputs

    def _all(self, rows: Array) -> Array:
        """Other programs may hold much of a GPU's memory, so a batch that does not fit there is halved."""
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

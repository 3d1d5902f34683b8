"""How a step gets its batch: streamed from the loader, or picked from a copy of the set that stays on the device."""

import itertools
import math
from collections.abc import Generator
from typing import Any

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.data.loader import Batches, batches
from extra.data.order import shuffled_rows
from extra.runtime import backend
from extra.system.world import World
from extra.trainer.inputs import Inputs
from extra.trainer.preparation import Preparation
from extra.trainer.recipe import Recipe

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU
Arguments = Generator[tuple[Tensor, ...], None, None]


def balanced(strata: Array, seed: int, epoch: int) -> Array:
    """An epoch's worth of positions, with equally many of each stratum.

    Each stratum is read round and round in one shuffled order, so a large one is seen whole over several epochs.
    """
    order = shuffled_rows(len(strata), seed, -2, 0, len(strata))
    order, counts = order[np.argsort(strata[order], kind="stable")], np.unique(strata, return_counts=True)[1]
    lap, stratum = np.divmod(np.arange(len(strata)) + epoch * len(strata), len(counts))
    positions: Array = order[(np.cumsum(counts) - counts)[stratum] + lap % counts[stratum]]
    return positions


class Streamed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(
        self, inputs: Inputs, preparation: Preparation, recipe: Recipe, seed: int, device: str, world: World
    ) -> None:
        self._images, self._task, self._preparation, self._recipe = inputs.train, inputs.task, preparation, recipe
        self._seed, self._device, self._world = seed, device, world
        self.steps_per_epoch = len(inputs.train) // recipe.batch_size

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return self._preparation.batch(x), self._task.for_device(y), rows.astype(np.int32)

    def _loader(self, data: object, epoch: int, start: int) -> Batches:
        return batches(
            data,
            self._recipe.batch_size,
            shuffle=True,
            seed=self._seed,
            epoch=epoch,
            start=start,
            last="drop",
            indices=True,
            tensors=False,
            rank=self._world.rank,
            world_size=self._world.size,
        )

    def _positions(self, epoch: int) -> Array:
        if self._recipe.balance:
            return balanced(self._task.strata(self._images.targets), self._seed, epoch)
        return np.arange(len(self._images))

    def arguments(self, step: int) -> Arguments:
        """For the JIT, from `step` on and without end."""
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            for batch in self._loader(self._images.take(self._positions(epoch)), epoch, start * (epoch == first)):
                yield tuple(to_tensor(column, ours=True).to(self._device) for column in self._on_host(*batch))

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Inside the JIT: images, targets and row numbers."""
        return arguments


class Resident(Streamed):
    """The set is sent once and the order once an epoch, so a step needs nothing from the host."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        images, rows, share = self._images, np.arange(len(self._images)), self._recipe.batch_size // self._world.size
        columns = self._on_host(images.images(rows), images.targets, images.source_rows(rows))
        self._columns = [Tensor(column, self._device).realize() for column in columns]
        self._order = Tensor.empty(self.steps_per_epoch, share, dtype=dtypes.int32, device=self._device)

    def arguments(self, step: int) -> Arguments:
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            loader = self._loader(self._positions(epoch).astype(np.int32), epoch, 0)
            self._order.assign(Tensor(np.stack([positions for positions, _ in loader]), self._device)).realize()
            yield from [()] * (self.steps_per_epoch - start * (epoch == first))

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        positions = self._order[count % self.steps_per_epoch].flatten().contiguous()
        return tuple(column[positions].contiguous() for column in self._columns)


def feed_for(inputs: Inputs, preparation: Preparation, device: str) -> type[Streamed]:
    size = len(inputs.train) * math.prod(preparation.shape) * np.dtype(preparation.dtype).itemsize
    return Resident if size <= RESIDENT_BYTES and not backend.is_cpu(device) else Streamed

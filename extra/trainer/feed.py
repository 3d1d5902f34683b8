"""How a step gets its batch: streamed from the loader, or picked from a copy of the set that stays on the device."""

import itertools
import math
from collections.abc import Generator

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.data.loader import Batches, batches
from extra.runtime import backend
from extra.trainer.inputs import balanced
from extra.trainer.plan import Plan

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU
Arguments = Generator[tuple[Tensor, ...], None, None]


class Streamed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._images, self._device = plan, plan.whole_pictures or plan.inputs.train, plan.devices[0]
        self.steps_per_epoch = len(self._images) // plan.recipe.images_per_step

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return self._plan.preparation.cast(x), self._plan.inputs.task.for_device(y), rows.astype(np.int32)

    def _loader(self, data: object, epoch: int, start: int) -> Batches:
        return batches(
            data,
            self._plan.recipe.images_per_step,
            shuffle=True,
            seed=self._plan.seed,
            epoch=epoch,
            start=start,
            last="drop",
            indices=True,
            tensors=False,
            rank=self._plan.world.rank,
            world_size=self._plan.world.size,
        )

    def _positions(self, epoch: int) -> Array:
        if self._plan.recipe.balance:
            return balanced(self._plan.inputs.task.strata(self._images.targets), self._plan.seed, epoch)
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

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        images, rows, share = self._images, np.arange(len(self._images)), plan.recipe.images_per_step // plan.world.size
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


def feed_for(plan: Plan) -> Streamed:
    images = plan.whole_pictures or plan.inputs.train
    size = len(images) * math.prod(images.x.shape[1:]) * np.dtype(plan.preparation.dtype).itemsize
    size += 4 * images.targets.size
    return Resident(plan) if size <= RESIDENT_BYTES and not backend.is_cpu(plan.devices[0]) else Streamed(plan)

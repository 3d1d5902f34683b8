"""How a step gets its batch."""

import itertools
from collections.abc import Generator, Iterator

import numpy as np
from tinygrad import Tensor

from extra.augment import Draws
from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.data.loader import Batches, batches
from extra.data.rows import View
from extra.runtime import uploads
from extra.trainer.plan import AnyPlan

Arguments = Generator[tuple[Tensor, ...], None, None]
Pair = tuple[Tensor, Tensor]
Sides = tuple[int, ...]


class Feed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(self, plan: AnyPlan) -> None:
        self._plan = plan
        self._device = plan.devices[0]
        self.steps_per_epoch = plan.steps_per_epoch

    def _rows(self, epoch: int) -> View:
        return self._plan.splits.train

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return x, self._plan.splits.task.for_device(y), rows.astype(np.int32)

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

    def _host_batches(self, step: int) -> Iterator[tuple[Array, ...]]:
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            for batch in self._loader(self._rows(epoch), epoch, start if epoch == first else 0):
                yield self._on_host(*batch)

    def arguments(self, step: int) -> Arguments:
        """For the JIT, from `step` on and without end. They may be overwritten once the next are asked for."""
        on_host = self._host_batches(step)
        # A graph that spans several GPUs need not run on the stream that waits for an overlapped copy.
        if len(self._plan.devices) == 1 and uploads.can_overlap(self._device):
            return uploads.overlapped(on_host, self._device)
        return (tuple(to_tensor(column, ours=True).to(self._device) for column in batch) for batch in on_host)

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Inside the JIT: inputs, targets and row numbers."""
        return arguments

    def close(self) -> None:
        """Frees what it keeps on the device."""

    def part(self, done: int) -> tuple[Sides, int]:
        """The sides of the images in this part of the run, if it has any, and the step at which the part ends."""
        return (), self._plan.steps

    def prepared(self, x: Tensor, y: Tensor, rows: Tensor, draws: Draws, epoch: Tensor, sides: Sides) -> Pair:
        """Inside the JIT: a raw batch as the model's input, and its targets."""
        return x, y

"""How a step gets its batch: streamed from the loader, or picked from a copy of the set that stays on the device."""

import itertools
from collections.abc import Generator

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.data.loader import Batches, batches
from extra.data.order import shuffled_rows
from extra.runtime import backend
from extra.system.world import World
from extra.trainer.labelled import Images
from extra.trainer.preparation import for_device

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU
Arguments = Generator[tuple[Tensor, ...], None, None]


def balanced(labels: Array, seed: int, epoch: int) -> Array:
    """An epoch's worth of positions, with equally many of each class.

    Each class is read round and round in one shuffled order, so a large one is seen whole over several epochs.
    """
    order = shuffled_rows(len(labels), seed, -2, 0, len(labels))
    order, counts = order[np.argsort(labels[order], kind="stable")], np.unique(labels, return_counts=True)[1]
    lap, label = np.divmod(np.arange(len(labels)) + epoch * len(labels), len(counts))
    positions: Array = order[(np.cumsum(counts) - counts)[label] + lap % counts[label]]
    return positions


class Streamed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(
        self, images: Images, batch_size: int, seed: int, device: str, world: World, balance: bool = False
    ) -> None:
        self._images, self._batch_size, self._seed, self._device, self._world = images, batch_size, seed, device, world
        self._balance, self.steps_per_epoch = balance, len(images) // batch_size

    def _loader(self, data: object, epoch: int, start: int) -> Batches:
        return batches(
            data,
            self._batch_size,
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
        return balanced(self._images.labels, self._seed, epoch) if self._balance else np.arange(len(self._images))

    def arguments(self, step: int) -> Arguments:
        """For the JIT, from `step` on and without end."""
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            for x, y, rows in self._loader(self._images.take(self._positions(epoch)), epoch, start * (epoch == first)):
                columns = for_device(x), y.astype(np.int32), rows.astype(np.int32)
                yield tuple(to_tensor(column, ours=True).to(self._device) for column in columns)

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Inside the JIT: images, labels and row numbers."""
        return arguments


class Resident(Streamed):
    """The set is sent once and the order once an epoch, so a step needs nothing from the host."""

    def __init__(
        self, images: Images, batch_size: int, seed: int, device: str, world: World, balance: bool = False
    ) -> None:
        super().__init__(images, batch_size, seed, device, world, balance)
        rows = np.arange(len(images))
        columns = (
            for_device(images.images(rows)),
            images.labels.astype(np.int32),
            images.source_rows(rows).astype(np.int32),
        )
        self._columns = [Tensor(column, device).realize() for column in columns]
        self._order = Tensor.empty(self.steps_per_epoch, batch_size // world.size, dtype=dtypes.int32, device=device)

    def arguments(self, step: int) -> Arguments:
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            loader = self._loader(self._positions(epoch).astype(np.int32), epoch, 0)
            self._order.assign(Tensor(np.stack([positions for positions, _ in loader]), self._device)).realize()
            yield from [()] * (self.steps_per_epoch - start * (epoch == first))

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        positions = self._order[count % self.steps_per_epoch].flatten().contiguous()
        return tuple(column[positions].contiguous() for column in self._columns)


def make_feed(images: Images, batch_size: int, seed: int, device: str, world: World, balance: bool) -> Streamed:
    resident = len(images) * for_device(images.x[:1]).nbytes <= RESIDENT_BYTES and not backend.is_cpu(device)
    return (Resident if resident else Streamed)(images, batch_size, seed, device, world, balance)

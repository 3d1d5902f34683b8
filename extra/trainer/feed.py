"""How a step gets its batch: streamed from the loader, or picked from a copy of the set that stays on the device."""

from collections.abc import Iterator

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.collate import to_tensor
from extra.data.loader import Batches, batches
from extra.runtime import backend
from extra.system.world import World
from extra.trainer.inputs import Images, for_device

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU


class Streamed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(self, images: Images, batch_size: int, seed: int, device: str, world: World) -> None:
        self._images, self._batch_size, self._seed, self._device, self._world = images, batch_size, seed, device, world
        self.steps_per_epoch = len(images) // batch_size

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

    def arguments(self, step: int) -> Iterator[tuple[Tensor, ...]]:
        """For the JIT, from `step` on and without end."""
        loader = self._loader(self._images, *divmod(step, self.steps_per_epoch))
        while True:
            for x, y, rows in loader:
                columns = for_device(x), y.astype(np.int32), rows.astype(np.int32)
                yield tuple(to_tensor(column, ours=True).to(self._device) for column in columns)

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        """Inside the JIT: images, labels and row numbers."""
        return arguments


class Resident(Streamed):
    """The set is sent once and the order once an epoch, so a step needs nothing from the host."""

    def __init__(self, images: Images, batch_size: int, seed: int, device: str, world: World) -> None:
        super().__init__(images, batch_size, seed, device, world)
        rows = np.arange(len(images))
        columns = (
            for_device(images.images(rows)),
            images.labels.astype(np.int32),
            images.source_rows(rows).astype(np.int32),
        )
        self._columns = [Tensor(column, device).realize() for column in columns]
        self._order = Tensor.empty(self.steps_per_epoch, batch_size // world.size, dtype=dtypes.int32, device=device)

    def arguments(self, step: int) -> Iterator[tuple[Tensor, ...]]:
        epoch, start = divmod(step, self.steps_per_epoch)
        loader = self._loader(np.arange(len(self._images), dtype=np.int32), epoch, 0)
        while True:
            self._order.assign(Tensor(np.stack([positions for positions, _ in loader]), self._device)).realize()
            yield from [()] * (self.steps_per_epoch - start)
            start = 0

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        positions = self._order[count % self.steps_per_epoch].flatten().contiguous()
        return tuple(column[positions].contiguous() for column in self._columns)


def make_feed(images: Images, batch_size: int, seed: int, device: str, world: World) -> Streamed:
    fits = len(images) * for_device(images.x[:1]).nbytes <= RESIDENT_BYTES
    return (Resident if fits and not backend.is_cpu(device) else Streamed)(images, batch_size, seed, device, world)

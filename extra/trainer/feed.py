"""How a step gets its batch: streamed from the loader, or picked from a copy of the set that stays on the device.

Images are then augmented there.
"""

import itertools
import math
from collections.abc import Generator, Iterator

import numpy as np
from tinygrad import Tensor, dtypes

from extra import augment
from extra.augment import Draws
from extra.data.collate import to_tensor
from extra.data.dataset import Array
from extra.data.loader import Batches, batches
from extra.data.rows import View
from extra.nets.contract import contract
from extra.nets.layers import resized
from extra.runtime import backend, internals, uploads
from extra.trainer.image_plan import ImagePlan
from extra.trainer.inputs import balanced
from extra.trainer.plan import Plan

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU
Arguments = Generator[tuple[Tensor, ...], None, None]
Pair = tuple[Tensor, Tensor]
Sides = tuple[int, ...]


class Feed:
    """Each batch is the JIT's input. On the CPU that is as fast as picking it there, and saves a copy of the set."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._device, self.steps_per_epoch = plan, plan.devices[0], plan.steps_per_epoch

    def _rows(self, epoch: int) -> View:
        return self._plan.inputs.train

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return x, self._plan.inputs.task.for_device(y), rows.astype(np.int32)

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
            for batch in self._loader(self._rows(epoch), epoch, start * (epoch == first)):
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

    def part(self, done: int) -> tuple[Sides, int]:
        """The sides of the images in this part of the run, if it has any, and the step at which the part ends."""
        return (), self._plan.steps

    def prepared(self, x: Tensor, y: Tensor, rows: Tensor, draws: Draws, epoch: Tensor, sides: Sides) -> Pair:
        """Inside the JIT: a raw batch as the model's input, and its targets."""
        return x, y


def _augmented(x: Tensor, y: Tensor, draws: Draws, epoch: Tensor, aspects: Tensor | None, plan: ImagePlan) -> Pair:
    recipe = plan.recipe
    if plan.hooks.augment:
        return plan.preparation.normalize(plan.hooks.augmented(x, draws)), y
    if recipe.crop_scale < 1:
        _, height, width = plan.preparation.shape
        x = augment.random_resized_crop(x, draws, recipe.crop_scale, size=(height, width), aspects=aspects)
    if recipe.flip:
        x = augment.alternating_flip(x, draws, epoch)
    if recipe.shift:
        x = augment.random_shift(x, draws, recipe.shift)
    if recipe.color_jitter:
        x = augment.color_jitter(x, draws, *[recipe.color_jitter] * 3)
    x = plan.preparation.normalize(x)
    if recipe.cutout:
        x = augment.cutout(x, draws, recipe.cutout)
    return (x, y) if plan.hooks.loss else plan.inputs.task.mixed(x, y, draws, recipe)


class Streamed(Feed):
    """Of images, which are augmented on the device."""

    _plan: ImagePlan

    def __init__(self, plan: ImagePlan) -> None:
        super().__init__(plan)
        self._images, data = (
            plan.whole_pictures or plan.inputs.train,
            plan.whole_pictures and plan.whole_pictures.dataset,
        )
        self._aspects = Tensor(np.array(data.aspects["train"], np.float32), self._device).realize() if data else None

    def _positions(self, epoch: int) -> Array:
        if self._plan.recipe.balance:
            return balanced(self._plan.inputs.task.strata(self._images.targets), self._plan.seed, epoch)
        return np.arange(len(self._images))

    def _rows(self, epoch: int) -> View:
        return self._images.take(self._positions(epoch))

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return super()._on_host(self._plan.preparation.cast(x), y, rows)

    def part(self, done: int) -> tuple[Sides, int]:
        plan, steps = self._plan, self._plan.steps
        scales, sides, least = plan.recipe.scales, plan.preparation.shape[1:], contract(plan.model).smallest_side
        if least is None:
            return sides, steps
        part = min(done * len(scales) // steps, len(scales) - 1)
        end = next((later for later in range(part, len(scales)) if scales[later] != scales[part]), len(scales))
        shrunk = tuple(min(side, max(least, round(side * scales[part]))) for side in sides)
        return shrunk, math.ceil(end * steps / len(scales))

    def prepared(self, x: Tensor, y: Tensor, rows: Tensor, draws: Draws, epoch: Tensor, sides: Sides) -> Pair:
        aspects = None if self._aspects is None else self._aspects[rows].contiguous()
        x, targets = _augmented(x, y, draws, epoch, aspects, self._plan)
        return x if sides == self._plan.preparation.shape[1:] else resized(x, *sides), targets


class Resident(Streamed):
    """The set is sent once and the order once an epoch, so a step needs nothing from the host."""

    def __init__(self, plan: ImagePlan) -> None:
        super().__init__(plan)
        images, rows, share = self._images, np.arange(len(self._images)), plan.recipe.images_per_step // plan.world.size
        pixels = images.x if images.rows is None else images.images(rows)
        columns = self._on_host(pixels, images.targets, images.source_rows(rows))
        self._columns = [internals.send(column, self._device) for column in columns]
        self._order = Tensor.empty(self.steps_per_epoch, share, dtype=dtypes.int32, device=self._device)

    def arguments(self, step: int) -> Arguments:
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            loader = self._loader(self._positions(epoch).astype(np.int32), epoch, 0)
            self._order.assign(Tensor(np.stack([positions for positions, _ in loader]), self._device)).realize()
            yield from [()] * (self.steps_per_epoch - start * (epoch == first))

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        positions = self._order[count % self.steps_per_epoch].flatten().contiguous()
        return tuple(augment.pick(column, positions) for column in self._columns)


def feed_for(plan: Plan) -> Feed:
    if not isinstance(plan, ImagePlan):
        return Feed(plan)
    images = plan.whole_pictures or plan.inputs.train
    size = len(images) * math.prod(images.x.shape[1:]) * np.dtype(plan.preparation.dtype).itemsize
    size += 4 * images.targets.size
    return Resident(plan) if size <= RESIDENT_BYTES and not backend.is_cpu(plan.devices[0]) else Streamed(plan)

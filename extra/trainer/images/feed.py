"""A step's images, which are augmented on the device. They are streamed, or picked from a copy that stays there."""

import itertools
import math

import numpy as np
from tinygrad import Tensor, dtypes

from extra import augment
from extra.augment import Draws
from extra.data.dataset import Array
from extra.data.rows import View
from extra.nets.contract import contract
from extra.nets.layers import resized
from extra.runtime import backend, internals
from extra.trainer.feed import Arguments, Feed, Pair, Sides
from extra.trainer.images.plan import ImagePlan
from extra.trainer.images.sampling import balanced

RESIDENT_BYTES = 1 << 30  # the largest set that is kept on a GPU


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
    task = plan.splits.task
    for name, mix in (("cutmix", augment.cutmix), ("mixup", augment.mixup)):
        if getattr(recipe, name) and name not in task.idle_fields and not plan.hooks.loss:
            x, y = mix(x, y, draws, len(task.names))
    return x, y


class Streamed(Feed):
    _plan: ImagePlan

    def __init__(self, plan: ImagePlan) -> None:
        super().__init__(plan)
        uncropped = plan.splits.uncropped
        self._images = uncropped or plan.splits.train
        self._aspects = None
        if uncropped and uncropped.dataset:
            self._aspects = Tensor(np.array(uncropped.dataset.aspects["train"], np.float32), self._device).realize()

    def _positions(self, epoch: int) -> Array:
        if self._plan.recipe.balance:
            return balanced(self._plan.splits.task.strata(self._images.targets), self._plan.seed, epoch)
        return np.arange(len(self._images))

    def _rows(self, epoch: int) -> View:
        return self._images.take(self._positions(epoch))

    def _on_host(self, x: Array, y: Array, rows: Array) -> tuple[Array, ...]:
        return super()._on_host(self._plan.preparation.cast(x), y, rows)

    def part(self, done: int) -> tuple[Sides, int]:
        steps = self._plan.steps
        scales = self._plan.recipe.scales
        sides = self._plan.preparation.shape[1:]
        least = contract(self._plan.model).smallest_side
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
        images = self._images
        rows = np.arange(len(images))
        share = plan.recipe.images_per_step // plan.world.size
        pixels = images.x if images.rows is None else images.images(rows)
        columns = self._on_host(pixels, images.targets, images.source_rows(rows))
        self._columns = [internals.send(column, self._device) for column in columns]
        self._order = Tensor.empty(self.steps_per_epoch, share, dtype=dtypes.int32, device=self._device)

    def arguments(self, step: int) -> Arguments:
        first, start = divmod(step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            loader = self._loader(self._positions(epoch).astype(np.int32), epoch, 0)
            self._order.assign(Tensor(np.stack([positions for positions, _ in loader]), self._device)).realize()
            yield from [()] * (self.steps_per_epoch - (start if epoch == first else 0))

    def close(self) -> None:
        self._columns = []

    def batch(self, count: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        positions = self._order[count % self.steps_per_epoch].flatten().contiguous()
        return tuple(augment.pick(column, positions) for column in self._columns)


def feed_for(plan: ImagePlan) -> Feed:
    images = plan.splits.uncropped or plan.splits.train
    size = len(images) * math.prod(images.x.shape[1:]) * np.dtype(plan.preparation.dtype).itemsize
    size += 4 * images.targets.size
    return Resident(plan) if size <= RESIDENT_BYTES and not backend.is_cpu(plan.devices[0]) else Streamed(plan)

"""One training step, from a raw batch to new weights. It is one TinyJit, or two with the ranks' exchange between."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, TinyJit, dtypes
from tinygrad.nn.state import get_state_dict

from extra import augment
from extra.data.dataset import Array
from extra.errors import UsageError
from extra.nets import Net
from extra.runtime import backend, internals
from extra.system.world import World
from extra.trainer.feed import make_feed
from extra.trainer.inputs import Inputs
from extra.trainer.optimizers import Group, Model, make_groups
from extra.trainer.recipe import Recipe

LOG_LENGTH = 32  # steps whose loss and accuracy the device keeps until they are read
RETRACE_IMAGES = 50_000  # with so many still to go, a step without the finished groups repays tracing it


def jit(function: Callable[..., Any], model: Model) -> Callable[..., Any]:
    """Someone else's model may make state on its first call, and must not be captured then."""
    return internals.jit_at_once(function) if isinstance(model, Net) else TinyJit(function)


def class_logits(model: Model, x: Tensor, classes: int) -> Tensor:
    logits = model(x)
    if logits.ndim != 2 or logits.shape[0] != x.shape[0] or logits.shape[1] < classes:
        raise UsageError(
            f"The model gives {logits.shape} for images of {x.shape}. Have it give {classes} logits an image."
        )
    return logits[:, :classes].float()


def set_values(tensors: dict[str, Tensor], values: dict[str, Array]) -> None:
    """Gives each Tensor a new buffer, which a JIT that has captured the old one would not see."""
    for name, tensor in tensors.items():
        flat = Tensor(values[name].reshape(-1), "NPY").to(tensor.device)  # a 0-d array would become a constant
        tensor.replace(flat.cast(tensor.dtype).reshape(tensor.shape))
    Tensor.realize(*tensors.values())


def _spans(tensors: list[Tensor]) -> list[slice]:
    """Where they lie when laid end to end."""
    ends = itertools.accumulate((int(tensor.numel()) for tensor in tensors), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


class Step:
    """Call it with the feed's arguments. `done` counts the steps, and `read` gives their losses and accuracies."""

    def __init__(
        self, model: Model, recipe: Recipe, inputs: Inputs, seed: int, devices: tuple[str, ...], world: World
    ) -> None:
        self.model, self.recipe, self.inputs, self.devices, self.world = model, recipe, inputs, devices, world
        device, self.steps = devices[0], recipe.total_steps(len(inputs.train))
        self.half = recipe.half and isinstance(model, Net) and not backend.is_cpu(device) and internals.has_half(device)
        self.weights = get_state_dict(model)
        for tensor in self.weights.values():
            tensor.replace(tensor.clone(device) if tensor.device is None else tensor.to(device)).shard_(devices)
        self.groups = make_groups(model, recipe)
        self.feed = make_feed(inputs.train, recipe.batch_size, seed, device, world)
        # These are on the device, so that one compiled step serves every step, seed and length of run.
        self.count, self.log = Tensor([0], device, dtypes.int32), Tensor(np.zeros((LOG_LENGTH, 2), np.float32), device)
        self.plan = Tensor([self.steps, self.feed.steps_per_epoch, seed % 2**31], device, dtypes.int32)
        Tensor.realize(self.plan, self.log, *self.state().values())
        internals.start_random_state((seed + 1_000_003 * world.rank) % 2**32, device)
        Tensor.realize(*internals.random_state().values())
        self.done = self._read = 0
        self._active: list[Group] = []
        self._jits: list[Callable[..., Tensor]] = []

    def state(self) -> dict[str, Tensor]:
        """The model's, the optimizers' and the count of steps."""
        weights = set(self.weights.values())
        found = get_state_dict([group.optimizer for group in self.groups], "optimizer.")
        own = {name: tensor for name, tensor in found.items() if tensor not in weights}
        return {f"model.{name}": tensor for name, tensor in self.weights.items()} | own | {"count": self.count}

    def values(self) -> dict[str, Array]:
        """All that a checkpoint needs."""
        counter = internals.random_state()[f"counter.{self.devices[0]}"]
        return {name: tensor.numpy() for name, tensor in (self.state() | {"random": counter}).items()}

    def restore(self, values: dict[str, Array]) -> None:
        """Only before the first step."""
        set_values(self.state() | {"random": internals.random_state()[f"counter.{self.devices[0]}"]}, values)
        self.done = self._read = int(values["count"][0])

    def close(self) -> None:
        """Frees the step's memory, and leaves the model on one device."""
        self._jits.clear()
        del self.feed
        if isinstance(self.model, Net):
            self.model.whiten.trains = True
        Tensor.realize(*(tensor.to_(self.devices[0]) for tensor in self.weights.values()))
        internals.release_cached_buffers(self.devices[0])

    def _choose_groups(self) -> None:
        """Leaves out a group whose rate has reached zero, and so its part of the backward pass. No bit changes."""
        active = [group for group in self.groups if self.done < group.share * self.steps + 1]
        repays = backend.is_cpu(self.devices[0]) and (self.steps - self.done) * self.recipe.batch_size >= RETRACE_IMAGES
        if not self._active or (len(active) < len(self._active) and repays):
            self._active = active
            if isinstance(self.model, Net):
                self.model.whiten.trains = len(active) == len(self.groups)
            parts: list[Any] = [self._whole] if self.world.size == 1 else [self._flat_sums, self._flat_update]
            self._jits = [jit(part, self.model) for part in parts]
            internals.release_cached_buffers(self.devices[0])

    def __call__(self, *arguments: Tensor, stop: int = 0) -> int:
        """Returns `stop`; with several ranks, the mean of their nonzero ones, so that they all stop together."""
        self._choose_groups()
        with Context(TRAINING=1, **({"TC_OPT": 2} if self.half else {})):  # or tensor cores would take no convolution
            flat = self._jits[0](*arguments)
            if self.world.size > 1:
                mine = flat.numpy()
                mine[-2:] = stop, stop > 0
                summed = self.world.total(mine)
                self._jits[1](Tensor(summed, self.devices[0]))
                stop = int(summed[-2] / max(1, summed[-1]))
        self.done += 1
        return stop

    def read(self) -> Array:
        """A row of mean loss and accuracy for each step since the last call. This waits for the device."""
        rows: Array = self.log.numpy()[np.arange(self._read, self.done) % LOG_LENGTH]
        self._read = self.done
        return rows

    @property
    def unread(self) -> int:
        return self.done - self._read

    def _params(self) -> list[Tensor]:
        return [param for group in self._active for param in group.optimizer.params]

    def _sums(self, *arguments: Tensor) -> list[Tensor]:
        """Over this rank's images: the loss and the right answers, and then each weight's gradient."""
        x, y, rows = self.feed.batch(self.count, *arguments)
        draws = augment.Draws(rows, self.count, self.plan[2:3])
        if self.recipe.flip:
            x = augment.alternating_flip(x, draws, self.count // self.plan[1:2])
        if self.recipe.shift:
            x = augment.random_shift(x, draws, self.recipe.shift)
        x = self.inputs.preparation(x)
        x, y = (tensor.shard(self.devices, 0) for tensor in (x.half() if self.half else x, y))
        logits = class_logits(self.model, x, len(self.inputs.classes))
        loss = logits.sparse_categorical_crossentropy(y, label_smoothing=self.recipe.label_smoothing, reduction="sum")
        scores = Tensor.stack(loss, (logits.argmax(1) == y).sum().float()).to(self.devices[0])
        return [scores.contiguous(), *loss.gradient(*self._params())]

    def _update(self, scores: Tensor, *grads: Tensor) -> Tensor:
        for param, grad in zip(self._params(), grads, strict=True):
            param.grad = grad
        slot = Tensor.arange(LOG_LENGTH).reshape(-1, 1) == self.count % LOG_LENGTH
        changed = [self.log.assign(slot.where(scores / self.recipe.batch_size, self.log))]
        progress = (self.count.float() / self.plan[0:1].float()).to(self.devices)
        for optimizer, rate, share in self._active:
            optimizer.lr.assign(rate * (1 - progress / share).maximum(0))
            changed += optimizer.schedule_step()
            optimizer.zero_grad()
        Tensor.realize(*changed, *self.weights.values())
        return self.count.assign(self.count + 1).realize()

    def _whole(self, *arguments: Tensor) -> Tensor:
        return self._update(*self._sums(*arguments))

    def _statistics(self) -> list[Tensor]:
        return [tensor for name, tensor in self.weights.items() if name.endswith(("running_mean", "running_var"))]

    def _flat_sums(self, *arguments: Tensor) -> Tensor:
        """BatchNorm's running statistics travel with the gradients, so the ranks agree on them after every step.

        The last two places are left for `stop`. `Tensor.cat` would test every part for each value: 5% of a CPU's step.
        """
        parts = [*self._sums(*arguments), *self._statistics()]
        spans = _spans(parts)
        flat = Tensor.empty(spans[-1].stop + 2, dtype=dtypes.float32, device=self.devices[0])
        for part, span in zip(parts, spans, strict=True):
            flat[span].assign(part.to(self.devices[0]).float().flatten())
        Tensor.realize(flat, *self.weights.values())
        return flat

    def _flat_update(self, flat: Tensor) -> Tensor:
        like = [self.log[0], *self._params(), *self._statistics()]
        parts = [
            flat[span].reshape(t.shape).cast(t.dtype).to(t.device) for t, span in zip(like, _spans(like), strict=True)
        ]
        grads = 1 + len(self._params())
        for statistic, total in zip(self._statistics(), parts[grads:], strict=True):
            statistic.assign(total / self.world.size)
        return self._update(*parts[:grads])

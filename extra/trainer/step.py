"""One training step, from a raw batch to new weights. It is one TinyJit, or two with the ranks' exchange between.

Batches that are accumulated first go through another, one at a time.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, dtypes
from tinygrad.nn.state import get_state_dict

from extra import augment
from extra.data.dataset import Array
from extra.kernels import precision
from extra.kernels.choice import backend_for
from extra.nets.contract import Group, contract
from extra.nets.weights import place, set_values
from extra.nn import accelerate, for_run
from extra.runtime import backend, internals
from extra.runtime.randomness import RandomStream
from extra.trainer.averaging import Average
from extra.trainer.feed import Feed
from extra.trainer.forward import jit
from extra.trainer.optimizers import Rates, make_groups, own_state
from extra.trainer.plan import AnyPlan

LOG_LENGTH = 32  # steps whose loss and metric the device keeps until they are read
RETRACE_IMAGES = 50_000  # with so many still to go, a step without the finished groups repays tracing it


def _spans(tensors: list[Tensor]) -> list[slice]:
    """Where they lie when laid end to end."""
    ends = itertools.accumulate((int(tensor.numel()) for tensor in tensors), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(ends)))


class Step:
    """Call it with the feed's arguments. `done` counts the steps, and `read` gives their losses and metrics."""

    def __init__(self, plan: AnyPlan, feed: Feed) -> None:
        self.plan = plan
        self.feed = feed
        self.steps = plan.steps
        self.precision = plan.precision
        self.world = plan.world
        model = self.model = plan.model
        recipe = self.recipe = plan.recipe
        hooks = self.hooks = plan.hooks
        devices = self.devices = plan.devices
        device = devices[0]
        self.weights = get_state_dict(model)
        place([*self.weights.values(), *own_state(hooks.optimizers, model).values()], devices)
        self._move_optimizers(devices if len(devices) > 1 else device)
        self.groups, self._sums_loss = make_groups(model, recipe, hooks.optimizers)
        self.rates = Rates(self.groups, recipe, hooks, self.steps, device)
        # These are on the device, so that one compiled step serves every step, seed and length of run.
        self.count = Tensor([0], device, dtypes.int32)
        self.log = Tensor(np.zeros((LOG_LENGTH, 2), np.float32), device)
        self._sizes = Tensor([self.steps, plan.steps_per_epoch, plan.seed % 2**31], device, dtypes.int32)
        self._random = RandomStream((plan.seed + 1_000_003 * plan.world.rank) % 2**32, devices)
        changing = {*self._trained(), *self._statistics()}
        self.average = Average({name: t for name, t in self.weights.items() if t in changing}, recipe.average or 0)
        self._turn = Tensor([0], device, dtypes.int32)  # which of a step's batches is next
        self._totals: list[Tensor] = []  # of those so far
        self._add: Callable[..., Tensor] | None = None
        self._columns = 2  # of the log that mean something
        Tensor.realize(self._turn, self._sizes, self.log, *self._random.tensors, *self.state().values())
        self.done = self._read = 0
        self._sides: tuple[int, ...] | None = None
        self._backend = backend_for(device)
        self._active: list[Group] = []
        self._jits: list[Callable[..., Tensor]] = []

    @property
    def main_group(self) -> Group:
        """The one whose learning rate `lr` sets, or else the first."""
        main_rate = getattr(self.recipe, contract(self.model).main_rate)
        ours = [] if self.hooks.optimizers else [group for group in self.groups if group.rate == main_rate]
        return (ours or self.groups)[0]

    def _move_optimizers(self, device: str | tuple[str, ...]) -> None:
        for optimizer in self.hooks.optimizers:
            optimizer.device = device

    def state(self) -> dict[str, Tensor]:
        """All that a checkpoint needs: the model's Tensors, the optimizers', the step count and the random state."""
        own = {f"model.{name}": tensor for name, tensor in self.weights.items()} | {"count": self.count}
        counters = {f"random.{n}" if n else "random": t for n, t in enumerate(self._random.counters.values())}
        return (
            own
            | own_state([group.optimizer for group in self.groups], self.model)
            | counters
            | {f"average.{name}": mean for name, mean in self.average.means.items()}
        )

    def values(self) -> dict[str, Array]:
        return {name: tensor.numpy() for name, tensor in self.state().items()}

    def restore(self, values: dict[str, Array]) -> None:
        """Only before the first step. The run may have had fewer devices then."""
        set_values(self.state(), {f"random.{n}": values["random"] for n in range(len(self.devices))} | values)
        self.done = self._read = int(values["count"][0])

    def _trained(self) -> set[Tensor]:
        return {param for group in self.groups for param in group.optimizer.params}

    def trained(self) -> set[str]:
        """The names in `state` of the weights that an optimizer changes."""
        params = self._trained()
        return {f"model.{name}" for name, tensor in self.weights.items() if tensor in params}

    def close(self) -> None:
        """Frees the step's memory. Leaves the model on one device, and the user's optimizers at their own rates."""
        self._jits.clear()
        self._add = None
        self._totals = []
        self.feed.close()
        if not self.hooks.optimizers:
            contract(self.model).train_only([True] * len(self.groups))
        kept = [*self.weights.values(), *own_state(self.hooks.optimizers, self.model).values()]
        Tensor.realize(*(tensor.to_(self.devices[0]) for tensor in kept))
        self._move_optimizers(self.devices[0])
        for optimizer, rate, _ in self.groups[: len(self.hooks.optimizers)]:
            set_values({"lr": optimizer.lr}, {"lr": np.array([rate])})
        internals.release_cached_buffers(self.devices[0])

    def _trace_if_due(self) -> None:
        """Traces the step anew for other sides or kernels, and to leave out a group whose rate has reached zero.

        Leaving one out saves its part of the backward pass, and changes no bit, unless its gradient counts in a norm.
        """
        trains = [self.done < group.share * self.steps + 1 for group in self.groups]
        sides, end = self.feed.part(self.done)
        trains = [active or bool(self.recipe.clip_norm) for active in trains]
        repays = backend.is_cpu(self.devices[0]) and (end - self.done) * self.recipe.images_per_step >= RETRACE_IMAGES
        kernels = backend_for(self.devices[0])  # which changes if one of its kernels fails its check
        if (sides, kernels) != (self._sides, self._backend) or (sum(trains) < len(self._active) and repays):
            self._sides, self._backend = sides, kernels
            self._active = list(itertools.compress(self.groups, trains))
            if not self.hooks.optimizers:
                contract(self.model).train_only(trains)
            parts: list[Any] = [self._whole] if self.world.size == 1 else [self._flat_sums, self._flat_update]
            stateless = contract(self.model).stateless and not self.hooks.traced
            self._jits = [jit(part, stateless) for part in parts]
            if self.recipe.accumulate > 1:
                self._add = jit(self._accumulate, stateless)
                self._totals = [
                    like.zeros_like(dtype=dtypes.float32).clone() for like in (self.log[0], *self._params())
                ]
                Tensor.realize(*self._totals)
            internals.release_cached_buffers(self.devices[0])

    def __call__(self, *arguments: Tensor, stop: int = 0) -> int:
        """Returns `stop`; with several ranks, the mean of their nonzero ones, so that they all stop together."""
        self._trace_if_due()
        self.rates.prepare(self.done)
        with Context(TRAINING=1), self._random.in_use(), accelerate():
            if self._add:
                for _ in range(self.recipe.accumulate):
                    self._add(*arguments)
            flat = self._jits[0](*() if self._add else arguments)
            if self.world.size > 1:
                mine = flat.numpy()
                mine[-2:] = stop, stop > 0
                summed = self.world.total(mine)
                self._jits[1](Tensor(summed, self.devices[0]))
                stop = int(summed[-2] / max(1, summed[-1]))
        self.done += 1
        return stop

    def read(self) -> Array:
        """A row of mean loss and metric for each step since the last call. This waits for the device."""
        rows: Array = self.log.numpy()[np.arange(self._read, self.done) % LOG_LENGTH, : self._columns]
        self._read = self.done
        return rows

    @property
    def unread(self) -> int:
        return self.done - self._read

    def _params(self) -> list[Tensor]:
        return [param for group in self._active for param in group.optimizer.params]

    def _sums(self, *arguments: Tensor) -> list[Tensor]:
        """Over this rank's rows: the loss and the metric, and then each weight's gradient."""
        return self._totals or self._sums_of(*self.feed.batch(self.count, *arguments))

    def _accumulate(self, *arguments: Tensor) -> Tensor:
        """Adds the sums of the step's next batch to the totals."""
        columns = self.feed.batch(self.count, *arguments)
        size = int(columns[0].shape[0]) // self.recipe.accumulate
        positions = (self._turn * size + Tensor.arange(size)).contiguous()
        for total, part in zip(self._totals, self._sums_of(*(c[positions].contiguous() for c in columns)), strict=True):
            total.assign((self._turn > 0).reshape(()).to(total.device).where(total, 0) + part)
        Tensor.realize(*self._totals, *self.weights.values(), *self._random.counters.values())
        return self._turn.assign((self._turn + 1) % self.recipe.accumulate).realize()

    def _sums_of(self, x: Tensor, y: Tensor, rows: Tensor) -> list[Tensor]:
        task = self.plan.splits.task
        draws = augment.Draws(rows, self.count, self._sizes[2:3])
        x, targets = self.feed.prepared(x, y, rows, draws, self.count // self._sizes[1:2], self._sides or ())
        x, y, targets = (tensor.shard(self.devices, 0) for tensor in (x, y, targets))
        with for_run(self.precision):
            outputs = task.outputs(self.model(x), x)
        loss = self.hooks.summed_loss(outputs, targets) if self.hooks.loss else task.loss(outputs, targets, self.recipe)
        loss = loss.sum().float()
        metric = task.batch_metric(outputs, y)
        self._columns = 1 if metric is None else 2
        # They are moved first, since tinygrad cannot move a stack of one sharded value with itself.
        scores = Tensor.stack(
            *(t.to(self.devices[0]) for t in (loss, loss if metric is None else metric.sum().float()))
        )
        objective = loss if self._sums_loss else loss / self.recipe.images_per_step
        grads = precision.gradients(objective, self._params(), self.precision, is_mean=not self._sums_loss)
        return [scores.contiguous(), *grads]

    def _clipped(self, grads: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.recipe.clip_norm:
            return grads
        grads = [grad.contiguous() for grad in grads]
        most = self.recipe.clip_norm
        norm = Tensor.stack(*(grad.float().square().sum().contiguous() for grad in grads)).sum().sqrt()
        factor = (
            (most / (norm / (self.recipe.images_per_step if self._sums_loss else 1) + 1e-6)).minimum(1).contiguous()
        )
        return [grad * factor for grad in grads]

    def _update(self, scores: Tensor, *grads: Tensor) -> Tensor:
        for param, grad in zip(self._params(), self._clipped(grads), strict=True):
            param.grad = grad.cast(param.dtype)
        slot = Tensor.arange(LOG_LENGTH).reshape(-1, 1) == self.count % LOG_LENGTH
        changed = [self.log.assign(slot.where(scores / self.recipe.images_per_step, self.log))]
        for group in self._active:
            group.optimizer.lr.assign(self.rates.of(group, self.count, self._sizes[0:1], self.devices))
            changed += group.optimizer.schedule_step()
            group.optimizer.zero_grad()
        Tensor.realize(*changed, *self.weights.values(), *self._random.counters.values())
        self.average.update(self.count + 1)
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
        Tensor.realize(flat, *self.weights.values(), *self._random.counters.values())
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

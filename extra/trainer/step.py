"""One training step, from a raw batch to new weights, as one TinyJit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from tinygrad import Context, Tensor, TinyJit, dtypes
from tinygrad.nn import optim
from tinygrad.nn.state import get_parameters

from extra import augment, internals
from extra.dataset import Array
from extra.nets import Net
from extra.optim import Muon
from extra.trainer.inputs import Preparation, for_device
from extra.trainer.recipe import Recipe

Model = Callable[[Tensor], Tensor]


class Group(NamedTuple):
    """An optimizer whose rate falls from `rate` to zero over a `share` of the run."""

    optimizer: optim.Optimizer
    rate: float
    share: float = 1


def _groups(model: Model, recipe: Recipe) -> list[Group]:
    if not isinstance(model, Net):
        return [Group(optim.AdamW(get_parameters(model), recipe.adam_lr), recipe.adam_lr)]

    def sgd(params: list[Tensor], rate: float, share: float = 1) -> Group:
        decay = recipe.weight_decay * recipe.batch_size / rate  # so that the pull to zero is the same in each group
        return Group(optim.SGD(params, rate, momentum=0.85, nesterov=True, weight_decay=decay), rate, share)

    body = get_parameters(model.blocks)
    return [
        Group(Muon([p for p in body if p.ndim == 4], recipe.muon_lr), recipe.muon_lr),
        sgd([p for p in body if p.ndim != 4], recipe.bias_lr),
        sgd(get_parameters(model.head), recipe.head_lr),
        sgd(get_parameters(model.whiten), recipe.bias_lr, recipe.whiten_share),
    ]


def jit(function: Callable[..., Tensor], model: Model) -> Callable[..., Tensor]:
    """Someone else's model may make state on its first call, as dropout does, and must not be captured then."""
    return internals.jit_at_once(function) if isinstance(model, Net) else TinyJit(function)


class Step:
    """Call it with a batch's images, labels and row numbers. It returns the mean loss, valid until the next call."""

    def __init__(self, model: Model, recipe: Recipe, preparation: Preparation, rows: int, seed: int) -> None:
        self.model, self.recipe, self.preparation = model, recipe, preparation
        self.groups = _groups(model, recipe)
        # These are on the device, so that one compiled step serves every step, seed and length of run.
        self.count = Tensor([0], dtype=dtypes.int32)
        self.plan = Tensor([recipe.total_steps(rows), rows // recipe.batch_size, seed % 2**31], dtype=dtypes.int32)
        Tensor.realize(self.plan, *get_parameters((model, self.groups, self.count)))
        self._jit = jit(self._step, model)

    def __call__(self, x: Array, y: Array, rows: Array) -> Tensor:
        return self._jit(Tensor(for_device(x)), Tensor(y.astype(np.int32)), Tensor(rows.astype(np.uint32)))

    def _step(self, x: Tensor, y: Tensor, rows: Tensor) -> Tensor:
        steps, steps_per_epoch, seed = self.plan[0:1], self.plan[1:2], self.plan[2:3]
        draws = augment.Draws(rows, self.count, seed)
        if self.recipe.flip:
            x = augment.alternating_flip(x, draws, self.count // steps_per_epoch)
        if self.recipe.shift:
            x = augment.random_shift(x, draws, self.recipe.shift)
        params = [param for group in self.groups for param in group.optimizer.params]
        with Context(TRAINING=1):
            logits = self.model(self.preparation(x))
            loss = logits.sparse_categorical_crossentropy(y, label_smoothing=self.recipe.label_smoothing, reduction="sum")
            for param, grad in zip(params, loss.gradient(*params), strict=True):
                param.grad = grad
            changed = []
            for optimizer, rate, share in self.groups:
                optimizer.lr.assign(rate * (1 - self.count.float() / (share * steps.float())).maximum(0))
                changed += optimizer.schedule_step()
                optimizer.zero_grad()
        mean = (loss / x.shape[0]).contiguous()
        Tensor.realize(mean, *changed, *get_parameters(self.model))
        self.count.assign(self.count + 1).realize()
        return mean

"""Which optimizer trains which weights, and its rate at each step."""

import math
from collections.abc import Sequence

import numpy as np
from tinygrad import Tensor, dtypes
from tinygrad.nn.optim import AdamW, Optimizer
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.errors import UsageError
from extra.nets.contract import Group, Model, contract
from extra.trainer.hooks import Hooks, Schedule
from extra.trainer.recipe import Recipe

_AHEAD = 32  # steps whose rates are sent to the device at one time
_SHAPES: dict[str, Schedule] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda _: 1,
}


def own_state(optimizers: Sequence[Optimizer], model: Model) -> dict[str, Tensor]:
    """The optimizers' Tensors, without the model's."""
    weights = set(get_parameters(model))
    return {name: t for name, t in get_state_dict(list(optimizers), "optimizer.").items() if t not in weights}


def make_groups(model: Model, recipe: Recipe, given: Sequence[Optimizer]) -> tuple[list[Group], bool]:
    """The user's optimizers, else the model's, else AdamW. Also says whether their rates are for the summed loss."""
    if given:
        return [Group(optimizer, float(optimizer.lr.item())) for optimizer in given], False
    if groups := contract(model).groups(recipe):
        return groups, contract(model).sums_loss
    params = [tensor for tensor in get_parameters(model) if tensor.is_param and tensor.is_floating_point()]
    if not params:
        raise UsageError("The model has no weights to train. Pass an object that keeps its layers as attributes.")
    return [Group(AdamW(params, recipe.adam_lr, weight_decay=recipe.adam_decay), recipe.adam_lr)], True


def _schedule(recipe: Recipe, steps: int) -> Schedule | None:
    """None for a plain linear fall. Under warm-up, the first step already has a rate above zero."""
    if (recipe.lr_shape, recipe.warmup, recipe.hold) == ("linear", 0, 0):
        return None
    shape = _SHAPES[recipe.lr_shape]
    warmup = recipe.warmup
    hold = recipe.hold

    def factor(at: float) -> float:
        if at < warmup:
            return min(1, (at + 1 / steps) / warmup)
        return shape(max(0, (at - warmup) / (1 - warmup) - hold) / (1 - hold))

    return factor


class Rates:
    """Gives a traced step its rates. Linear ones are worked out on the device; others are sent there in advance."""

    def __init__(self, groups: Sequence[Group], recipe: Recipe, hooks: Hooks, steps: int, device: str) -> None:
        self._groups = list(groups)
        self._steps = steps
        self._filled = -1  # which block of steps the table holds
        self._schedule = hooks.rate_factor if hooks.schedule else _schedule(recipe, steps)
        self._table = Tensor.empty(_AHEAD, len(groups), dtype=dtypes.float32, device=device)

    def at(self, step: int, group: Group) -> float:
        """The group's learning rate in a step, which is counted from 0."""
        progress = step / self._steps / group.share
        return group.rate * (self._schedule or _SHAPES["linear"])(progress) if progress < 1 else 0

    def prepare(self, step: int) -> None:
        """To be called before each step."""
        if self._schedule is None or self._filled == step // _AHEAD:
            return
        self._filled = step // _AHEAD
        table = np.zeros(self._table.shape, np.float32)
        for at in range(step, min(self._steps, (self._filled + 1) * _AHEAD)):
            table[at % _AHEAD] = [self.at(at, group) for group in self._groups]
        self._table.assign(Tensor(table, self._table.device)).realize()

    def of(self, group: Group, count: Tensor, steps: Tensor, devices: tuple[str, ...]) -> Tensor:
        """The group's rate in the step that `count` holds, of `steps` in all."""
        if self._schedule is None:
            return group.rate * (1 - (count.float() / steps.float()).to(devices) / group.share).maximum(0)
        column = self._table[:, self._groups.index(group)]
        return (Tensor.arange(_AHEAD) == count % _AHEAD).where(column, 0).sum(keepdim=True).to(devices)

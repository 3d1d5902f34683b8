"""The learning rate of each optimizer at each step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor, dtypes

from extra.errors import UsageError
from extra.nets.contract import Group
from extra.trainer.hooks import Schedule
from extra.trainer.recipe import Recipe

_AHEAD = 32  # steps whose rates are sent to the device at one time
_SHAPES: dict[str, Schedule] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "constant": lambda _: 1,
}


def factor(schedule: Schedule, progress: float) -> float:
    """Calls a schedule, and checks its answer."""
    found: Any = schedule(progress)
    if not isinstance(found, Tensor | str | None) and np.ndim(found) == 0 and 0 <= float(found) < math.inf:
        return float(found)
    raise UsageError(f"`schedule` gives {found!r} at the progress {progress:g}. Have it give a number, 0 or more.")


def _recipes(recipe: Recipe, steps: int) -> Schedule:
    """The first step already has a rate above zero."""
    shape, warmup = _SHAPES[recipe.lr_shape], recipe.warmup
    return lambda at: min(1, (at + 1 / steps) / warmup) if at < warmup else shape((at - warmup) / (1 - warmup))


class Rates:
    """Gives a traced step its rates. Linear ones are worked out on the device; others are sent there in advance."""

    def __init__(self, groups: Sequence[Group], recipe: Recipe, own: Schedule | None, steps: int, device: str) -> None:
        self._groups, self._steps, self._filled = list(groups), steps, -1
        self._schedule = own or (None if (recipe.lr_shape, recipe.warmup) == ("linear", 0) else _recipes(recipe, steps))
        self._table = Tensor.empty(_AHEAD, len(groups), dtype=dtypes.float32, device=device)

    def prepare(self, step: int) -> None:
        """To be called before each step."""
        if self._schedule is None or self._filled == step // _AHEAD:
            return
        self._filled, table = step // _AHEAD, np.zeros(self._table.shape, np.float32)
        for at in range(step, min(self._steps, (self._filled + 1) * _AHEAD)):
            for column, (_, rate, share) in enumerate(self._groups):
                if (progress := at / self._steps / share) < 1:
                    table[at % _AHEAD, column] = rate * factor(self._schedule, progress)
        self._table.assign(Tensor(table, self._table.device)).realize()

    def of(self, group: Group, count: Tensor, steps: Tensor, devices: tuple[str, ...]) -> Tensor:
        """The group's rate in the step that `count` holds, of `steps` in all."""
        if self._schedule is None:
            return group.rate * (1 - (count.float() / steps.float()).to(devices) / group.share).maximum(0)
        column = self._table[:, self._groups.index(group)]
        return (Tensor.arange(_AHEAD) == count % _AHEAD).where(column, 0).sum(keepdim=True).to(devices)

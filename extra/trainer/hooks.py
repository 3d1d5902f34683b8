"""The parts of training that a user may bring to `fit`, checked before anything is trained."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from tinygrad import Tensor
from tinygrad.nn.optim import Optimizer, OptimizerGroup

from extra.augment import Draws
from extra.errors import UsageError
from extra.system.options import option

Schedule = Callable[[float], float]
Loss = Callable[[Tensor, Tensor], Tensor]
Augment = Callable[[Tensor, Draws], Tensor]
Callback = Callable[[dict[str, Any]], object]


@dataclass(frozen=True, kw_only=True)
class Hooks:
    optimizers: tuple[Optimizer, ...] = ()
    schedule: Schedule | None = None
    loss: Loss | None = None
    augment: Augment | None = None
    callbacks: tuple[Callback, ...] = ()
    patience: int | None = None

    @property
    def traced(self) -> bool:
        """Whether any of the user's code runs while the step is traced."""
        return bool(self.optimizers or self.loss or self.augment)


NO_HOOKS = Hooks()


def check_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{option(name)} is {value!r}. Give a whole number, {least} or more.")


def _flattened(given: Any) -> list[Optimizer]:
    given = given.optimizers if isinstance(given, OptimizerGroup) else given
    if isinstance(given, list | tuple):
        return [found for part in given for found in _flattened(part)]
    if not isinstance(given, Optimizer):
        raise UsageError(
            f"`optimizer` is {given!r}. Give a tinygrad optimizer over the model's weights, such as "
            "SGD(get_parameters(model), 0.1), or a list of them."
        )
    return [given]


def gather_hooks(optimizer: Any, schedule: Any, loss: Any, augment: Any, callbacks: Any, patience: Any) -> Hooks:
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else () if callbacks is None else (callbacks,)
    for name, function, form in (
        ("`schedule`", schedule, "schedule(progress)"),
        ("`loss`", loss, "loss(logits, y)"),
        ("`augment`", augment, "augment(x, draws)"),
        *(("One of `callbacks`", callback or 0, "callback(row)") for callback in listed if not callable(callback)),
    ):
        if function is not None and not callable(function):
            raise UsageError(f"{name} is {function!r}. Give a function, which is called as {form}.")
    if patience is not None:
        check_whole("patience", patience, 1)
    return Hooks(
        optimizers=() if optimizer is None else tuple(_flattened(optimizer)),
        schedule=schedule,
        loss=loss,
        augment=augment,
        callbacks=listed,
        patience=patience and int(patience),
    )

"""The parts of training that a user may bring to `fit`. Each is called only from here, where its answer is checked."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from tinygrad import Context, Tensor, dtypes
from tinygrad.nn.optim import Optimizer, OptimizerGroup
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.augment import Draws
from extra.data.dataset import Array
from extra.errors import UsageError
from extra.nets.contract import Model
from extra.runtime.randomness import RandomStream
from extra.runtime.turns import lend
from extra.system.options import check_whole
from extra.trainer.tasks.task import described

Schedule = Callable[[float], float]
Loss = Callable[[Tensor, Tensor], Tensor]
Augment = Callable[[Tensor, Draws], Tensor]
Callback = Callable[[dict[str, Any]], object]
_FORMS = {"schedule": "schedule(progress)", "loss": "loss(logits, y)", "augment": "augment(x, draws)"}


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

    def rate_factor(self, progress: float) -> float:
        assert self.schedule
        factor: Any = self.schedule(progress)
        if not isinstance(factor, Tensor | str | None) and np.ndim(factor) == 0 and 0 <= float(factor) < math.inf:
            return float(factor)
        raise UsageError(f"`schedule` gives {factor!r} at the progress {progress:g}. Have it give a number, 0 or more.")

    def summed_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        assert self.loss
        if not isinstance(mean := self.loss(outputs, y), Tensor) or mean.numel() != 1:
            raise UsageError(
                f"`loss` gives {described(mean)} for logits of {outputs.shape}. "
                "Have it return the batch's mean, as a Tensor of one number."
            )
        return mean.float().reshape(()) * int(outputs.shape[0])

    def augmented(self, x: Tensor, draws: Draws) -> Tensor:
        assert self.augment
        if not isinstance(new := self.augment(x, draws), Tensor) or new.ndim != 4 or new.shape[0] != x.shape[0]:
            raise UsageError(
                f"`augment` gives {described(new)} for a batch of {x.shape}. "
                "Have it return the batch as one NCHW Tensor."
            )
        return new

    def call_back(self, rows: list[dict[str, Any]]) -> None:
        with lend():
            for callback in self.callbacks:
                for row in rows:
                    callback(dict(row))

    def check_optimizers(self, model: Model | None) -> None:
        """A weight of another model would be trained in vain, and one in two optimizers would be stepped twice."""
        names = {tensor: name for name, tensor in get_state_dict(model).items()}
        params = [param for optimizer in self.optimizers for param in optimizer.params]
        if any(param not in names for param in params):
            raise UsageError(
                "`optimizer` holds weights that are not the model's. "
                "Make it from get_parameters(model), and pass that very model as `model`."
            )
        if len(set(params)) < len(params):
            twice = next(param for at, param in enumerate(params) if param in set(params[:at]))
            raise UsageError(f"{names[twice]} is in two of the optimizers. Give each weight to one of them.")

    def _probe_augment(self, images: Array) -> float:
        """An augmentation that normalises would have its images normalised twice, and would train badly in silence."""
        draws = Draws(Tensor(np.arange(len(images), dtype=np.int32)), Tensor([0], dtype=dtypes.int32))
        new = self.augmented(Tensor(images), draws).numpy()
        if images.dtype == np.uint8 and new.dtype.kind == "f" and 0 < new.std() < images.std() / 20:
            raise UsageError(
                f"`augment` gives values from {new.min():.3g} to {new.max():.3g} for pixels of 0..255. `fit` "
                "normalises afterwards, so keep their scale, and give any other statistics as `mean` and `std`."
            )
        change = np.square(new - images.astype(np.float64) if new.shape == images.shape else new.astype(np.float64))
        return float(np.mean(change * np.random.default_rng(0).random(change.shape)) + images.var())

    def _probe_loss(self, model: Model, y: Array, width: int, axes: int) -> float:
        """The loss may read the model's weights, whose first values are no part of a run's identity."""
        outputs = np.random.default_rng(0).normal(0, 2, (*y.shape[:axes], width)).astype(np.float32)
        with contextlib.ExitStack() as stack, contextlib.suppress(Exception):  # it may need a call of the model first
            for tensor in get_parameters(model):
                stack.callback(tensor.replace, Tensor(tensor.uop))
                tensor.replace(tensor.ones_like())
            return float(self.summed_loss(Tensor(outputs), Tensor(y)).item())
        return math.nan

    def probes(self, model: Model, images: Array, y: Array, width: int, axes: int = 1) -> dict[str, float]:
        """What `augment` and `loss` give for a fixed batch, which shows a change in anything that they read.

        The outputs have `width` numbers after the first `axes` of `y`. A part that gives another value when it is
        called again has none here.
        """

        def once() -> dict[str, float]:
            with RandomStream(0).in_use(), Context(TRAINING=1):
                values = {"augment value": self._probe_augment(images)} if self.augment else {}
                return values | ({"loss value": self._probe_loss(model, y, width, axes)} if self.loss else {})

        first, second = once(), once()
        return {name: value for name, value in first.items() if value == second[name] and math.isfinite(value)}


def _flattened(given: Any) -> list[Optimizer]:
    given = given.optimizers if isinstance(given, OptimizerGroup) else given
    if isinstance(given, list | tuple):
        return [optimizer for part in given for optimizer in _flattened(part)]
    if not isinstance(given, Optimizer):
        raise UsageError(
            f"`optimizer` is {given!r}. Give a tinygrad optimizer over the model's weights, such as "
            "SGD(get_parameters(model), 0.1), or a list of them."
        )
    return [given]


def gather_hooks(keywords: Mapping[str, Any]) -> Hooks:
    """From the keywords of `fit` that are not None."""
    callbacks = keywords.get("callbacks", ())
    callbacks = tuple(callbacks) if isinstance(callbacks, Iterable) else (callbacks,)
    for name, form in _FORMS.items():
        if name in keywords and not callable(keywords[name]):
            raise UsageError(f"`{name}` is {keywords[name]!r}. Give a function, which is called as {form}.")
    for callback in callbacks:
        if not callable(callback):
            raise UsageError(f"One of `callbacks` is {callback!r}. Give a function, which is called as callback(row).")
    return Hooks(
        optimizers=tuple(_flattened(keywords.get("optimizer", ()))),
        schedule=keywords.get("schedule"),
        loss=keywords.get("loss"),
        augment=keywords.get("augment"),
        callbacks=callbacks,
        patience=check_whole("patience", keywords["patience"], 1) if "patience" in keywords else None,
    )

"""`model=` is a model, or a function that builds one. This file tells which, and calls the function."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.errors import UsageError
from extra.nets.contract import Model
from extra.runtime.randomness import RandomStream

Builder = Callable[..., Model]
DIMENSIONS = ("channels", "widths", "classes", "vocab_size", "context", "dropout")  # that a builder may ask for
_trained = contextvars.ContextVar[dict[Tensor, int] | None]("trained", default=None)  # a series' weights, by seed


def _needs(given: Any) -> list[str] | None:
    """The keywords that a builder must be given. None for a model, which needs its input."""
    if not (inspect.isroutine(given) or isinstance(given, type | functools.partial)):
        return None
    needed = [
        name
        for name, parameter in inspect.signature(given).parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return needed if set(needed) <= set(DIMENSIONS) else None


def is_builder(given: Any) -> bool:
    return _needs(given) is not None


def _checked(model: Any, what: str) -> Model:
    if isinstance(model, type) or not callable(model):
        raise UsageError(
            f"{what} {model!r}. Give an instance of your model, or a function with no arguments that returns one."
        )
    checked: Model = model
    return checked


def build(given: Any, dimensions: Mapping[str, Any], seed: int = 0) -> tuple[Model, dict[str, Any]]:
    """The model, and those of the `dimensions` that its builder asked for. The seed decides the builder's draws."""
    needed = _needs(given)
    if needed is None:
        return _checked(given, "`model` is"), {}
    if lacking := [name for name in needed if name not in dimensions]:
        raise UsageError(
            f"The function in `model` needs `{lacking[0]}`, and this run has {', '.join(dimensions) or 'nothing'} "
            "to give it. Give that argument a default."
        )
    keywords = {name: dimensions[name] for name in needed}
    with RandomStream(seed % 2**32).in_use():
        model = _checked(given(**keywords), "The function in `model` returns")
        draw_weights(model)
    return model, keywords


def draw_weights(model: Model) -> None:
    """Random weights are lazy, and must not be drawn later from a run's stream."""
    if tensors := get_parameters(model):
        Tensor.realize(*tensors)


@contextlib.contextmanager
def series_of_seeds() -> Iterator[None]:
    """The runs in this block are to be independent, so that their spread means something."""
    token = _trained.set({})
    try:
        yield
    finally:
        _trained.reset(token)


def check_is_untrained(model: Model, seed: int) -> None:
    """In a series, refuses weights that an earlier seed has trained."""
    trained = _trained.get()
    if trained is None:
        return
    if any(trained.setdefault(tensor, seed) != seed for tensor in get_parameters(model) if tensor.is_param):
        raise UsageError(
            "--runs needs new weights for each seed, and this model has been trained by the seed before. "
            "Give `fit` a function that builds the model, as in model=lambda: MyModel()."
        )

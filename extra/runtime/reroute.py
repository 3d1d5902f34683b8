"""Sends calls of tinygrad's operations to other functions, and puts everything back afterwards.

A function is changed in place, by swapping its code. So a model that stored `Tensor.relu` in a list of layers before
the change is rerouted too, and one that stored it during the change holds tinygrad's own afterwards.
"""

import contextlib
import inspect
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tinygrad import Context, Tensor, helpers

from extra.runtime import deferred, keeping, parts
from extra.runtime.profile import declined

Replacements = Mapping[tuple[type, str], Callable[..., Any]]


class Declined(Exception):
    """A replacement raises this, with its reason, to have tinygrad's own operation run."""


class _Thread(threading.local):
    stock = False


_thread = _Thread()


@contextlib.contextmanager
def as_stock() -> Iterator[None]:
    """Inside this block, this thread's calls are not rerouted."""
    before, _thread.stock = _thread.stock, True
    try:
        yield
    finally:
        _thread.stock = before


def _trampoline(*args: Any, _route: Any, **kwargs: Any) -> Any:
    return _route(*args, **kwargs)


def _router(owner: type, name: str, replacement: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    def route(*args: Any, **kwargs: Any) -> Any:
        if _thread.stock or not args or not isinstance(args[0], owner):  # UOp shares Tensor's functions
            return stock(*args, **kwargs)
        try:
            # @function forbids opening a device while it traces, and the first kernel starts the pool of threads.
            with contextlib.nullcontext() if helpers.ALLOW_DEVICE_USAGE else Context(ALLOW_DEVICE_USAGE=1):
                result = replacement(*args, **kwargs)
            return deferred.in_plain_order(result) if isinstance(result, Tensor) else result
        except Declined as why:
            reason = str(why)
        except (TypeError, ValueError, IndexError, AttributeError) as error:  # a wrong call gets tinygrad's own error
            reason = f"unusual arguments ({error})"
        declined[f"{owner.__name__}.{name}", reason] += 1
        return stock(*args, **kwargs)

    return route


@contextlib.contextmanager
def _swapped(owner: type, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    function = inspect.unwrap(getattr(owner, name))
    stock = types.FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__)
    stock.__kwdefaults__, function.__signature__ = function.__kwdefaults__, inspect.signature(function)
    # In this order, so that a call from another thread finds the defaults of whichever code it runs.
    function.__kwdefaults__ = {**(stock.__kwdefaults__ or {}), "_route": _router(owner, name, replacement, stock)}
    function.__code__ = _trampoline.__code__
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = stock.__code__, stock.__kwdefaults__
        del function.__signature__


class Rerouting:
    """Replaces each method for the instances of its class, in all threads, from now until the last of these exits."""

    _lock, _users, _undo = threading.RLock(), 0, contextlib.ExitStack()

    def __init__(self, replacements: Replacements) -> None:
        self._ended = False
        with Rerouting._lock:
            Rerouting._users += 1
            if Rerouting._users > 1 or not parts.has("helpers.ALLOW_DEVICE_USAGE", "helpers.TRAINING"):
                return
            Rerouting._undo.enter_context(keeping.keeping_kernels())
            for (owner, name), replacement in replacements.items():
                if getattr(inspect.unwrap(getattr(owner, name, print)), "__closure__", True):
                    declined[f"{owner.__name__}.{name}", "it is absent, or another library has replaced it"] += 1
                else:
                    Rerouting._undo.enter_context(_swapped(owner, name, replacement))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with Rerouting._lock:
            Rerouting._users -= not self._ended
            self._ended = True
            if not Rerouting._users:
                Rerouting._undo.close()

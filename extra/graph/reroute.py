"""Sends calls of tinygrad's operations to ours, and puts everything back afterwards.

A function is changed in place, by swapping its code. So a model that stored `Tensor.relu` in a list of layers before
the change is rerouted too, and one that stored it during the change holds tinygrad's own afterwards.
"""

import contextlib
import functools
import inspect
import os
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from tinygrad import Context, Tensor, helpers

from extra.graph import deferred, fallbacks
from extra.runtime import keeping, parts, patches

_in_force: list["Rerouting"] = []  # for all threads. The last one counts
_lock, _undo = threading.RLock(), contextlib.ExitStack()


class Declined(Exception):
    """One of our operations raises this to have tinygrad's own run. The profile shows the reason, if there is one."""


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


def switched_off() -> bool:
    return os.environ.get("TINYFEED_ACCELERATE", "").lower() in ("0", "false", "no", "off")


def _is_strict() -> bool:
    return os.environ.get("TINYFEED_STRICT", "").lower() in ("1", "true", "yes", "on")


def is_active() -> bool:
    return not _thread.stock and any(rerouting.swaps for rerouting in _in_force)


def operations_in_force() -> Any:
    """Those of the innermost `Rerouting`, or None."""
    return next((rerouting.operations for rerouting in reversed(_in_force)), None)


def attempt(label: str, ours: Callable[..., Any], stock: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The one way into our kernels. `stock` runs if `ours` declines or fails, so a wrong call gets tinygrad's error."""
    try:
        # @function forbids opening a device while it traces, and the first kernel starts the pool of threads.
        with contextlib.nullcontext() if getattr(helpers, "ALLOW_DEVICE_USAGE", 1) else Context(ALLOW_DEVICE_USAGE=1):
            result = ours(*args, **kwargs)
        fallbacks.taken(label)
        return result
    except Declined as why:
        reason, fault = str(why), None
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        reason, fault = f"tinyfeed failed on these arguments ({error})", error
    result = stock(*args, **kwargs)
    if fault and _is_strict():  # tinygrad took the call, so the fault was ours
        raise fault
    if reason:
        fallbacks.declined(label, reason)
    return result


def _in_plain_order(ours: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    result = ours(*args, **kwargs)
    return deferred.in_plain_order(result) if isinstance(result, Tensor) else result


def _trampoline(*args: Any, _route: Any, **kwargs: Any) -> Any:
    return _route(*args, **kwargs)


@functools.cache
def _routed(function: Any, code: types.CodeType, owner: type, label: str, name: str) -> tuple[Any, Any]:
    """A function that sends a call of this one to our operation of this `name`, and the signature to show."""
    stock = types.FunctionType(code, function.__globals__, function.__name__, function.__defaults__)
    stock.__kwdefaults__ = function.__kwdefaults__

    def route(*args: Any, **kwargs: Any) -> Any:
        is_theirs = not args or not (isinstance(args[0], owner) or args[0] is owner)  # UOp shares Tensor's functions
        if is_theirs or _thread.stock or (operations := operations_in_force()) is None:
            return stock(*args, **kwargs)
        return attempt(label, functools.partial(_in_plain_order, getattr(operations, name)), stock, *args, **kwargs)

    return route, inspect.signature(function)


@functools.cache
def _owner(path: str) -> Any:
    return parts.find(path.rpartition(".")[0])


def function_at(path: str) -> Any:
    function = inspect.unwrap(getattr(_owner(path), path.rpartition(".")[2], print))
    return getattr(function, "__func__", function)


@contextlib.contextmanager
def _swapped(path: str, name: str) -> Iterator[None]:
    if getattr(function := function_at(path), "__closure__", True):
        fallbacks.declined(path, "it is absent, or another library has replaced it")
        yield
        return
    code, defaults = function.__code__, function.__kwdefaults__
    route, function.__signature__ = _routed(function, code, _owner(path), path.removesuffix(".__call__"), name)
    # In this order, so that a call from another thread finds the defaults of whichever code it runs.
    function.__kwdefaults__ = {**(defaults or {}), "_route": route}
    function.__code__ = _trampoline.__code__
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, defaults
        del function.__signature__


class Rerouting:
    """Sends the calls in `patches.SWAPS` to methods of `operations`, in all threads, from now until this exits."""

    def __init__(self, operations: object) -> None:
        self.operations = operations
        self.swaps = not switched_off() and parts.has("helpers.ALLOW_DEVICE_USAGE", "helpers.TRAINING")
        with _lock:
            if self.swaps and not any(rerouting.swaps for rerouting in _in_force):
                _undo.enter_context(keeping.keeping_kernels())
                for path, swap in patches.SWAPS.items():
                    _undo.enter_context(_swapped(path, swap.operation))
            _in_force.append(self)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        with _lock:
            _in_force[:] = [rerouting for rerouting in _in_force if rerouting is not self]
            if not any(rerouting.swaps for rerouting in _in_force):
                _undo.close()

"""Lets threads take turns with tinygrad, whose graph, caches and settings all belong to the whole process.

Turns nest like calls: whoever takes one while another is lent finishes before the lender goes on. So settings that a
turn changes and restores are always restored in the right order. A fork takes a turn too, so that a child never starts
from a half-finished computation.
"""

import concurrent.futures.thread  # noqa: F401  (see the last line)
import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import filelock  # noqa: F401

from extra.runtime import compile_cache, forks  # noqa: F401


@dataclass(eq=False)
class _Turn:
    lent: bool = False
    thread: int = field(default_factory=threading.get_ident)


_changed = threading.Condition()
_begun: list[_Turn] = []  # the last one is in force
_queue: list[Callable[[], bool]] = []  # for each waiting thread, oldest first, whether it could go on now
_forking = threading.local()


def _wait_until(ready: Callable[[], bool]) -> None:
    """Of the threads that could go on, the one that has waited longest does. The caller holds `_changed`."""
    _queue.append(ready)
    try:
        _changed.wait_for(lambda: next((waiter for waiter in _queue if waiter()), None) is ready)
    finally:
        _queue.remove(ready)
        _changed.notify_all()


def _begin(new: _Turn) -> None:
    with _changed:
        is_nested = _begun and not _begun[-1].lent and _begun[-1].thread == new.thread
        if (_begun or _queue) and not is_nested:
            _wait_until(lambda: not _begun or _begun[-1].lent)
        _begun.append(new)
        if _queue:
            _changed.notify_all()


def _end(old: _Turn) -> None:
    with _changed:
        if old not in _begun:  # Ctrl-C ended the wait for it
            return
        try:
            if old.lent:
                _wait_until(lambda: _begun[-1] is old)
        finally:
            _begun.remove(old)
            if _queue:
                _changed.notify_all()


@contextlib.contextmanager
def _held(lent: bool, on_device: bool) -> Iterator[None]:
    if on_device:
        forks.check_backend()
    held = _Turn(lent, threading.get_ident())
    try:
        _begin(held)
        yield
    finally:
        _end(held)


def turn(*, on_device: bool = True) -> "contextlib._GeneratorContextManager[None]":
    """Gives this thread the sole use of Tensors, in a `with` block or as the decorator `@turn()`. It can be nested.

    Raises `BackendError` in a forked process whose backend was opened by its parent and cannot survive a fork, unless
    `on_device=False` says that the default device will not be used.
    """
    return _held(False, on_device)


def lend() -> contextlib.AbstractContextManager[None]:
    """Inside a long turn, lets in the threads and forks that wait, and those that come before the block ends.

    Use it where a user's callback could run: between steps, with no trace under way and `TRAINING` as it was.
    """
    return _held(True, False)


def _before_fork() -> None:
    _forking.turn = _Turn()
    _begin(_forking.turn)


def _in_child() -> None:
    """Only the thread that forked lives on."""
    global _changed
    _changed = threading.Condition()
    _queue.clear()
    _begun[:] = [begun for begun in _begun if begun.thread == _forking.turn.thread and begun is not _forking.turn]


# The handler that was registered last runs first. So a fork waits for the turn before it takes the locks of the modules
# imported above, which the thread that has the turn may still need.
os.register_at_fork(before=_before_fork, after_in_parent=lambda: _end(_forking.turn), after_in_child=_in_child)

"""A stopwatch."""

import contextlib
import time
from typing import Self


class Timer(contextlib.ContextDecorator):
    """Times a `with` block, or each call of a function that it decorates. Prints the time and keeps it as `elapsed`.

    with Timer("loading") as timer:
        load("sample")
    """

    def __init__(self, desc: str = "") -> None:
        self.desc, self.elapsed = desc, 0.0
        self._starts: list[float] = []  # a decorated function may call itself

    def __enter__(self) -> Self:
        self._starts.append(time.perf_counter())
        return self

    def __exit__(self, *_: object) -> None:
        self.elapsed = time.perf_counter() - self._starts.pop()
        print(f"{self.desc}: {self.elapsed:.3f} s" if self.desc else f"{self.elapsed:.3f} s")

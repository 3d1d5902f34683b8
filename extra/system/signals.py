"""Ctrl-C and SIGTERM, put off until a step is whole and can be saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Signals:
    """While `deferring`, a first signal is only noted in `received`. At other times `stop` is called at once."""

    def __init__(self, stop: Callable[[int], None]) -> None:
        self._stop, self.deferring, self.received = stop, False, 0

    def _handle(self, number: int, _: object) -> None:
        if not self.deferring or (self.received and number == signal.SIGINT):
            self._stop(number)
        self.received = number

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """A signal that is ignored, as in a shell's background job, or that the program handles, is left as it is."""
        usual: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
        ours = (
            [n for n in usual if signal.getsignal(n) == usual[n]]
            if threading.current_thread() is threading.main_thread()
            else []
        )
        for number in ours:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number in ours:
                signal.signal(number, usual[number])

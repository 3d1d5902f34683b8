"""Starts and stops the threads of the pool in threads.h."""

import atexit
import ctypes
import functools
import os
import threading

from extra.kernels.cpu.program import replay_quickly
from extra.kernels.cpu.sources import load_function
from extra.system.limits import fast_cores


class Pool:
    """The caller of a kernel works too, so there is one worker fewer than there are cores."""

    def __init__(self, threads: int) -> None:
        self._state = (ctypes.c_int64 * 14)()  # the C struct `pool`, whose address each kernel's settings hold
        self.threads, self.address = threads, ctypes.addressof(self._state)
        self._work = load_function("worker")
        self._open()
        atexit.register(self._stop)
        os.register_at_fork(after_in_child=self._reopen)

    def _open(self) -> None:
        libc = ctypes.CDLL(None)
        functions = [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in (libc.read, libc.write, libc.sched_yield)]
        self._pipe = os.pipe()  # an idle worker sleeps in a read of this
        self._state[:] = [0, self.threads, *self._pipe, *functions, *[0] * 7]
        self._workers: list[threading.Thread] = []

    def _reopen(self) -> None:
        """A forked child has none of the workers, and would wake its parent's through the pipe."""
        for end in self._pipe:
            os.close(end)
        self._open()

    def start(self) -> None:
        """Starts the workers that this process lacks."""
        while (number := len(self._workers) + 1) < self.threads:
            arguments = ctypes.byref(self._state), ctypes.c_long(number)
            worker = threading.Thread(target=self._work, args=arguments, name="tinyfeed-kernels", daemon=True)
            worker.start()
            self._workers.append(worker)

    def _stop(self) -> None:
        """Ends the workers before the interpreter unmaps their code. Kernels still run afterwards, on one thread."""
        self._state[0] = 1
        os.write(self._pipe[1], bytes(len(self._workers)))
        for worker in self._workers:
            worker.join()


@functools.cache
def _pool() -> Pool:
    made = Pool(fast_cores())
    replay_quickly(made.address, load_function("spread"), made.start)
    return made


def pool() -> Pool:
    """The one pool of this process, with its workers running."""
    _pool().start()
    return _pool()

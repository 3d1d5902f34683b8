"""Starts and stops the threads of the pool in threads.h."""

import atexit
import ctypes
import functools
import os
import threading

from extra.kernels.sources import load_function
from extra.runtime.program import replay_quickly
from extra.system.limits import usable_cores


class Pool:
    """The caller of a kernel works too, so there is one worker fewer than there are cores."""

    def __init__(self, threads: int) -> None:
        libc = ctypes.CDLL(None)
        functions = [ctypes.cast(f, ctypes.c_void_p).value or 0 for f in (libc.read, libc.write, libc.sched_yield)]
        read_end, self._write_end = os.pipe()  # an idle worker sleeps in a read of this
        self._state = (ctypes.c_int64 * 14)(0, threads, read_end, self._write_end, *functions)  # the C struct `pool`
        self.threads, self.address = threads, ctypes.addressof(self._state)
        self._work = load_function("worker")
        state = ctypes.byref(self._state)
        self._workers = [
            threading.Thread(target=self._work, args=(state, ctypes.c_long(n)), name="tinyfeed-kernels", daemon=True)
            for n in range(1, threads)
        ]
        for worker in self._workers:
            worker.start()
        atexit.register(self._stop)

    def _stop(self) -> None:
        """Ends the workers before the interpreter unmaps their code. Kernels still run afterwards, on one thread."""
        self._state[0] = 1
        os.write(self._write_end, bytes(len(self._workers)))
        for worker in self._workers:
            worker.join()


@functools.cache
def pool() -> Pool:
    started = Pool(usable_cores())
    replay_quickly(started.address, load_function("spread"))
    return started

"""What all the commands share: a user's mistake is a line or two on stderr and a non-zero exit, with no traceback."""

import argparse
import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import NoReturn

from extra.errors import TinyfeedError, UsageError, as_lines, printable
from extra.system.options import named_as_flags
from extra.system.world import World, world


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def say(*columns: object, between: str = " ", flush: bool = False) -> None:
    """Prints one line of a command's output. Control characters in a user's names are written as escapes."""
    print(*map(printable, columns), sep=between, flush=flush)


@contextlib.contextmanager
def as_command(*, ranks: bool = False) -> Iterator[None]:
    """An error in the block, or in the function that it decorates, ends the process.

    With `ranks` it joins the launcher's job, so that it ends all ranks.
    """
    job = World()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # names may be in any encoding
    try:
        job = world() if ranks else job
        with named_as_flags():
            yield
        sys.stdout.flush()
        return
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except KeyboardInterrupt as stop:
        job.fail(as_lines(stop.args) or "Stopped.", status := 128 + getattr(stop, "signal", signal.SIGINT))
    except (TinyfeedError, OSError) as error:
        message = error if isinstance(error, TinyfeedError) else printable(error)
        job.fail(f"error: {message}", status := 2 if isinstance(error, UsageError) else 1)
    sys.exit(status)

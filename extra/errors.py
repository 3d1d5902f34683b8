"""The errors that a user can put right. Each message gives the cause and the remedy."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

__all__ = ["BackendError", "DatasetError", "Interrupted", "TinyfeedError", "TrainingError", "UsageError"]
# Control characters, which a terminal obeys, and the marks that reorder or break the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Writes control characters as escapes, so that a user's name cannot drive a terminal or forge a line."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def as_lines(lines: Iterable[object]) -> str:
    return "\n".join(map(printable, lines))


def html_text(text: object) -> str:
    """A user's text, for a page."""
    from html import escape

    return escape(printable(text))


class TinyfeedError(Exception):
    """The base of them all. Each argument is a line of the message. The commands print these without a traceback."""

    def __str__(self) -> str:
        return as_lines(self.args)


class DatasetError(TinyfeedError):
    """Data is absent, damaged or not what was asked for."""


class BackendError(TinyfeedError, RuntimeError):
    """The device or the compiler that was asked for cannot be used."""


class TrainingError(TinyfeedError, RuntimeError):
    """A run could not go on, or a saved one could not be opened."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, which `resume` can continue from `folder`."""

    def __init__(self, signal: int, folder: Path, step: int) -> None:
        super().__init__(f"Stopped after step {step}. Continue with fit(..., out={str(folder)!r}, resume=True).")
        self.signal, self.folder, self.step = signal, folder, step


class UsageError(TinyfeedError, ValueError):
    """An argument, a flag or a variable has a value that cannot work."""


@contextlib.contextmanager
def importing_extra(extra: str, subject: str, kind: type[TinyfeedError]) -> Iterator[None]:
    """Says how to install what the block fails to import. The `subject` of the sentence is what needs it."""
    try:
        yield
    except ImportError as error:
        remedy = f'Run pip install ".[{extra}]" in tinyfeed\'s folder.'
        raise kind(f"{subject} needs the {extra} extra ({error}). {remedy}") from None

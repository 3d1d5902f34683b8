"""How a message names an option: by its keyword for a Python caller, and by its flag in a command."""

import contextlib
import contextvars
import shlex
from collections.abc import Collection, Iterator
from numbers import Integral

from extra.errors import UsageError

_set_only = contextvars.ContextVar[Collection[str] | None]("set_only", default=None)  # None outside a command


@contextlib.contextmanager
def named_as_flags(set_only: Collection[str] = ()) -> Iterator[None]:
    """Makes `option` give flags inside the block. The keywords in `set_only` have no flag, and are given by --set."""
    token = _set_only.set(set_only)
    try:
        yield
    finally:
        _set_only.reset(token)


def in_command() -> bool:
    """Whether the user typed a command, rather than called Python."""
    return _set_only.get() is not None


def option(keyword: str, value: object = None) -> str:
    """Names an option, with a value if one is given, as the user would type it.

    option("batch_size")    # `batch_size` in Python, and --batch-size in a command
    option("size", 64)      # size=64, and --size 64
    option("resume", True)  # resume=True, and --resume
    """
    if (set_only := _set_only.get()) is None:
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    if keyword in set_only:
        return f"--set {keyword}" + f"={value}" * (value is not None)
    flag = "--" + "no-" * (value is False) + keyword.replace("_", "-")
    if isinstance(value, list):
        return " ".join(option(keyword, each) for each in value)
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"


def check_whole(keyword: str, value: object, least: int) -> int:
    """The value as Python's own integer, which JSON can hold, unlike numpy's."""
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{option(keyword).strip('`')} is {value!r}. Give a whole number, {least} or more.")
    return int(value)

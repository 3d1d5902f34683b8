"""How a message names an option: by its keyword for a Python caller, and by its flag in a command."""

import contextlib
import contextvars
import shlex
from collections.abc import Iterator

_as_flags = contextvars.ContextVar("as_flags", default=False)


@contextlib.contextmanager
def named_as_flags() -> Iterator[None]:
    """Makes `option` give flags inside the block."""
    token = _as_flags.set(True)
    try:
        yield
    finally:
        _as_flags.reset(token)


def in_command() -> bool:
    """Whether the user typed a command, rather than called Python."""
    return _as_flags.get()


def option(keyword: str, value: object = None) -> str:
    """Names an option, with a value if one is given, as the user would type it.

    option("batch_size")    # `batch_size` in Python, and --batch-size in a command
    option("size", 64)      # size=64, and --size 64
    option("resume", True)  # resume=True, and --resume
    """
    if not in_command():
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = "--" + "no-" * (value is False) + keyword.replace("_", "-")
    return flag if value is None or isinstance(value, bool) else f"{flag} {shlex.quote(str(value))}"

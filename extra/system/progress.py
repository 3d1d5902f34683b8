"""What we tell the user while we work. It all goes to stderr."""

import contextlib
import io
import re
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

# Control characters, which a terminal obeys, and the marks that reorder or break the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_muted = False


def mute() -> None:
    """For every process of a job but the first."""
    global _muted
    _muted = True


def printable(text: object, keep: str = "") -> str:
    """Writes control characters as escapes, except those in `keep`, so that a user's name cannot drive a terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], str(text))


def note(text: str) -> None:
    """Prints a message of one or more lines, clear of any bar."""
    if not _muted:
        tqdm.write(printable(text, keep="\n"), file=sys.stderr)


class _Lines(io.TextIOBase):
    """Turns each redrawing of a bar into a line of its own, for logs."""

    _last = ""

    def write(self, text: str) -> int:
        if (line := text.strip()) and line != self._last:
            self._last = line
            print(line, file=sys.stderr, flush=True)
        return len(text)


def _redraws() -> bool:
    """Whether stderr is a terminal or a notebook's cell, both of which redraw a line in place."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextlib.contextmanager
def progress(
    description: str, total: int | None, unit: str, *, initial: int = 0, delay: float = 0, leave: bool = True
) -> Iterator["tqdm[Any]"]:
    """A bar in a terminal or a notebook, and elsewhere a plain line every ten seconds.

    It stays hidden for `delay` seconds, and without `leave` it is erased at the end.
    """
    counts = "{n_fmt}/{total_fmt} {unit}{postfix}, {elapsed} gone, {remaining} left"
    layout = "{desc}: {percentage:3.0f}% |{bar}| " + counts if _redraws() else "{desc}: " + counts
    style: dict[str, Any] = {"file": _Lines(), "mininterval": 10}
    if _redraws():
        style = {"file": sys.stderr, "dynamic_ncols": sys.stderr.isatty(), "mininterval": 0.25}
    if total is None:
        layout = "{desc}: {n_fmt} {unit}, {elapsed} gone"
    with tqdm(
        desc=printable(description),
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        bar_format=layout,
        miniters=1,
        disable=_muted,
        leave=leave,
        delay=max(delay, 1e-9),  # nothing is drawn until there is something to show
        **style,
    ) as bar:
        yield bar

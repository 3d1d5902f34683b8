"""What we tell the user while we work. It all goes to stderr."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from extra.errors import printable

if TYPE_CHECKING:
    from tqdm import tqdm  # which is imported where it is used, since that takes a while

_muted = False


def mute() -> None:
    """For every process of a job but the first."""
    global _muted
    _muted = True


def note(text: str) -> None:
    """Prints a line, clear of any bar."""
    from tqdm import tqdm

    if not _muted:
        tqdm.write(printable(text), file=sys.stderr)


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
    from tqdm import tqdm

    counts = "{n_fmt}/{total_fmt} {unit}{postfix}, {elapsed} gone, {remaining} left"
    layout = "{desc}: {percentage:3.0f}% |{bar}| " + counts if _redraws() else "{desc}: " + counts
    style: dict[str, Any] = {"file": _Lines(), "mininterval": 10, "position": 0}  # or a nested one moves the cursor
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
        disable=_muted or total == 0,
        leave=leave,
        delay=max(delay, 1e-9),  # nothing is drawn until there is something to show
        **style,
    ) as bar:
        yield bar

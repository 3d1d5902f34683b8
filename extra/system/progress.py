"""What we tell the user while we work. It all goes to stderr."""

import contextlib
import io
import sys
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

_muted = False


def mute() -> None:
    """For every process of a job but the first."""
    global _muted
    _muted = True


def note(text: str) -> None:
    if not _muted:
        tqdm.write(text, file=sys.stderr)


class _Lines(io.TextIOBase):
    """Turns each redrawing of a bar into a line of its own, for logs."""

    _last = ""

    def write(self, text: str) -> int:
        if (line := text.strip()) and line != self._last:
            self._last = line
            print(line, file=sys.stderr, flush=True)
        return len(text)


@contextlib.contextmanager
def progress(
    description: str, total: int | None, unit: str, *, initial: int = 0, delay: float = 0
) -> Iterator["tqdm[Any]"]:
    """A bar on a terminal, and elsewhere a plain line every ten seconds. It stays hidden for `delay` seconds."""
    counts = "{n_fmt}/{total_fmt} {unit}{postfix}, {elapsed} gone, {remaining} left"
    layout = "{desc}: {percentage:3.0f}% |{bar}| " + counts if sys.stderr.isatty() else "{desc}: " + counts
    style: dict[str, Any] = (
        {"file": sys.stderr, "dynamic_ncols": True} if sys.stderr.isatty() else {"file": _Lines(), "mininterval": 10}
    )
    if total is None:
        layout = "{desc}: {n_fmt} {unit}, {elapsed} gone"
    with tqdm(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        bar_format=layout,
        miniters=1,
        disable=_muted,
        delay=max(delay, 1e-9),  # nothing is drawn until there is something to show
        **style,
    ) as bar:
        yield bar

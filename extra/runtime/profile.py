"""With TINYFEED_PROFILE=1, says at exit where the JITs' time went, and which operations stayed on stock kernels."""

import atexit
import collections
import os
import re
import sys

ENABLED = os.environ.get("TINYFEED_PROFILE", "0") not in ("", "0")
OURS: set[str] = set()  # the names of our kernels
seconds = collections.defaultdict[str, float](float)  # by kernel
calls = collections.Counter[str]()
declined = collections.Counter[tuple[str, str]]()  # calls that ran as stock, by operation and reason


def record(name: str, spent: float) -> None:
    seconds[name] += spent
    calls[name] += 1


def _report() -> None:
    total, lines = sum(seconds.values()), []
    stock = sum(spent for name, spent in seconds.items() if name not in OURS)
    if total:
        lines.append(
            f"Kernels that TinyJit replayed on the CPU took {total:.2f} s, {stock / total:.0%} of it in tinygrad's own:"
        )
    for name in sorted(seconds, key=seconds.__getitem__, reverse=True)[:25]:
        plain = re.sub(r"\x1b\[\d+m", "", name) + " (stock)" * (name not in OURS)
        lines.append(
            f"{seconds[name] / total:7.1%} {1000 * seconds[name] / calls[name]:9.3f} ms x {calls[name]:<7} {plain}"
        )
    lines.append("These operations stayed on stock kernels:" if declined else "No rerouted operation stayed on stock.")
    lines += [f"  {name}, traced {count} times: {reason}" for (name, reason), count in declined.most_common()]
    print(*lines, sep="\n", file=sys.stderr)


if ENABLED:
    atexit.register(_report)

"""How many cores and how much memory this process may use."""

import contextlib
import functools
import gc
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from extra.errors import UsageError


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's control groups and their parents, in both versions' layouts: a limit on any of them binds."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            inside = Path(group.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / part for part in (inside, *inside.parents))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cores(root: Path = Path("/")) -> int:
    """`NUM_CPU_THREADS` if it is set, else the smaller of the CPU affinity and the cgroup quota."""
    if asked := os.environ.get("NUM_CPU_THREADS"):
        if not asked.isdecimal() or int(asked) < 1:
            raise UsageError(f"NUM_CPU_THREADS={asked} is not a number of threads. Set it to 1 or more, or unset it.")
        return int(asked)
    cores = len(affinity())
    for group in _cgroups(root, "cpu"):
        words = " ".join(_read(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")).split()
        if len(words) == 2 and words[0].isdecimal():  # no limit is written as "max" or "-1"
            cores = min(cores, math.ceil(int(words[0]) / int(words[1])))
    return cores


@functools.cache
def _apple_fast_cores() -> int:
    said = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.perflevel0.logicalcpu"], capture_output=True, text=True).stdout
    return int(said) if said.strip().isdecimal() else 0


def fast_cores(root: Path = Path("/")) -> int:
    """`usable_cores`, less the efficiency cores that have under half the speed of the others.

    A kernel ends when its slowest share does. The threads even out smaller differences by taking over tasks.
    """
    if os.environ.get("NUM_CPU_THREADS"):
        return usable_cores(root)
    speeds = [int(_read(root / f"sys/devices/system/cpu/cpu{core}/cpu_capacity") or 1) for core in affinity()]
    fast = _apple_fast_cores() if sys.platform == "darwin" else 0
    return min(usable_cores(root), fast or sum(2 * speed >= max(speeds) for speed in speeds))


def usable_memory(root: Path = Path("/")) -> int:
    """Bytes: the smaller of the machine's memory and the cgroup limit."""
    names = ("memory.max", "memory.limit_in_bytes")
    limits = [_read(group / name).strip() for group in _cgroups(root, "memory") for name in names]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(int(n) for n in limits if n.isdecimal())])


@contextlib.contextmanager
def without_collector() -> Iterator[None]:
    """For work that makes millions of lasting objects, which Python's garbage collector would visit again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()

"""What the benchmarks share. Run them from the repository's root: python -m test.speed.NAME --help."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import time
from importlib import metadata

from extra import backend
from extra.limits import usable_cores

# PyTorch allocates its activations anew at each step, and is faster if the C library keeps freed memory.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}


def parser(about, *sets):
    found = argparse.ArgumentParser(description=about)
    for name in sets:
        found.add_argument(f"--{name}", default={"cifar": "cifar10"}.get(name, name), help="the set's name or path")
    return found


def say_machine():
    device = backend.default_device()
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("tinygrad", "torch", "numpy"))
    print(f"{device}: {backend.describe(device)}, {usable_cores()} cores; {versions}\n", flush=True)


def verdict(what, value, target=None, at_most=False, unit=""):
    met = "" if target is None else "met" if (value <= target if at_most else value >= target) else "MISSED"
    goal = "" if target is None else f"(target {'at most' if at_most else 'at least'} {target:g}{unit}) "
    print(f"{what}: {value:.4g}{unit} {goal}{met}".rstrip(), flush=True)


def seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def alternate(rounds, **functions):
    """The median of what each function returns. They take turns, so that a busy machine slows them all alike."""
    found = [[function() for function in functions.values()] for _ in range(rounds)]
    return dict(zip(functions, map(statistics.median, zip(*found, strict=True)), strict=True))


def run_measured(command, env=None):
    """Its seconds, its peak memory in bytes (that of its largest process), and its output."""
    started = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output


@contextlib.contextmanager
def contestant(env=None, launcher=(), **task):
    """A process of contestants.py, warmed up. Gives a function that has it work for a while and returns its rate."""
    command = [*launcher, sys.executable, "-m", "test.speed.contestants", json.dumps(task)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen(command, env=os.environ | (env or {}), **pipes) as process:

        def rate():
            print("go", file=process.stdin)
            return float(process.stdout.readline())

        rate()
        yield rate
        print("stop", file=process.stdin)

"""What the benchmarks share. Run them from the repository's root: python -m test.speed.NAME --help."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from typing import NamedTuple

import psutil

from extra.runtime import backend
from extra.system.limits import usable_cores

# PyTorch allocates its activations anew at each step, and is faster if the C library keeps freed memory.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 36)}
# With this set, every start would compile Python's sources again, which costs PyTorch far more than us.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

SETS = {"cifar": "cifar10", "mnist": "mnist", "fashion": "fashion-mnist"}


def parser(about, *sets):
    found = argparse.ArgumentParser(description=about)
    found.add_argument("parts", nargs="*", help="which to run (default: all)")
    for name in sets:
        found.add_argument(f"--{name}", default=SETS[name], help="the set's name or path")
    return found


def run_parts(options, *parts):
    """Calls the functions that the command line names, with its flags."""
    flags, known = options.parse_args(), {part.__name__.replace("_", "-"): part for part in parts}
    if set(flags.parts) - known.keys():
        options.error(f"the parts are {', '.join(known)}")
    say_machine()
    for name in flags.parts or known:
        with tempfile.TemporaryDirectory() as flags.scratch:
            known[name](flags)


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


def torch_device():
    return {"CPU": "cpu", "CL": "cpu", "METAL": "mps"}.get(backend.default_device(), "cuda")


class Measured(NamedTuple):
    seconds: float
    output: str
    resident: list[int]  # bytes that it and its children held, ten times a second
    private: int  # the most of those that no file backs


def run_measured(*command, env=None):
    started, resident, private = time.perf_counter(), [], 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = psutil.Popen(list(map(str, command)), env=os.environ | (env or {}), stdout=output, stderr=errors)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error, ValueError):
                found = [each.memory_info() for each in (process, *process.children(recursive=True))]
                resident.append(sum(each.rss for each in found))
                private = max(private, sum(each.rss - getattr(each, "shared", 0) for each in found))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        output.seek(0), errors.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{errors.read()}")
        return Measured(time.perf_counter() - started, output.read(), resident, private)


def in_slices(commands, length=0.5):
    """The seconds that each pair of a command and its variables ran for. One runs while the others are stopped.

    So a machine whose speed drifts slows them alike.
    """
    processes, spent = {}, [0.0] * len(commands)
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}  # or the decoders of version 0.2 may hang when they are stopped
    try:
        while waiting := [at for at in range(len(commands)) if at not in processes or processes[at].returncode is None]:
            for at in waiting:
                (command, env), started = commands[at], time.perf_counter()
                if at not in processes:
                    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
                    processes[at] = psutil.Popen(list(map(str, command)), env=buffered | env, **quiet)
                os.killpg(processes[at].pid, signal.SIGCONT)
                while processes[at].poll() is None and time.perf_counter() - started < length:
                    time.sleep(0.02)
                if processes[at].returncode is None:
                    os.killpg(processes[at].pid, signal.SIGSTOP)
                elif processes[at].returncode:
                    sys.exit(f"{command} failed. Run it alone to see why.")
                spent[at] += time.perf_counter() - started
    finally:
        for process in processes.values():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return spent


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

"""Runs the product as a user does: in a new process, with none of the settings that this one has made for itself."""

import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLI = ROOT / "examples/cli.py"
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
CHOOSERS = ("DEV", "GPU", "METAL", "CUDA", "NV", "AMD", "CL", "CLANG", "CPU")
NO_CHOICE = dict.fromkeys(CHOOSERS)
_AT_START = {name: os.environ.get(name) for name in ("DEV", "CC", "CACHEDB")}


def start(*command, env=None, **options):
    """A variable that `env` gives as None is unset."""
    merged = {name: str(value) for name, value in (os.environ | _AT_START | (env or {})).items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), env=merged, text=True, **pipes | options)


def finish(process, status=0):
    """`status=None` is any but 0."""
    try:
        out, err = process.communicate(timeout=500)
    finally:
        process.kill()
    assert process.returncode != 0 if status is None else process.returncode == status, f"{out}\n{err}"
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def run(*command, status=0, **options):
    return finish(start(*command, **options), status)


def start_python(code, *arguments, env=None, **options):
    command = sys.executable, "-c", textwrap.dedent(code), *arguments
    return start(*command, env={"PYTHONPATH": ROOT} | (env or {}), **options)


def python(code, *arguments, status=0, **options):
    return finish(start_python(code, *arguments, **options), status)


def tinyfeed(*arguments, **options):
    return run(sys.executable, CLI, *arguments, **options)


def refusal(*arguments, **options):
    """The error of a command that must fail as a user's mistake does: in one or two lines, with no traceback."""
    said = tinyfeed(*arguments, status=None, **options).stderr
    assert "Traceback" not in said and "error: " in said, said
    message = said[said.index("error: ") :]
    assert len(message.splitlines()) <= 2, message
    return message


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, finish(process)
        time.sleep(0.005)

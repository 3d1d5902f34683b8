"""Runs the product as a user does. A new process gets none of the settings that this one has made for itself."""

import contextlib
import io
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parents[2]
CLI = ROOT / "examples/cli.py"
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
CHOOSERS = ("DEV", "GPU", "METAL", "CUDA", "NV", "AMD", "CL", "CLANG", "CPU")
NO_CHOICE = dict.fromkeys(CHOOSERS)
_AT_START = {name: os.environ.get(name) for name in ("DEV", "CC", "CACHEDB")}
_AT_START["PYTHONDONTWRITEBYTECODE"] = None  # or each process would compile our source again


def start(*command, env=None, **options):
    """A variable that `env` gives as None is unset."""
    merged = {name: str(value) for name, value in (os.environ | _AT_START | (env or {})).items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(list(map(str, command)), env=merged, text=True, **pipes | options)


def _checked(command, ended, out, err, status):
    """`status=None` is any but 0."""
    assert ended != 0 if status is None else ended == status, f"{out}\n{err}"
    return subprocess.CompletedProcess(command, ended, out, err)


def finish(process, status=0):
    try:
        out, err = process.communicate(timeout=500)
    finally:
        process.kill()
    return _checked(process.args, process.returncode, out, err, status)


def run(*command, status=0, **options):
    return finish(start(*command, **options), status)


def start_python(code, *arguments, env=None, **options):
    command = sys.executable, "-c", textwrap.dedent(code), *arguments
    return start(*command, env={"PYTHONPATH": ROOT} | (env or {}), **options)


def python(code, *arguments, status=0, **options):
    return finish(start_python(code, *arguments, **options), status)


def called(script, *arguments, status=0):
    """Runs a script in this process, which saves the start of a new Python."""
    argv, ended = list(map(str, [script, *arguments])), 0
    out, err = (io.TextIOWrapper(io.BytesIO(), write_through=True) for _ in range(2))
    surroundings = mock.patch.multiple(sys, argv=argv, orig_argv=[sys.executable, *argv], path=sys.path[:])
    with surroundings, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            ended = stop.code or 0
    return _checked(argv, ended, out.buffer.getvalue().decode(), err.buffer.getvalue().decode(), status)


def tinyfeed(*arguments, status=0, **options):
    """It gets a process of its own only with `options` for one, such as `env`."""
    if options:
        return run(sys.executable, CLI, *arguments, status=status, **options)
    return called(CLI, *arguments, status=status)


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

"""Compiles jobs in other processes, several at a time, and keeps the machine code in tinygrad's compile cache.

So a compiler that crashes does not end the run, and this process never imports Triton.
"""

import atexit
import functools
import hashlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from extra.kernels.triton import jobs, tiles
from extra.kernels.triton.jobs import Job
from extra.runtime import cuda, keeping
from extra.system.limits import usable_cores
from extra.system.progress import progress

MOST_WORKERS = 16  # each needs about 300 MB
_FOLDER = Path(__file__).parent
_START = """
import sys
sys.path[:] = sys.argv[1:2]
import extra  # ours, even if another on the path has an __init__.py
sys.path[:] = sys.argv[1:]
from extra.kernels.triton.worker import serve
serve()
"""


class CompileError(Exception):
    pass


class Compiled(NamedTuple):
    source: str
    cubin: cuda.Cubin
    pointers: int  # that its launch must pass


@functools.cache
def version() -> str | None:
    try:
        return metadata.version("triton")
    except metadata.PackageNotFoundError:
        return None


@functools.cache
def compiler() -> str:
    """Changes with all that decides a job's machine code, besides the job and the architecture."""
    files = [_FOLDER / "worker.py", _FOLDER.parent / "kinds.py", *sorted((_FOLDER / "device").glob("*.py"))]
    tools = [(name, value) for name, value in sorted(os.environ.items()) if name.startswith("TRITON_PTXAS")]
    return hashlib.sha256(repr([version(), tools, *map(Path.read_bytes, files)]).encode()).hexdigest()


class _Worker:
    """It has a session of its own, since a signal to the whole group is this process's to act on."""

    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts as long as the worker)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, str(_FOLDER.parents[2]), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._requests, self._answers = cast(IO[bytes], self._process.stdin), cast(IO[bytes], self._process.stdout)
        atexit.register(self._process.terminate)

    def ask(self, request: dict[str, Any]) -> Any:
        try:
            pickle.dump(request, self._requests)
            self._requests.flush()
            return pickle.load(self._answers)
        except (OSError, EOFError):
            status = self._process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines() or [f"status {status}"]
        raise CompileError(f"Triton cannot compile the kernel {request['name']} ({lines[-1].strip()[:160]})")


_idle = queue.SimpleQueue[_Worker]()


def _compile(request: dict[str, Any]) -> Any:
    try:
        worker = _idle.get_nowait()
    except queue.Empty:
        worker = _Worker()
    answer = worker.ask(request)
    _idle.put(worker)
    return answer


def _request(job: Job, architecture: int) -> dict[str, Any]:
    """The arguments of `worker.build`."""
    return {
        "source": jobs.source(job),
        "name": jobs.entry(job),
        "pointers": [(jobs.TYPES[slot.dtype], slot.is_aligned) for slot in job.slots],
        "architecture": architecture,
        "warps": job.warps,
        "stages": job.stages,
        "shared": tiles.gpu(architecture).shared,
    }


def compile_all(wanted: Sequence[Job], device: str) -> list[Compiled]:
    requests = [_request(job, cuda.architecture(device) or 0) for job in wanted]
    keys = [hashlib.sha256(repr([request, compiler()]).encode()).hexdigest() for request in requests]
    found = {key: keeping.recall("triton", key) for key in keys}
    missing = {key: request for key, request in zip(keys, requests, strict=True) if found[key] is None}
    if missing:
        threads = ThreadPoolExecutor(min(usable_cores(), MOST_WORKERS), "tinyfeed-triton")
        try:
            with progress("compiling", len(missing), "kernels", delay=2, leave=False) as bar:
                for key, answer in zip(missing, threads.map(_compile, missing.values()), strict=True):
                    found[key] = keeping.keep("triton", key, answer)
                    bar.update()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
    return [
        Compiled(request["source"], cuda.Cubin(code, shared), pointers)
        for request, (code, shared, pointers) in zip(requests, map(found.__getitem__, keys), strict=True)
    ]

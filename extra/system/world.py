"""The processes of a job: one alone, or the ranks that an MPI launcher started."""

import functools
import os
import pickle
import sys
import time
import traceback
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from extra.errors import BackendError, TrainingError
from extra.system import progress
from extra.system.limits import affinity, fast_cores
from extra.system.options import option

Array = NDArray[Any]
T = TypeVar("T")


def _launched() -> tuple[str, int] | None:
    """The launcher's variable and count of tasks. A Slurm batch script is one process, whatever SLURM_NTASKS is."""
    names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"]
    if "SLURM_STEP_ID" in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        names.append("SLURM_NTASKS")
    return next(((name, int(os.environ[name])) for name in names if os.environ.get(name, "").isdecimal()), None)


def local_rank() -> int:
    """This process's place among the ranks of its machine, as the launcher says it. It does not start MPI."""
    names = "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal() and _launched()), 0)


class World:
    """A job of one process. `Ranks` has the same methods for several."""

    rank, size, local_size = 0, 1, 1

    def total(self, values: Array) -> Array:
        """The sum over all ranks, which may overwrite `values`."""
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's value, on every rank."""
        return [value]

    def first(self, value: T) -> T:
        """Rank 0's value."""
        return self.gather(value if self.rank == 0 else None)[0]  # type: ignore[return-value]

    def fail(self, message: str, status: int) -> None:
        """Prints an error, and ends the other ranks, which would otherwise wait for this one."""
        print(message, file=sys.stderr, flush=True)


class Ranks(World):
    """Each exchange has a time limit, so that a rank that is lost without the launcher's notice hangs nobody."""

    def __init__(self, mpi: Any) -> None:
        self._mpi, self._comm = mpi, mpi.COMM_WORLD
        self.rank, self.size = self._comm.rank, self._comm.size
        self._patience = float(os.environ.get("TINYFEED_MPI_TIMEOUT") or 1800)
        sys.excepthook = lambda *error: self.fail("".join(traceback.format_exception(*error)).rstrip(), 1)
        if self.rank:
            progress.mute()
        machine = self._comm.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_size, cores = machine.size, affinity()
        sharing = sum(bool(cores & other) for other in machine.allgather(cores))
        os.environ.setdefault("NUM_CPU_THREADS", str(max(1, fast_cores() // sharing)))

    def _wait(self, request: Any) -> None:
        started = time.monotonic()
        while not request.Test():
            if (waited := time.monotonic() - started) > self._patience:
                raise TrainingError(
                    f"Rank {self.rank} has waited {self._patience:g} s for the others, so one has died or hangs. "
                    f"Start the job again with {option('resume', True)}; "
                    "if a rank is only slow, raise TINYFEED_MPI_TIMEOUT."
                )
            time.sleep(0.001) if waited > 0.5 else os.sched_yield()

    def total(self, values: Array) -> Array:
        self._wait(self._comm.Iallreduce(self._mpi.IN_PLACE, values))
        return values

    def gather(self, value: T) -> list[T]:
        mine, sizes = np.frombuffer(pickle.dumps(value), np.uint8), np.zeros(self.size, np.int64)
        sizes[self.rank] = len(mine)
        joined = np.empty(self.total(sizes).sum(), np.uint8)
        self._wait(self._comm.Iallgatherv(mine, (joined, sizes.tolist())))
        return [pickle.loads(part.data) for part in np.split(joined, np.cumsum(sizes)[:-1])]

    def fail(self, message: str, status: int) -> None:
        if self.rank:
            time.sleep(3)  # if rank 0 has the same error, it ends the job first, and the error is printed once
        super().fail(f"rank {self.rank}: {message}" if self.rank else message, status)
        time.sleep(0.2)  # for the launcher to pass the message on
        self._comm.Abort(status)


@functools.cache
def world() -> World:
    variable, tasks = _launched() or ("", 1)
    if tasks == 1:
        return World()
    started = f"This is one of {tasks} tasks ({variable}={tasks}), which would each train alone"
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BackendError(
            f"{started}: mpi4py does not load ({str(error).splitlines()[0]}).",
            'Run pip install ".[mpi]" in tinyfeed\'s folder, or start one task.',
        ) from None
    if MPI.COMM_WORLD.size != tasks:
        raise BackendError(
            f"{started}: MPI's world size is {MPI.COMM_WORLD.size}, so mpi4py uses another MPI than the launcher.",
            "Start the job with that MPI's own mpiexec, or install mpi4py for the launcher's.",
        )
    return Ranks(MPI)

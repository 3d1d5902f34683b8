"""A run's folder while it trains: claiming it, what an earlier run left there, and writing into it."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import filelock

from extra.data.dataset import Array
from extra.errors import Interrupted, TrainingError, UsageError
from extra.system.files import StrPath, can_write, locked, remove_partials, replacing, write_whole
from extra.system.options import option
from extra.system.signals import Signals
from extra.system.world import world
from extra.trainer.runs import files
from extra.trainer.runs.files import METRICS, MODEL, REPLACEMENT, REPORT, RESULT, Checkpoint, Saved
from extra.trainer.runs.identity import differences

_LOCK = ".lock"
_FINISHED = MODEL, METRICS, REPORT, RESULT  # the result is last, since it marks the run as complete


def check_options(out: StrPath | None, resume: bool, overwrite: bool) -> None:
    if resume and out is None:
        raise UsageError(
            f"{option('resume', True)} needs {option('out')}, the folder of the run to continue. Give both."
        )
    if resume and overwrite:
        raise UsageError(
            f"{option('resume', True)} continues a run, and {option('overwrite', True)} discards it. Give one of them."
        )


def new_folder(name: str) -> Path:
    """Under runs/, named by the time."""
    if not can_write(Path("runs")):
        raise UsageError(
            f"{Path('runs').absolute()} cannot be made or written. Give another folder as {option('out')}."
        )
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]', '-', name)}"
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := Path("runs", stem + f"-{number}" * (number > 1))).mkdir()
            break
    return folder


def _remove_checkpoints(folder: Path) -> None:
    for path in (*files.checkpoints(folder), *folder.glob("checkpoint-*.damaged")):
        path.unlink()


def _put_in_place(folder: Path) -> None:
    """Moves a finished replacement over the old run. After a kill at any point here, a second call does the rest."""
    if not ((waiting := folder / REPLACEMENT) / RESULT).exists():
        return
    (folder / RESULT).unlink(missing_ok=True)
    _remove_checkpoints(folder)
    _remove_checkpoints(waiting)
    for name in _FINISHED:
        if (waiting / name).exists():
            os.replace(waiting / name, folder / name)
    shutil.rmtree(waiting)


class Folder(contextlib.ExitStack):
    """The folder `path`, which is locked against other runs until the block ends. Only rank 0 touches the files.

    A run that overwrites another is made in a folder inside, so that the old one stays whole until the new one is.
    """

    def __init__(self, out: StrPath | None, resume: bool, overwrite: bool) -> None:
        super().__init__()
        check_options(out, resume, overwrite)
        self._out, self._resume, self._overwrite, self._ranks = out, resume, overwrite, world()
        self.path = self._work = Path(out or "").expanduser()
        self.finished: Saved | None = None
        self.start: Checkpoint | None = None
        self.identity: dict[str, Any] = {}  # a resumed run keeps the one that it began with
        self.saved_step, self.signals = 0, Signals(self.stop)

    def stop(self, signal: int) -> NoReturn:
        raise Interrupted(signal, self.path, self.saved_step)

    def _lock(self) -> None:
        """The folder must hold nothing that would be lost, unless that was asked for."""
        path, waiting = self.path, self.path / REPLACEMENT
        if not can_write(path):
            raise UsageError(f"{path} cannot be made or written as a folder. Give another {option('out')}.")
        try:
            self.enter_context(locked(path / _LOCK, None))
        except filelock.Timeout:
            raise UsageError(
                f"{path} is in use by another run. Wait for it to end, or give another {option('out')}."
            ) from None
        self.callback((path / _LOCK).unlink, missing_ok=True)
        with self._writing():
            _put_in_place(path)
        finished = (path / RESULT).exists()
        unfinished = files.checkpoints(waiting) or (files.checkpoints(path) and not finished)
        if unfinished and not (self._resume or self._overwrite):
            raise UsageError(
                f"{path} holds an unfinished run. Continue it with {option('resume', True)}, replace it with "
                f"{option('overwrite', True)}, or give another {option('out')}."
            )
        cut_short = unfinished or (self._resume and (path / METRICS).exists())  # a head is fitted without checkpoints
        if not self._overwrite and (not self._resume if finished else (path / MODEL).exists() and not cut_short):
            raise UsageError(
                f"{path} already holds a finished run. Give another {option('out')}, or replace it with "
                f"{option('overwrite', True)}."
            )
        if self._overwrite or not files.checkpoints(waiting):
            shutil.rmtree(waiting, ignore_errors=True)
        if waiting.exists() or (self._overwrite and (finished or unfinished or (path / MODEL).exists())):
            self._work = waiting
            with self._writing():
                waiting.mkdir(exist_ok=True)
            self.callback(self._drop_unless_saved)
        for folder, pattern in itertools.product((path, waiting), ("checkpoint-*.safetensors", *_FINISHED)):
            remove_partials(folder, pattern)

    def _drop_unless_saved(self) -> None:
        if not (files.checkpoints(self._work) or (self._work / RESULT).exists()):
            shutil.rmtree(self._work, ignore_errors=True)

    def earlier(self) -> dict[str, Any]:
        """Under `resume`, reads what there is to go on from, and gives its `identity` and what else it began with."""
        if self._resume and self._ranks.rank == 0:
            path = self.path
            if not (path / RESULT).exists() or (path / _LOCK).exists() or (path / REPLACEMENT).exists():
                self._lock()  # a finished run needs no lock, and may be read-only
            if (self._work / RESULT).exists():
                self.finished = files.read_run(path)
                with contextlib.suppress(OSError):
                    _remove_checkpoints(path)  # of a run that was killed at its very end
            else:
                self.start = files.newest_checkpoint(self._work)
        if self._resume:
            self.finished, self.start = self._ranks.first((self.finished, self.start))
        if self.finished:
            return {"identity": self.finished.result["identity"]}
        return self.start.about if self.start else {}

    def claim(self, identity: dict[str, Any], earlier: dict[str, Any]) -> None:
        """Takes the folder for the run that has this identity."""
        if differs := [name for other in self._ranks.gather(identity) for name in differences(other, identity)]:
            raise UsageError(f"The ranks differ in {differs[0]}. Give each the same data and options.")
        if earlier and (differs := differences(earlier["identity"], identity)):
            raise UsageError(
                f"The run in {self.path} differs in {', '.join(differs)}.",
                f"Give the same as then, or another {option('out')}.",
            )
        if self._ranks.rank == 0 and not self._resume:
            self.path = self._work = new_folder(identity["preset"]) if self._out is None else self.path
            self._lock()
        self.path, self.identity = self._ranks.first(self.path), earlier.get("identity", identity)
        self.enter_context(self.signals.installed())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            resume = f"Its checkpoints are intact: make room, and go on with {option('resume', True)}."
            remedy = resume if files.checkpoints(self._work) else "Make room, and start again."
            old = " The run that it is to replace is whole." * (self._work != self.path)
            raise TrainingError(f"Could not write in {self.path}: {error.strerror}.{old} {remedy}") from None

    def write_metrics(self, rows: list[dict[str, Any]], anew: bool = False) -> None:
        """`anew` drops what a killed run wrote after its checkpoint."""
        if self._ranks.rank == 0:
            path = self._work / METRICS
            with self._writing(), replacing(path) if anew else open(path, "ab") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows).encode())

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._writing():
            files.write_checkpoint(self._work, checkpoint)

    def write_model(self, contents: Callable[[], tuple[dict[str, Array], dict[str, Any]]]) -> None:
        if self._ranks.rank == 0:
            with self._writing():
                files.write_sealed(self._work / MODEL, *contents())

    def discard_model(self) -> None:
        if self._ranks.rank == 0:
            (self._work / MODEL).unlink(missing_ok=True)

    def finish(self, report: str, result: dict[str, Any]) -> None:
        """result.json is written last, since it marks the run as complete."""
        with self._writing():
            write_whole(self._work / REPORT, report.encode(errors="replace"))
            write_whole(self._work / RESULT, json.dumps(result, indent=2).encode() + b"\n")
        _remove_checkpoints(self._work)
        _put_in_place(self.path)

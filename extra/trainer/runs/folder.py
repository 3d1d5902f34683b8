"""A run's folder while it trains: claiming it, what a run has left there, and writing into it."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import filelock

from extra.errors import Interrupted, TrainingError, UsageError
from extra.nets.contract import Model
from extra.nets.weights import values_of
from extra.system.files import can_write, locked, remove_partials, replacing, write_whole
from extra.system.options import option
from extra.system.outputs import LOCK, METRICS, MODEL, REPORT, RESULT
from extra.system.signals import Signals
from extra.system.world import world
from extra.trainer.options import FitOptions
from extra.trainer.runs import files, migrate
from extra.trainer.runs.files import REPLACEMENT, Checkpoint, Saved
from extra.trainer.runs.identity import Identity, differences
from extra.trainer.runs.ownership import refuse_foreign_files
from extra.trainer.runs.saved_plan import SavedPlan
from extra.trainer.runs.tensorboard import Board

_FINISHED = MODEL, METRICS, REPORT, RESULT  # the result is last, since it marks the run as complete


def new_folder(name: str) -> Path:
    """Under runs/, named by the time."""
    if not can_write(Path("runs")):
        raise UsageError(
            f"{Path('runs').absolute()} cannot be made or written. Give another folder as {option('out')}."
        )
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]', '-', name)}"
    for number in itertools.count(1):
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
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

    def __init__(self, options: FitOptions) -> None:
        super().__init__()
        self._options = options
        self._ranks = world()
        self._board = Board() if options.tensorboard else None
        self.path = Path(options.out or "").expanduser()
        self._work = self.path  # where the files are written
        self.finished: Saved | None = None
        self.start: Checkpoint | None = None
        self.saved_step = 0
        self.signals = Signals(self.stop)

    def stop(self, signal: int) -> NoReturn:
        raise Interrupted(signal, self.path, self.saved_step)

    def _lock(self) -> None:
        """Takes the folder, which must hold nothing that would be lost, unless that was asked for."""
        path = self.path
        waiting = path / REPLACEMENT
        if not can_write(path):
            raise UsageError(f"{path} cannot be made or written as a folder. Give another {option('out')}.")
        refuse_foreign_files(path)
        try:
            self.enter_context(locked(path / LOCK, None))
        except filelock.Timeout:
            raise UsageError(
                f"{path} is in use by another run. Wait for it to end, or give another {option('out')}."
            ) from None
        self.callback((path / LOCK).unlink, missing_ok=True)
        with self._writing():
            _put_in_place(path)
        holds_a_run = self._check_what_it_holds()
        if not self._options.resume:  # which also takes up a replacement that has no checkpoint yet
            shutil.rmtree(waiting, ignore_errors=True)
        if waiting.exists() or (self._options.overwrite and holds_a_run):
            self._work = waiting
            with self._writing():
                waiting.mkdir(exist_ok=True)
            self.callback(self._drop_unless_saved)
        for folder, pattern in itertools.product((path, waiting), ("checkpoint-*.safetensors", *_FINISHED)):
            remove_partials(folder, pattern)

    def _check_what_it_holds(self) -> bool:
        """Says whether there is a run, and refuses one that is neither to be resumed nor to be overwritten."""
        path = self.path
        resume = self._options.resume
        finished = (path / RESULT).exists()
        unfinished = bool(files.checkpoints(path / REPLACEMENT) or (files.checkpoints(path) and not finished))
        has_model = (path / MODEL).exists()
        if self._options.overwrite:
            return finished or unfinished or has_model
        replace_it = f"replace it with {option('overwrite', True)}"
        if unfinished and not resume:
            raise UsageError(
                f"{path} holds an unfinished run. Continue it with {option('resume', True)}, {replace_it}, "
                f"or give another {option('out')}."
            )
        is_resumed = resume and (finished or unfinished or (path / METRICS).exists())  # a head has no checkpoints
        if (finished or has_model) and not is_resumed:
            raise UsageError(f"{path} already holds a finished run. Give another {option('out')}, or {replace_it}.")
        return is_resumed

    def _drop_unless_saved(self) -> None:
        if not (files.checkpoints(self._work) or (self._work / RESULT).exists()):
            shutil.rmtree(self._work, ignore_errors=True)

    def _read_what_is_left(self) -> None:
        path = self.path
        if not (path / RESULT).exists() or (path / LOCK).exists() or (path / REPLACEMENT).exists():
            self._lock()  # a finished run needs no lock, and may be read-only
        if (self._work / RESULT).exists():
            refuse_foreign_files(path)
            self.finished = files.read_run(path)
            with contextlib.suppress(OSError):
                _remove_checkpoints(path)  # of a run that was killed at its very end
        else:
            self.start = files.newest_checkpoint(self._work)

    def saved_plan(self) -> SavedPlan | None:
        """Under `resume`, reads the `finished` run or the checkpoint to `start` from, and gives its plan."""
        if not self._options.resume:
            return None
        if self._ranks.rank == 0:
            self._read_what_is_left()
        self.finished, self.start = self._ranks.first((self.finished, self.start))
        if self.finished:
            with files.reading_fields(self.path / RESULT):
                return migrate.plan_of_run(self.finished.about, self.finished.result, self._options)
        if self.start:
            return migrate.plan_of_checkpoint(self.start.about, self.start.values, self._options)
        return None

    def claim(self, identity: Identity, saved: SavedPlan | None) -> None:
        """Takes the folder for the run that has this identity."""
        if differs := [name for other in self._ranks.gather(identity) for name in differences(other, identity)]:
            raise UsageError(f"The ranks differ in {differs[0]}. Give each the same data and options.")
        if saved and (differs := differences(saved.identity, identity, saved.unrecorded)):
            raise UsageError(
                f"The run in {self.path} differs in {', '.join(differs)}.",
                f"Give the same as then, or another {option('out')}.",
            )
        if self._ranks.rank == 0 and not self._options.resume:
            if self._options.out is None:
                self.path = self._work = new_folder(identity["preset"])
            self._lock()
        self.path = self._ranks.first(self.path)
        self.enter_context(self.signals.installed())

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"Could not write in {self.path}: {error.strerror}."
            if self._work != self.path:
                message += " The run that it is to replace is whole."
            resume = f"Its checkpoints are intact: make room, and continue with {option('resume', True)}."
            remedy = resume if files.checkpoints(self._work) else "Make room, and start again."
            raise TrainingError(f"{message} {remedy}") from None

    def write_metrics(self, rows: list[dict[str, Any]], anew: bool = False) -> None:
        """`anew` drops what a killed run wrote after its checkpoint."""
        if self._ranks.rank != 0:
            return
        path = self._work / METRICS
        with self._writing():
            with replacing(path) if anew else open(path, "ab") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows).encode())
            if self._board:
                if anew:
                    self.enter_context(self._board.writing_anew(self.path))
                self._board.add(rows)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        with self._writing():
            files.write_checkpoint(self._work, checkpoint)

    def write_model(self, model: Model, about: dict[str, Any]) -> None:
        if self._ranks.rank == 0:
            with self._writing():
                files.write_sealed(self._work / MODEL, values_of(model), about)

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

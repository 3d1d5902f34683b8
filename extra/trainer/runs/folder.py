"""A run's folder while it trains: claiming it, and what an earlier run left there."""

import contextlib
import itertools
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from extra.errors import TrainingError, UsageError
from extra.system.files import StrPath, can_write, locked
from extra.system.options import option
from extra.system.world import World
from extra.trainer.runs import checkpoint
from extra.trainer.runs.saved import MODEL, RESULT, Saved, read_run

METRICS, REPORT, _LOCK = "metrics.jsonl", "report.html", ".lock"
_WORDS = {
    "data": "the data (its images, labels or classes)",
    "model": "the model (its weights' names or shapes)",
    "val": "the validation split",
} | {name: f"`{name}`" for name in ("schedule", "loss", "augment")}


class Opened(NamedTuple):
    path: Path
    finished: Saved | None
    start: checkpoint.Checkpoint | None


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


def already_finished(folder: Path) -> UsageError:
    return UsageError(
        f"{folder} already holds a finished run. Give another {option('out')}, or replace it with "
        f"{option('overwrite', True)}."
    )


@contextlib.contextmanager
def _claim(folder: Path, resume: bool, overwrite: bool) -> Iterator[None]:
    """Locks the folder against other runs. It must hold nothing that would be lost, unless that was asked for."""
    if not can_write(folder):
        raise UsageError(f"{folder} cannot be made or written as a folder. Give another {option('out')}.")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / _LOCK, None))
        except filelock.Timeout:
            raise UsageError(
                f"{folder} is in use by another run. Wait for it to end, or give another {option('out')}."
            ) from None
        stack.callback((folder / _LOCK).unlink, missing_ok=True)
        unfinished = checkpoint.listed(folder) and not (folder / RESULT).exists()
        if unfinished and not (resume or overwrite):
            raise UsageError(
                f"{folder} holds an unfinished run. Continue it with {option('resume', True)}, replace it with "
                f"{option('overwrite', True)}, or give another {option('out')}."
            )
        finished = (folder / RESULT).exists()
        cut_short = unfinished or (resume and (folder / METRICS).exists())  # a head is fitted without checkpoints
        if not overwrite and (not resume if finished else (folder / MODEL).exists() and not cut_short):
            raise already_finished(folder)
        for partial in folder.glob(".*.part"):
            if re.match(r"\.(checkpoint-|model\.|result\.|report\.|metrics\.)", partial.name):
                partial.unlink()
        yield


def _check_same_run(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    differs = [
        _WORDS.get(key) or f"{key} (was {before.get(key, 'not given')}, is {now.get(key, 'not given')})"
        for key in now | before
        if before.get(key) != now.get(key)
    ]
    if differs:
        raise UsageError(
            f"The run in {folder} differs in {', '.join(differs)}.\nGive the same as then, or another {option('out')}."
        )


def _earlier(folder: Path, identity: dict[str, Any]) -> Opened:
    if (folder / RESULT).exists():
        finished = read_run(folder)
        _check_same_run(folder, finished.result["identity"], identity)
        with contextlib.suppress(OSError):
            remove_checkpoints(folder)  # of a run that was killed at its very end
        return Opened(folder, finished, None)
    if start := checkpoint.newest(folder):
        _check_same_run(folder, start.about["identity"], identity)
    return Opened(folder, None, start)


@contextlib.contextmanager
def opened(
    out: StrPath | None, identity: dict[str, Any], resume: bool, overwrite: bool, ranks: World
) -> Iterator[Opened]:
    """Claims the run's folder, and gives every rank what `resume` goes on from. Only rank 0 needs to see the files."""
    others = ranks.gather(identity)
    if differs := [key for other in others for key in identity | other if other.get(key) != identity.get(key)]:
        raise UsageError(f"The ranks differ in {differs[0]}. Give each the same data and options.")
    with contextlib.ExitStack() as stack:
        found = Opened(Path(), None, None)
        if ranks.rank == 0:
            folder = new_folder(identity["preset"]) if out is None else Path(out).expanduser()
            if not (resume and (folder / RESULT).exists() and not (folder / _LOCK).exists()):  # which may be read-only
                stack.enter_context(_claim(folder, resume, overwrite))
            found = _earlier(folder, identity) if resume else Opened(folder, None, None)
        yield ranks.first(found)


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainingError(
            f"Could not write in {folder}: {error.strerror}. Its checkpoints are intact: make room, and go on with "
            f"{option('resume', True)}."
        ) from None


def remove_checkpoints(folder: Path) -> None:
    for path in (*checkpoint.listed(folder), *folder.glob("checkpoint-*.damaged")):
        path.unlink()


def clear(folder: Path) -> None:
    """Removes what a run writes, and nothing else. result.json goes first, so no half of a run ever looks whole."""
    with writing(folder):
        for name in (RESULT, MODEL, REPORT):
            (folder / name).unlink(missing_ok=True)
        remove_checkpoints(folder)

"""A run's folder while it trains: claiming it, what an earlier run left there, and metrics.jsonl."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from extra.data.dataset import Array
from extra.errors import TrainingError, UsageError
from extra.system.files import StrPath, can_write, locked, write_whole
from extra.trainer.run import MODEL, RESULT
from extra.trainer.runs import checkpoint

METRICS = "metrics.jsonl"


def new_folder(name: str) -> Path:
    """Under runs/, named by the time."""
    if not can_write(Path("runs")):
        raise UsageError(f"{Path('runs').absolute()} cannot be made or written. Give another folder with --out.")
    stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{re.sub(r'[^A-Za-z0-9_-]', '-', name)}"
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (folder := Path("runs", stem + f"-{number}" * (number > 1))).mkdir()
            break
    return folder


def _tidy_lock(folder: Path) -> None:
    """Only in a finished folder, which no run will write in again."""
    if (folder / RESULT).exists():
        (folder / ".lock").unlink(missing_ok=True)


@contextlib.contextmanager
def claim(out: StrPath, resume: bool) -> Iterator[Path]:
    """The folder, locked against other runs. Without `resume` it must hold nothing that a run would overwrite."""
    folder = Path(out).expanduser()
    if resume and (folder / RESULT).exists():  # it is only read, and may be read-only
        yield folder
        return
    if not can_write(folder):
        raise UsageError(f"{folder} cannot be made or written as a folder. Give another --out.")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / ".lock", None))
        except filelock.Timeout:
            raise UsageError(f"{folder} is in use by another run. Wait for it to end, or give another --out.") from None
        stack.callback(_tidy_lock, folder)
        if not resume and checkpoint.listed(folder) and not (folder / RESULT).exists():
            raise UsageError(f"{folder} holds an unfinished run. Continue it with --resume, or give another --out.")
        if ((folder / MODEL).exists() and not (resume and checkpoint.listed(folder))) or (
            not resume and (folder / RESULT).exists()
        ):
            raise UsageError(f"{folder} already holds a finished run. Give another --out, or remove that folder.")
        for partial in folder.glob(".*.part"):
            if re.match(r"\.(checkpoint-|model\.|result\.|report\.|metrics\.)", partial.name):
                partial.unlink()
        yield folder


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainingError(
            f"Could not write in {folder}: {error.strerror}. Its checkpoints are intact: make room, then --resume."
        ) from None


def check_same_run(folder: Path, before: dict[str, Any], now: dict[str, Any]) -> None:
    words = {"data": "the data (its images, labels or classes)", "model": "the model (its weights' names or shapes)"}
    differs = [
        words.get(key) or f"{key} (was {before[key]}, is {now[key]})"
        for key in now
        if before.get(key, now[key]) != now[key]
    ]
    if differs:
        raise UsageError(
            f"The run in {folder} differs in {', '.join(differs)}.\nGive the same as then, or another --out."
        )


def metrics_lines(history: Array, first: int, steps_per_epoch: int) -> bytes:
    rows = (
        {"step": step + 1, "epoch": step // steps_per_epoch, "loss": loss, "train_accuracy": round(accuracy, 6)}
        for step, (loss, accuracy) in enumerate(history.tolist(), first)
    )
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def write_metrics(folder: Path, history: Array, first: int, steps_per_epoch: int) -> None:
    """Adds rows. From step 0 it writes the file anew, without what a killed run wrote after its checkpoint."""
    with writing(folder):
        if first:
            with open(folder / METRICS, "ab") as file:
                file.write(metrics_lines(history, first, steps_per_epoch))
        else:
            write_whole(folder / METRICS, metrics_lines(history, first, steps_per_epoch))

"""Tells the files of a run from a user's own of the same names, which a run must never replace."""

import re
from pathlib import Path

from extra.errors import UsageError
from extra.system import outputs
from extra.system.options import option
from extra.system.outputs import LOCK, METRICS, MODEL, REPORT, RESULT
from extra.trainer.runs.files import REPLACEMENT

_CHECKPOINT = re.compile(r"checkpoint-\d+\.safetensors|checkpoint-.*\.damaged")


def is_ours(path: Path) -> bool:
    """Whether a run wrote this file."""
    if not path.is_file():
        return False
    with open(path, "rb") as file:
        return outputs.is_of_a_run(path.name, file.read(outputs.HEAD))


def _named_as_a_runs(path: Path) -> bool:
    return path.name in (MODEL, RESULT, METRICS, REPORT, LOCK) or bool(_CHECKPOINT.fullmatch(path.name))


def _foreign_files(folder: Path) -> list[Path]:
    """A file that is not recognised may be a damaged one of the run, if the files beside it show that there is one."""
    foreign = [path for path in folder.iterdir() if _named_as_a_runs(path) and not is_ours(path)]
    if is_ours(folder / RESULT) or (is_ours(folder / MODEL) and is_ours(folder / METRICS)):
        foreign = []
    elif is_ours(folder / METRICS):
        foreign = [path for path in foreign if not _CHECKPOINT.fullmatch(path.name)]
    waiting = folder / REPLACEMENT
    if waiting.is_dir():
        return foreign + [path for path in waiting.iterdir() if not (_named_as_a_runs(path) or path.suffix == ".part")]
    return [*foreign, waiting] if waiting.exists() else foreign


def refuse_to_replace(path: Path) -> UsageError:
    return UsageError(
        f"{path} was not written by a run, and this run would replace it. Move it, or give another {option('out')}."
    )


def refuse_foreign_files(folder: Path) -> None:
    """Also under `overwrite`, which replaces a run and nothing else."""
    if folder.is_dir() and (foreign := _foreign_files(folder)):
        raise refuse_to_replace(min(foreign))

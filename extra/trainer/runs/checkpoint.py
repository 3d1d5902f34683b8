"""Checkpoints: safetensors files that hold all of a run's state, with a checksum. The newest two are kept."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

from extra.data.dataset import Array
from extra.system.files import write_whole
from extra.system.progress import note
from extra.trainer.run import UNREADABLE, check_format, read_tensors

FORMAT = 1


class Checkpoint(NamedTuple):
    values: dict[str, Array]  # `Step.values`; its count of steps is also the loader's position
    history: Array  # each step's loss and accuracy
    identity: dict[str, Any]  # what a run must share with this one to continue it
    seconds: float  # spent on training so far


def listed(folder: Path) -> list[Path]:
    """The newest first."""
    found = {
        int(m[1]): path
        for path in folder.glob("checkpoint-*")
        if (m := re.fullmatch(r"checkpoint-(\d+)\.safetensors", path.name))
    }
    return [found[step] for step in sorted(found, reverse=True)]


def _checksum(arrays: dict[str, Array], about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def save(folder: Path, checkpoint: Checkpoint) -> None:
    arrays = checkpoint.values | {"history": checkpoint.history}
    about = {"format": FORMAT, "identity": checkpoint.identity, "seconds": checkpoint.seconds}
    metadata = {"tinyfeed": json.dumps(about | {"checksum": _checksum(arrays, about)})}
    write_whole(
        folder / f"checkpoint-{len(checkpoint.history):07}.safetensors", safetensors.numpy.save(arrays, metadata)
    )
    for old in listed(folder)[2:]:
        old.unlink()


def newest(folder: Path) -> Checkpoint | None:
    """The newest that is whole. A damaged one is renamed, so that it never pushes out a good one."""
    for path in listed(folder):
        try:
            arrays, about = read_tensors(path)
            whole = about.pop("checksum") == _checksum(arrays, about)
        except UNREADABLE:
            whole = False
        if whole:
            check_format(about["format"], FORMAT, path)
            return Checkpoint(arrays, arrays.pop("history"), about["identity"], about["seconds"])
        path.replace(path.with_suffix(".damaged"))
        note(
            f"{path} is damaged, so the run goes on from {'the checkpoint before it' if listed(folder) else 'step 0'}."
        )
    return None

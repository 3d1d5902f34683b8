"""Checkpoints: files that hold all of a run's state. The newest two are kept."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from extra.data.dataset import Array
from extra.system.progress import note
from extra.trainer.runs import sealed

FORMAT = 2
_BEST = "best."


class Checkpoint(NamedTuple):
    values: dict[str, Array]  # `Step.values`; its count of steps is also the loader's position
    best: dict[str, Array]  # the model's values at the highest validation accuracy, under `patience`
    history: Array  # `History.values`. Format 1 has only the first two columns
    # The run's `identity`, and the `seconds` of training so far. From format 2 also its `input`, its `precision` and a
    # digest of its `first_weights`.
    about: dict[str, Any]


def listed(folder: Path) -> list[Path]:
    """The newest first."""
    found = {
        int(m[1]): path
        for path in folder.glob("checkpoint-*")
        if (m := re.fullmatch(r"checkpoint-(\d+)\.safetensors", path.name))
    }
    return [found[step] for step in sorted(found, reverse=True)]


def save(folder: Path, checkpoint: Checkpoint) -> None:
    values, best, history, about = checkpoint
    arrays = values | {_BEST + name: array for name, array in best.items()} | {"history": history}
    sealed.write(folder / f"checkpoint-{len(history):07}.safetensors", arrays, about | {"format": FORMAT})
    for old in listed(folder)[2:]:
        old.unlink()


def newest(folder: Path) -> Checkpoint | None:
    """The newest that is whole. A damaged one is renamed, so that it never pushes out a good one."""
    for path in listed(folder):
        try:
            arrays, about = sealed.read(path, FORMAT, sealed_from=1)
        except sealed.DamagedError as error:
            path.replace(path.with_suffix(".damaged"))
            before = "the checkpoint before it" if listed(folder) else "step 0"
            note(f"{path} is damaged ({error}), so the run goes on from {before}.")
            continue
        best = {name.removeprefix(_BEST): arrays.pop(name) for name in list(arrays) if name.startswith(_BEST)}
        return Checkpoint(arrays, best, arrays.pop("history"), about)
    return None

"""The two files of a finished run, model.safetensors and result.json. docs/training.md describes them."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from extra.data.dataset import Array
from extra.errors import TrainingError
from extra.system.files import write_whole
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.runs import sealed

FORMAT = 2  # of the run folder: stated in result.json and in the model's metadata
MODEL, RESULT = "model.safetensors", "result.json"
_LARGEST = 1e15  # no trained weight comes near this, but a float32 with a damaged exponent often does


class Saved(NamedTuple):
    result: dict[str, Any]  # empty if the run was stopped while it was scored
    weights: dict[str, Array]
    about: dict[str, Any]


def write_model(folder: Path, weights: dict[str, Array], about: dict[str, Any]) -> None:
    sealed.write(folder / MODEL, weights, {"format": FORMAT} | about)


def write_result(folder: Path, result: dict[str, Any]) -> None:
    write_whole(folder / RESULT, json.dumps(result, indent=2).encode() + b"\n")


def damaged(path: Path, cause: object) -> TrainingError:
    return TrainingError(f"{path} is damaged ({cause}). Copy the run again, or train anew.")


def _read_result(path: Path) -> dict[str, Any]:
    try:
        result: dict[str, Any] = json.loads(sealed.read_bytes(path))
        sealed.check_format(result["format"], FORMAT, path.parent)
        _ = result["identity"].keys(), result["accuracy"] + result["test_images"]
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path, "it is not the JSON that a run writes") from None
    return result


def read_run(folder: Path) -> Saved:
    if not (folder / RESULT).is_file() and not ((folder / MODEL).is_file() and any(folder.glob("checkpoint-*"))):
        raise TrainingError(
            f"{folder} has no {RESULT}, so it holds no finished run. "
            f"Give a run's folder, or finish it with {option('resume', True)}."
        )
    result = _read_result(folder / RESULT) if (folder / RESULT).is_file() else {}
    try:
        if not (folder / MODEL).is_file():
            raise sealed.DamagedError("it is missing")
        weights, about = sealed.read(folder / MODEL, FORMAT, sealed_from=2)
        if about["format"] == 1 and not all((np.abs(array) < _LARGEST).all() for array in weights.values()):
            raise sealed.DamagedError("some weights are NaN or huge")  # format 1 has no checksum
    except sealed.DamagedError as error:
        raise damaged(folder / MODEL, error) from None
    if not result:
        note(f"The model in {folder} is trained but not yet scored. Finish the run with {option('resume', True)}.")
    return Saved(result, weights, about)

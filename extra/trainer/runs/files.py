"""The files in a run's folder: the model, the result, the metrics and the checkpoints. docs/training.md lists them."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.numpy

from extra.data.dataset import Array
from extra.errors import TinyfeedError, TrainingError
from extra.system.files import write_whole
from extra.system.options import option
from extra.system.outputs import METRICS, MODEL, RESULT
from extra.system.progress import note
from extra.trainer.runs import migrate
from extra.trainer.runs.migrate import FORMAT

REPLACEMENT = ".replacement"  # the folder inside a run's in which the run that is to overwrite it is made
_BEST = "best."
_MALFORMED = ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError
_NUMBER = int, float
_RESULT_FIELDS: dict[str, Any] = {"format": int, "identity": dict, "scored_on": str, "seed": int}
_RESULT_FIELDS |= {"steps": int, "dataset": str, "preset": str, "train_seconds": _NUMBER}
_OF_IMAGES: dict[str, Any] = {"test_images": int, "images_per_second": _NUMBER}
_OF_TEXT: dict[str, Any] = {"tokens": int, "tokens_per_second": _NUMBER}


class Saved(NamedTuple):
    result: dict[str, Any]  # empty if the run was stopped while it was scored
    weights: dict[str, Array]
    about: dict[str, Any]


class Checkpoint(NamedTuple):
    values: dict[str, Array]  # `Step.values`; its count of steps is also the loader's position
    best: dict[str, Array]  # the model's values at the best validation score, under `patience`
    history: Array  # `History.values`
    about: dict[str, Any]  # the run's plan, and the `seconds` of training so far


class _DamagedError(Exception):
    """The file was read, and its content is not what was written. The message says how, in a few words."""


def damaged(path: Path, cause: object) -> TrainingError:
    return TrainingError(f"{path} is damaged ({cause}). Copy the run again, or train anew.")


@contextlib.contextmanager
def reading_fields(path: Path) -> Iterator[None]:
    """Takes whatever goes wrong with the JSON of this file, inside the block, for damage."""
    try:
        yield
    except TinyfeedError:
        raise
    except _MALFORMED:
        raise damaged(path, "it does not hold the JSON that a run writes") from None


def _checksum(arrays: dict[str, Array], about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


def write_sealed(path: Path, arrays: dict[str, Array], about: dict[str, Any]) -> None:
    """A safetensors file that carries our metadata, and a checksum of all its content."""
    about = about | {"format": FORMAT}
    metadata = {"tinyfeed": json.dumps(about | {"checksum": _checksum(arrays, about)})}
    write_whole(path, safetensors.numpy.save(arrays, metadata))


def _check_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise TrainingError(f"{path} is in format {version}, of a newer tinyfeed. Upgrade tinyfeed.")


def _read_bytes(path: Path) -> bytes:
    """A failure to read says nothing of the content, so it is never taken for damage."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise TrainingError(
            f"Could not read {path}: {error.strerror or error}. Nothing was changed, so mend that and try again."
        ) from None


def _read_sealed(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the metadata."""
    content = _read_bytes(path)
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        about = json.loads(header["__metadata__"]["tinyfeed"])
        arrays = safetensors.numpy.load(content)
        _check_format(about["format"], path)
        if "checksum" not in about and migrate.may_lack_checksum(about):
            if migrate.look_damaged(arrays):
                raise _DamagedError("some weights are NaN or huge")
        elif about.pop("checksum", None) != _checksum(arrays, about):
            raise _DamagedError("it fails its checksum")
    except (*_MALFORMED, safetensors.SafetensorError):
        raise _DamagedError("it is cut short, or its header is not one of tinyfeed's") from None
    return arrays, about


def _place(folder: Path, name: str) -> Path:
    """A replacement that is finished counts as the run, though a kill may have kept some files from being moved."""
    waiting = folder / REPLACEMENT
    return waiting / name if (waiting / RESULT).is_file() and (waiting / name).is_file() else folder / name


def _read_result(path: Path) -> dict[str, Any]:
    with reading_fields(path):
        result: dict[str, Any] = json.loads(_read_bytes(path))
        _check_format(result["format"], path.parent)
    for name, kind in (_RESULT_FIELDS | (_OF_TEXT if result.get("task") == "tokens" else _OF_IMAGES)).items():
        if not isinstance(result.get(name), kind):
            raise damaged(path, f"its `{name}` is missing or of the wrong kind")
    return result


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    if not (path := _place(folder, METRICS)).exists():
        return []
    with reading_fields(path):
        rows = list(map(json.loads, _read_bytes(path).splitlines()))
        if not all(isinstance(value, _NUMBER) for row in rows for value in (row["step"], row["loss"], *row.values())):
            raise ValueError
        return rows


def read_run(folder: Path, must_be_scored: bool = False) -> Saved:
    model = _place(folder, MODEL)
    scores = _place(folder, RESULT)
    awaits_score = model.is_file() and any(folder.glob("checkpoint-*"))
    if not scores.is_file() and (must_be_scored or not awaits_score):
        raise TrainingError(
            f"{folder} has no {RESULT}, so it holds no finished run. "
            f"Give a run's folder, or finish it with {option('resume', True)}."
        )
    result = _read_result(scores) if scores.is_file() else {}
    try:
        if not model.is_file():
            raise _DamagedError("it is missing")
        weights, about = _read_sealed(model)
    except _DamagedError as error:
        raise damaged(model, error) from None
    if not result:
        note(f"The model in {folder} is trained but not yet scored. Finish the run with {option('resume', True)}.")
    with reading_fields(model):
        return Saved(result, weights, migrate.upgrade_model(about, result))


def checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    names = (re.fullmatch(r"checkpoint-(\d+)\.safetensors", path.name) for path in folder.glob("checkpoint-*"))
    return [folder / name[0] for name in sorted(filter(None, names), key=lambda name: -int(name[1]))]


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    """The newest two are kept."""
    values, best, history, about = checkpoint
    arrays = values | {_BEST + name: array for name, array in best.items()} | {"history": history}
    write_sealed(folder / f"checkpoint-{len(history):07}.safetensors", arrays, about)
    for old in checkpoints(folder)[2:]:
        old.unlink()


def newest_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest that is whole. A damaged one is renamed, so that it never pushes out a good one."""
    for path in checkpoints(folder):
        try:
            arrays, about = _read_sealed(path)
        except _DamagedError as error:
            path.replace(path.with_suffix(".damaged"))
            before = "the checkpoint before it" if checkpoints(folder) else "step 0"
            note(f"{path} is damaged ({error}), so the run resumes from {before}.")
            continue
        best = {name.removeprefix(_BEST): arrays.pop(name) for name in list(arrays) if name.startswith(_BEST)}
        return Checkpoint(arrays, best, arrays.pop("history"), about)
    return None

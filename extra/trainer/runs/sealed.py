"""safetensors files that carry our metadata and a checksum of all their content."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors.numpy

from extra.data.dataset import Array
from extra.errors import TrainingError
from extra.system.files import write_whole


class DamagedError(Exception):
    """The file was read, and its content is not what was written. The message says how, in a few words."""


def _checksum(arrays: dict[str, Array], about: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(about, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def write(path: Path, arrays: dict[str, Array], about: dict[str, Any]) -> None:
    metadata = {"tinyfeed": json.dumps(about | {"checksum": _checksum(arrays, about)})}
    write_whole(path, safetensors.numpy.save(arrays, metadata))


def check_format(found: int, ours: int, path: Path) -> None:
    if found > ours:
        raise TrainingError(f"{path} is in format {found}, of a newer tinyfeed. Upgrade tinyfeed.")


def read_bytes(path: Path) -> bytes:
    """A failure to read says nothing of the content, so it is never taken for damage."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise TrainingError(
            f"Could not read {path}: {error.strerror or error}. Nothing was changed, so mend that and try again."
        ) from None


def read(path: Path, newest: int, sealed_from: int) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and the metadata. Formats up to `newest` are known, and have a checksum from `sealed_from` on."""
    content = read_bytes(path)
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        about, arrays = json.loads(header["__metadata__"]["tinyfeed"]), safetensors.numpy.load(content)
        check_format(about["format"], newest, path)
    except (ValueError, KeyError, TypeError, safetensors.SafetensorError):
        raise DamagedError("it is cut short, or its header is not one of tinyfeed's") from None
    sealed = "checksum" in about or about["format"] >= sealed_from
    if sealed and about.pop("checksum", None) != _checksum(arrays, about):
        raise DamagedError("it fails its checksum")
    return arrays, about

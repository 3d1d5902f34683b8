"""The files of a model, wherever they lie."""

import functools
import json
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from extra.data.dataset import Array
from extra.errors import TrainingError
from extra.system import hub
from extra.system.files import StrPath, sha256_of

CONFIG, WEIGHTS, INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@(.+))?", re.ASCII)
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


def is_hub_name(source: StrPath) -> bool:
    """Whether it has the form OWNER/NAME, and is not a path that exists."""
    return isinstance(source, str) and bool(_HUB_NAME.fullmatch(source)) and not os.path.exists(source)


def _floats(tensor: dict[str, Any]) -> Array:
    values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).reshape(tensor["shape"])
    return (values.astype(np.uint32) << 16).view(np.float32) if tensor["dtype"] == "BF16" else values


class Repository:
    """A folder. `Hub` has the same methods."""

    again = "Copy or save the model again."

    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, file: str) -> Path | None:
        return path if (path := Path(self.name, file)).is_file() else None

    def revision(self) -> str:
        """A folder has no history, so the hash of its first file of weights stands in."""
        return "sha256:" + sha256_of(self._weight_files()[0])

    def read_json(self, file: str, remedy: str) -> dict[str, Any]:
        if (path := self.find(file)) is None:
            raise TrainingError(f"{self.name} has no {file}. {remedy}")
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError) as error:
            raise TrainingError(f"{path} cannot be read as a JSON object ({error}). {self.again}") from None

    def _weight_files(self) -> list[Path]:
        if whole := self.find(WEIGHTS):
            return [whole]
        if self.find(INDEX) is None:
            raise TrainingError(
                f"{self.name} has no {WEIGHTS}. Other formats, such as pytorch_model.bin, can run code and are not "
                "read: save the model as safetensors, or choose another."
            )
        listed = self.read_json(INDEX, self.again).get("weight_map")
        names = {Path(str(name)).name for name in listed.values()} if isinstance(listed, dict) else set()
        found = {name: self.find(name) if name.endswith(".safetensors") else None for name in sorted(names)}
        if not found or not all(found.values()):
            absent = ", ".join(name for name, path in found.items() if not path) or "no files"
            raise TrainingError(f"The {INDEX} of {self.name} lists {absent}, so weights are missing. {self.again}")
        return [path for path in found.values() if path]

    @functools.cached_property
    def weights(self) -> dict[str, Array]:
        """Those that are floats, by name."""
        weights: dict[str, Array] = {}
        for path in self._weight_files():
            try:
                tensors = safetensors.deserialize(path.read_bytes())  # `safe_open` gives numpy no bfloat16
            except (OSError, safetensors.SafetensorError) as error:
                raise TrainingError(f"{path} is damaged or cut short ({error}). {self.again}") from None
            weights |= {name: _floats(tensor) for name, tensor in tensors if tensor["dtype"] in _FLOATS}
        return weights


class Hub(Repository):
    """huggingface_hub keeps the files, in its own cache. They all come from the commit that gave the first."""

    again = "Delete it from huggingface_hub's cache to download it again, or choose another model."

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._revision = revision

    def find(self, file: str) -> Path | None:
        if path := hub.model_file(self.name, file, self._revision):
            self._revision = path.parent.name
        return path

    def revision(self) -> str:
        return str(self._revision)


def open_repository(source: StrPath) -> Repository:
    if is_hub_name(source) and (match := _HUB_NAME.fullmatch(str(source))):
        return Hub(*match.groups())
    if not os.fspath(source) or not (folder := Path(source).expanduser()).is_dir():
        raise TrainingError(
            f"{os.fspath(source)!r} is neither a folder nor the name of a model on the Hugging Face hub. Give a name "
            f"such as facebook/dinov2-small, or the folder that holds {CONFIG} and {WEIGHTS}."
        )
    return Repository(str(folder.resolve()))

"""A trained model, and the folder that holds it. docs/training.md describes the files."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from tinygrad import Tensor
from tinygrad.nn.state import get_state_dict

from extra.dataset import Array
from extra.errors import TrainingError, UsageError
from extra.files import StrPath, write_whole
from extra.nets import Net
from extra.trainer.evaluate import PLAIN, Evaluator, View, blend
from extra.trainer.inputs import Preparation, as_images
from extra.trainer.step import Model

FORMAT = 1  # of the run folder: stated in result.json and in the model's metadata
MODEL, METRICS, RESULT = "model.safetensors", "metrics.jsonl", "result.json"
EVALUATION_PIXELS = 250 * 32 * 32  # in one batch


@dataclass(eq=False, kw_only=True)
class Run:
    """What `fit` and `load_run` return. `result` is the content of result.json, and `path` the run's folder."""

    model: Model
    classes: tuple[str, ...]
    result: dict[str, Any]
    path: Path
    _preparation: Preparation = field(repr=False)
    _views: tuple[View, ...] = field(repr=False)
    _evaluators: dict[tuple[int, str], Evaluator] = field(default_factory=dict, repr=False)

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row for each NCHW image, in order. uint8 is normalised as in training; floats are taken as they are."""
        images, views = as_images(x, "The images"), self._views if tta else PLAIN
        if images.shape[1:] != self._preparation.shape:
            raise UsageError(f"The images are {images.shape[1:]}. Bring them to the model's {self._preparation.shape}.")
        if images.dtype == np.uint8 and self._preparation.mean is None:
            raise UsageError("The images are uint8, but the model was trained on floats. Prepare them as for training.")
        if not len(images):
            return np.empty((0, len(self.classes)), np.float32)
        return blend([self._view_logits(images, view) for view in views], views)

    def _view_logits(self, images: Array, view: View) -> Array:
        largest = max(1, EVALUATION_PIXELS // (images.shape[2] * images.shape[3]))
        key = min(largest, 1 << (len(images) - 1).bit_length()), images.dtype.kind  # few sizes, so few compilations
        if key not in self._evaluators:
            self._evaluators[key] = Evaluator(self.model, self._preparation, key[0])
        return self._evaluators[key].view_logits(images, view)


def save_run(run: Run) -> None:
    """result.json comes last: a folder that has it is complete."""
    about = {
        "format": FORMAT,
        "architecture": run.model.architecture if isinstance(run.model, Net) else None,
        "classes": run.classes,
        "input": asdict(run._preparation),
        "views": run._views,
    }
    weights = {name: tensor.numpy() for name, tensor in get_state_dict(run.model).items()}
    write_whole(run.path / MODEL, safetensors.numpy.save(weights, {"tinyfeed": json.dumps(about)}))
    write_whole(run.path / RESULT, json.dumps(run.result, indent=2).encode() + b"\n")


def _restore(model: Model, weights: dict[str, Array], path: Path) -> None:
    state = get_state_dict(model)
    for name in sorted(state.keys() | weights.keys()):
        has, saved = (found[name].shape if name in found else "absent" for found in (state, weights))
        if has != saved:
            raise UsageError(f"{name} is {saved} in {path} and {has} in the model. Pass the model that was trained.")
    for name, tensor in state.items():
        values = Tensor(weights[name].reshape(-1), device=tensor.device)  # a 0-d array would become a constant
        tensor.replace(values.cast(tensor.dtype).reshape(tensor.shape))


def load_run(path: StrPath, model: Model | None = None) -> Run:
    """The run that `fit` saved in the folder `path`. For a model of your own, pass a new one to take the weights."""
    folder = Path(path).expanduser()
    if not (folder / RESULT).is_file():
        raise TrainingError(f"{folder} has no {RESULT}, so it holds no finished run. Give the folder that a run wrote.")
    try:
        result = json.loads((folder / RESULT).read_bytes())
        if result["format"] > FORMAT:
            raise TrainingError(f"{folder} is in run format {result['format']}, of a newer tinyfeed. Upgrade tinyfeed.")
        with safetensors.safe_open(folder / MODEL, "numpy") as file:
            about = json.loads(file.metadata()["tinyfeed"])
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118  (not a dict)
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise TrainingError(f"The run in {folder} is damaged ({error}). Copy it again, or train anew.") from None
    if model is None:
        if about["architecture"] is None:
            raise UsageError(f"{folder} holds a model of your own. Pass a new one: load_run(path, model=YourModel()).")
        model = Net.of(**about["architecture"])
    _restore(model, weights, folder / MODEL)
    if isinstance(model, Net):
        model.initialized = True
    return Run(
        model=model,
        classes=tuple(about["classes"]),
        result=result,
        path=folder,
        _preparation=Preparation(**{key: value and tuple(value) for key, value in about["input"].items()}),
        _views=tuple(View(*view) for view in about["views"]),
    )

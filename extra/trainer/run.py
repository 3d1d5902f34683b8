"""A trained model, what it can do, and the two files that hold it. docs/training.md describes them."""

import json
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from PIL import Image
from tinygrad import Tensor
from tinygrad.nn.state import get_state_dict

from extra.data import images as pictures
from extra.data.collate import to_numpy
from extra.data.dataset import Array
from extra.errors import DatasetError, TrainingError, UsageError
from extra.nets import Net
from extra.system.files import StrPath, write_whole
from extra.trainer.evaluate import PLAIN, Evaluator, View, blend, probabilities
from extra.trainer.inputs import Preparation, as_images
from extra.trainer.optimizers import Model
from extra.trainer.step import set_values

FORMAT = 1  # of the run folder: stated in result.json and in the model's metadata
MODEL, RESULT = "model.safetensors", "result.json"


class Prediction(NamedTuple):
    name: str
    probability: float


class Run:
    """What `fit` and `load_run` return: the `model`, its `classes`, its folder `path`, and result.json as `result`."""

    def __init__(
        self, model: Model, classes: tuple[str, ...], preparation: Preparation, views: tuple[View, ...], path: Path
    ) -> None:
        self.model, self.classes, self.path = model, classes, path
        self.result: dict[str, Any] = {}
        self._preparation, self._views, self._evaluator = (
            preparation,
            views,
            Evaluator(model, preparation, len(classes)),
        )

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row for each NCHW image, in order. Images of the training set's type are normalised as they were then."""
        images, views, step = as_images(x, "The images"), self._views if tta else PLAIN, self._evaluator.batch_size
        if images.shape[1:] != self._preparation.shape:
            raise UsageError(
                f"The images are {images.shape[1:]}. Bring them to {self._preparation.shape}, or use predict."
            )
        if images.dtype == np.uint8 and self._preparation.dtype != "uint8":
            raise UsageError(
                "The model was trained on floats, so it takes no uint8 images or files. Prepare them as for training."
            )
        pieces = (images[start : start + step] for start in range(0, len(images), step))
        found = [blend(logits, views) for logits in self._evaluator.logits(pieces, views)]
        return np.concatenate(found) if found else np.empty((0, len(self.classes)), np.float32)

    def prepare(self, image: StrPath | Image.Image | Array | Tensor) -> Array:
        """One image as CHW of the model's shape, by the rule that training followed. Arrays are CHW, HWC or HW."""
        shape = self._preparation.shape
        if isinstance(image, Image.Image):
            return pictures.to_pixels(image, shape, shrink=False)
        if isinstance(image, str | os.PathLike):
            try:
                with pictures.opened(Path(image).expanduser().read_bytes()) as opened:
                    return pictures.to_pixels(opened, shape)
            except (OSError, pictures.UnreadableError) as error:
                reason = getattr(error, "strerror", None) or error
                raise DatasetError(f"Cannot read {image}: {reason}. Give a whole image file.") from None
        array = to_numpy(image)
        array = array[None] if array.ndim == 2 else array
        if array.ndim == 3 and array.shape[0] != shape[0] and array.shape[2] <= 4:
            array = array.transpose(2, 0, 1)
        if array.ndim == 3 and array.shape[0] == shape[0]:
            return array if array.shape == shape else pictures.resize(array[None], *shape[1:])[0]
        if array.ndim == 3 and array.shape[0] <= 4 and array.dtype == np.uint8:
            return self.prepare(Image.fromarray(array[0] if len(array) == 1 else array.transpose(1, 2, 0)))
        raise UsageError(
            f"An image is {array.dtype}{list(array.shape)}. Give uint8 as HW, HWC or CHW, or {shape[0]} channels."
        )

    def predict(self, images: Any, top: int = 1) -> list[list[Prediction]]:
        """For each image, its `top` classes with their probabilities, the likeliest first. It uses test-time views.

        `images` is a list of paths, Pillow images or arrays, an array with four axes, or one image alone.
        """
        if top < 1:
            raise UsageError(f"top is {top}. Give 1 or more.")
        images = to_numpy(images) if isinstance(images, Tensor) else images
        alone = isinstance(images, str | os.PathLike | Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4 and images.shape[1:] != self._preparation.shape[1:]
        )
        listed: Iterable[Any] = [images] if alone else images
        if not (prepared := [self.prepare(image) for image in listed]):
            return []
        if len({image.dtype == np.uint8 for image in prepared}) > 1:
            raise UsageError("Some images are uint8 and some are floats. Give one kind in a call.")
        return [
            [Prediction(self.classes[label], float(row[label])) for label in np.argsort(-row, kind="stable")[:top]]
            for row in probabilities(self.logits(np.stack(prepared), tta=True))
        ]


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


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    """The arrays and our metadata, or one of `UNREADABLE`."""
    with safetensors.safe_open(path, "numpy") as file:
        about, names = json.loads(file.metadata()["tinyfeed"]), file.keys()
        return {name: file.get_tensor(name) for name in names}, about


UNREADABLE = (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError)


def check_format(found: int, ours: int, path: Path) -> None:
    if found > ours:
        raise TrainingError(f"{path} is in format {found}, of a newer tinyfeed. Upgrade tinyfeed.")


class Saved(NamedTuple):
    result: dict[str, Any]
    weights: dict[str, Array]
    about: dict[str, Any]


def read_run(folder: Path) -> Saved:
    if not (folder / RESULT).is_file():
        raise TrainingError(
            f"{folder} has no {RESULT}, so it holds no finished run. Give a run's folder, or finish it with --resume."
        )
    try:
        result = json.loads((folder / RESULT).read_bytes())
        check_format(result["format"], FORMAT, folder)
        return Saved(result, *read_tensors(folder / MODEL))
    except UNREADABLE as error:
        raise TrainingError(f"The run in {folder} is damaged ({error}). Copy it again, or train anew.") from None


def rebuild(folder: Path, saved: Saved, model: Model | None) -> Run:
    result, weights, about = saved
    if model is None:
        if about["architecture"] is None:
            raise UsageError(f"{folder} holds a model of your own. Pass a new one: load_run(path, model=YourModel()).")
        model = Net.of(**about["architecture"])
    state = get_state_dict(model)
    for name in sorted(state.keys() | weights.keys()):
        has, was = (found[name].shape if name in found else "absent" for found in (state, weights))
        if has != was:
            raise UsageError(
                f"{name} is {was} in {folder / MODEL} and {has} in the model. Pass the model that was trained."
            )
    set_values(state, weights)
    if isinstance(model, Net):
        model.initialized = True
    fields: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in about["input"].items()}
    preparation = Preparation(**fields)
    run = Run(model, tuple(about["classes"]), preparation, tuple(View(*view) for view in about["views"]), folder)
    run.result = result
    return run


def load_run(path: StrPath, model: Model | None = None) -> Run:
    """The run that `fit` saved in the folder `path`. For a model of your own, pass a new one to take the weights."""
    folder = Path(path).expanduser()
    return rebuild(folder, read_run(folder), model)

"""A trained model, and what it can do."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tinygrad import Tensor
from tinygrad.nn.state import get_state_dict

from extra.data.collate import to_numpy
from extra.data.dataset import Array, Dataset
from extra.errors import TrainingError, UsageError
from extra.nets.contract import Model, contract
from extra.nets.families import FAMILIES, RECIPES_FAMILY
from extra.runtime import parts
from extra.runtime.randomness import RandomStream
from extra.runtime.turns import turn
from extra.system.files import StrPath
from extra.trainer import new_images, scoring
from extra.trainer.calibration import probabilities
from extra.trainer.evaluate import PLAIN, Evaluator, Logits, View
from extra.trainer.preparation import Preparation, as_images
from extra.trainer.runs import saved, sealed
from extra.trainer.runs.folder import METRICS
from extra.trainer.weights import set_values, values_of


class Prediction(NamedTuple):
    name: str
    probability: float


class Run:
    """What `fit` and `load_run` return: the `model`, its `classes`, its folder `path`, and result.json as `result`.

    run = load_run("pets")
    [(name, probability)] = run.predict("pet.png")[0]
    """

    def __init__(
        self, model: Model, classes: tuple[str, ...], preparation: Preparation, views: tuple[View, ...], path: Path
    ) -> None:
        self.model, self.classes, self.path = model, classes, path
        self.result: dict[str, Any] = {}
        self.temperature = 1.0  # by which `predict` divides the logits
        self._preparation, self._views = preparation, views
        self._evaluator = Evaluator(model, preparation, len(classes))
        self._history: list[dict[str, Any]] | None = None

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl: `[row["loss"] for row in run.history]`."""
        if self._history is None:
            path = self.path / METRICS
            try:
                self._history = list(map(json.loads, sealed.read_bytes(path).splitlines() if path.exists() else []))
            except ValueError:
                raise saved.damaged(path, "a line is not JSON") from None
        return self._history

    def _logits(self, pieces: Iterable[Array], tta: bool) -> Iterator[Logits]:
        for piece in pieces:
            if piece.dtype == np.uint8 and self._preparation.dtype != "uint8":
                raise UsageError(
                    "The model was trained on floats, so it takes no uint8 images or files. Prepare them likewise."
                )
            found = next(self._evaluator.logits([piece], self._views if tta else PLAIN))
            if not np.isfinite(found.blended).all():
                raise TrainingError(
                    f"The model of {self.path} gives NaN or infinite logits. Check the images for NaN or huge values; "
                    "if they are sound, the model is damaged, so copy the run again."
                )
            yield found

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row of logits for each NCHW image. Images of the training set's type are normalised as they were then.

        run.logits(data.test.x, tta=True).argmax(1)
        """
        images, size = as_images(x, "The images"), self._evaluator.batch_size
        if images.shape[1:] != self._preparation.shape:
            raise UsageError(
                f"The images are {images.shape[1:]}. Bring them to {self._preparation.shape}, or use predict."
            )
        pieces = (images[start : start + size] for start in range(0, len(images), size))
        found = [piece.blended for piece in self._logits(pieces, tta)]
        return np.concatenate(found) if found else np.empty((0, len(self.classes)), np.float32)

    def prepare(self, image: StrPath | Image.Image | Array | Tensor) -> Array:
        """One image as CHW of the model's shape, by the rule that training followed. Arrays are CHW, HWC or HW.

        run.logits(run.prepare("pet.png")[None])
        """
        return new_images.prepare(image, self._preparation)

    def predict(self, images: Any, top: int = 1) -> list[list[Prediction]]:
        """For each image, its `top` classes with their probabilities, the likeliest first. It uses test-time views.

            for name, probability in run.predict(["a.jpg", "b.jpg"], top=3)[0]: ...

        `images` is a list of paths, Pillow images or arrays, an array with four axes, or one image alone.
        """
        new_images.check_top(top)
        images = to_numpy(images) if isinstance(images, Tensor) else images
        alone = isinstance(images, str | os.PathLike | Image.Image) or new_images.is_one(images, self._preparation)
        pieces = new_images.stacked([images] if alone else images, self._preparation, self._evaluator.batch_size)
        return [
            [Prediction(self.classes[label], float(row[label])) for label in np.argsort(-row, kind="stable")[:top]]
            for piece in self._logits(pieces, tta=True)
            for row in probabilities(piece.blended, self.temperature)
        ]

    def evaluate(self, data: Dataset | Any) -> dict[str, Any]:
        """Scores a Dataset's `test`, else `val`, else `train`, or a pair of images and labels, with test-time views.

            run.evaluate(load("more-pets"))["accuracy"]

        Returns `images`, `accuracy`, its 95% `interval`, `balanced_accuracy`, `per_class` with each class's accuracy,
        `uneven_classes` and `split`. A Dataset's classes are matched to the run's by name.
        """
        split, images, labels = new_images.labelled(data, self.classes)
        pieces = (new_images.fitted(piece, self._preparation) for piece in images.pieces(self._evaluator.batch_size))
        answers = scoring.Answers.of(scoring.with_bar(self._logits(pieces, tta=True), len(images)), self.temperature)
        return {"split": split} | scoring.score(answers.said, labels, self.classes)

    def export(self, path: StrPath) -> Path:
        """Writes the model as one ONNX file, whose `probabilities` of some `images` are those of `predict`.

        run.export("pets.onnx")
        """
        from extra.nets.export import export

        form = {key: getattr(self._preparation, key) for key in ("shape", "dtype", "mean", "std", "rule")}
        return export(self.model, path, classes=self.classes, views=self._views, temperature=self.temperature, **form)

    def _contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """What model.safetensors holds."""
        offered = contract(self.model)
        return values_of(self.model), {
            "family": offered.family,
            "architecture": offered.architecture,
            "origin": offered.origin,
            "classes": self.classes,
            "input": self._preparation.to_json(),
            "views": self._views,
            "temperature": self.temperature,
        }

    def __repr__(self) -> str:
        found = self.result
        score = f", {scoring.in_words(found, found['test_images'], found['scored_on'])}" if found else ""
        return f"Run({str(self.path)!r}, {len(self.classes)} classes{score})"

    def _repr_html_(self) -> str:
        from extra.trainer.report.notebook import summary

        return summary(self.path, self.classes, self.result, self.history)


def _new_model(folder: Path, about: dict[str, Any]) -> Model:
    family = about.get("family", RECIPES_FAMILY)
    if about["architecture"] is None or family not in FAMILIES:
        raise UsageError(
            f"{folder} holds a model of your own. In Python, pass a new one: load_run(path, model=YourModel())."
        )
    with RandomStream(0).in_use():
        model = FAMILIES[family](**about["architecture"])
    contract(model).origin = about.get("origin")
    return model


def rebuild(folder: Path, found: saved.Saved, model: Model | None) -> Run:
    result, weights, about = found
    try:
        classes, views = tuple(about["classes"]), tuple(View(*view) for view in about["views"])
        preparation, temperature = Preparation.from_json(about["input"]), float(about.get("temperature", 1))
        net = _new_model(folder, about) if model is None else model
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise saved.damaged(folder / saved.MODEL, f"its metadata is wrong: {error!r}") from None
    state = get_state_dict(net)
    for name in sorted(state.keys() | weights.keys()):
        has, was = (side[name].shape if name in side else "absent" for side in (state, weights))
        if has != was and model is None:
            raise saved.damaged(folder / saved.MODEL, f"{name} is {was}, and should be {has}")
        if has != was:
            raise UsageError(
                f"{name} is {was} in {folder / saved.MODEL} and {has} in the model. Pass the model that was trained."
            )
    set_values(state, weights)
    run = Run(net, classes, preparation, views, folder)
    run.result, run.temperature = result, temperature
    return run


def load_run(path: StrPath, model: Model | None = None) -> Run:
    """Opens the run that `fit` saved in the folder `path`.

    load_run("pets")
    load_run("mine", model=MyModel())  # for a model of your own, pass a new one to take the weights
    """
    parts.require_for_models("Prediction")
    folder = Path(path).expanduser()
    found = saved.read_run(folder)
    with turn():
        return rebuild(folder, found, model)

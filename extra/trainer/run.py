"""A trained model, and what it can do. `ImageRun` and `TextRun` do it, and each leaves the other's methods refused."""

import contextlib
import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from tinygrad import Tensor

from extra.data.dataset import Array
from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.system.files import StrPath
from extra.trainer.report import pages
from extra.trainer.report.reporters import reporter_for
from extra.trainer.runs import files
from extra.trainer.runs.identity import model_code
from extra.trainer.tasks import Task, is_own
from extra.trainer.tasks.task import stored_values

_LEARNT = "learnt_in_a_run"


class NotFiniteError(TrainingError):
    """A model's outputs are NaN or infinite."""


@dataclass(frozen=True, slots=True)  # with no __dict__, tinygrad does not search it for Tensors
class Learnt:
    """What a run leaves on its model, for a run that is given this model to continue with."""

    preparation: Any
    seen: Any  # its training data, where that is recorded


def learnt_by(model: object) -> Learnt | None:
    return getattr(model, _LEARNT, None)


class Run(ABC):
    """What `fit` and `load_run` return: the `model`, its `classes`, its folder `path`, and result.json as `result`.

    run = load_run("pets")
    [(name, probability)] = run.predict("pet.png")[0]
    """

    def __init__(self, model: Model, problem: Task, path: Path, learnt: Learnt) -> None:
        self.model = model
        self.problem = problem  # the `Task`, with the names and the calibration that it has learnt
        self.path = path
        self.result: dict[str, Any] = {}
        with contextlib.suppress(AttributeError):  # a bound method, for one, takes no attribute
            setattr(model, _LEARNT, learnt)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes, tags or numbers."""
        return self.problem.names

    @property
    def task(self) -> str:
        """One of "classes", "tags", "numbers" and "tokens", or the name of a task of your own."""
        return self.problem.name

    @property
    def temperature(self) -> float:
        """By this `predict` divides the logits."""
        return self.problem.temperature

    @functools.cached_property
    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl: `[row["loss"] for row in run.history]`."""
        return files.read_metrics(self.path)

    @abstractmethod
    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row of logits for each NCHW image, which is resized and normalised as the training images were.

            run.logits(data.test.x, tta=True).argmax(1)

        These are the model's own outputs. For numbers they are standardised, and `predict` gives your units.
        A run on text takes rows of up to `context` tokens, and gives the logits of the next token at each position.
        """

    @abstractmethod
    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores a Dataset's `test`, else `val`, else `train`, or a pair of images and labels, with test-time views.

            run.evaluate(load("more-pets"))["accuracy"]

        Returns `split`, `images`, `seen_in_training` and the task's scores, which the manual lists. A Dataset's
        classes, tags or numbers are matched to the run's by name, and its files are read again if it was not loaded as
        the run's images were. A run on text scores the `val` of some `Tokens`, or `windows`, and counts `tokens`.
        """

    # For a run on images

    def not_of_images(self) -> UsageError:
        return UsageError(
            f"The run in {self.path} has learnt text, and this is for runs on images. Use generate or evaluate."
        )

    def prepare(self, image: StrPath | Image.Image | Array | Tensor) -> Array:
        """One image as CHW of the model's shape, by the rule that training followed. Arrays are CHW, HWC or HW.

        run.logits(run.prepare("pet.png")[None])
        """
        raise self.not_of_images()

    def predict(self, images: Any, top: int = 1) -> list[Any]:
        """For each image, its `top` classes with their probabilities, the likeliest first. It uses test-time views.

            for name, probability in run.predict(["a.jpg", "b.jpg"], top=3)[0]: ...

        `images` is a list of paths, Pillow images or arrays, an array with four axes, or one image alone. For tags, an
        image gets those that reach their thresholds. For numbers, it gets a pair of `name` and `value` for each.
        """
        raise self.not_of_images()

    def features(self, images: Any) -> Array:
        """What the head sees of each image, as a float32 row, with no test-time views. It takes what `predict` takes.

        a, b = run.features(["a.jpg", "b.jpg"])
        """
        raise self.not_of_images()

    def export(self, path: StrPath) -> Path:
        """Writes the model as one ONNX file, whose `probabilities` or `values` of some `images` are those of `predict`.

        run.export("pets.onnx")
        """
        raise self.not_of_images()

    # For a run on text

    def not_of_text(self) -> UsageError:
        return UsageError(f"The run in {self.path} has learnt {self.task} of images. Train one on text with train-gpt.")

    @property
    def context(self) -> int:
        """The most tokens that its model reads at a time."""
        raise AttributeError(*self.not_of_text().args)

    def generate(
        self, prompt: str, length: int, *, temperature: float = 1.0, top_k: int | None = None, seed: int = 0
    ) -> str:
        """The text of `length` tokens that follow the prompt. The same seed gives the same text.

            print(run.generate("ROMEO:", 200, temperature=0.8))

        Each token is drawn from the `top_k` likeliest, by their logits over `temperature`. At 0 it is the likeliest.
        """
        raise self.not_of_text()

    # How it is saved and shown

    @functools.cached_property
    def _about_model(self) -> dict[str, Any]:
        """The check of its architecture builds a second model, so this is worked out once."""
        offered = contract(self.model)
        return {
            "family": offered.family,
            "architecture": families.exact_architecture(self.model),
            "origin": offered.origin,
            "model_code": model_code(self.model) or "",
        }

    def to_json(self) -> dict[str, Any]:
        """The metadata of model.safetensors, but for the plan."""
        return self._about_model | {
            "task": self.task,
            "own_task": is_own(self.problem),
            "task_values": stored_values(self.problem),
            "classes": self.classes,
            "temperature": self.temperature,
        }

    def score_in_words(self) -> str:
        return reporter_for(self.problem).result_in_words(self.result) if self.result else "not yet scored"

    def outputs_in_words(self) -> str:
        return f"{len(self.classes)} {self.problem.noun}"

    def __repr__(self) -> str:
        score = f", {self.score_in_words()}" if self.result else ""
        return f"Run({str(self.path)!r}, {self.outputs_in_words()}{score})"

    def _repr_html_(self) -> str:
        outputs = self.outputs_in_words()
        if self.classes:
            outputs += f": {', '.join(self.classes[:20])}{', …' if len(self.classes) > 20 else ''}"
        lines = [outputs, f"The model and report.html are in {self.path}"]
        return pages.run_summary(self.score_in_words(), lines, self.history, reporter_for(self.problem).metric)

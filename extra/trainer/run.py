"""A trained model, and what it can do."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array, Dataset
from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.nets.weights import values_of
from extra.runtime.turns import turn
from extra.system.files import StrPath, write_output, writing_output
from extra.system.options import check_whole
from extra.system.progress import note, progress
from extra.trainer.forward import Forward
from extra.trainer.images import Images
from extra.trainer.inputs import fingerprint_of
from extra.trainer.preparation import Preparation, as_images, looks_unnormalised
from extra.trainer.runs import files
from extra.trainer.seen import Seen
from extra.trainer.tasks import Task, is_own
from extra.trainer.views import MEASURED_IMAGES, PLAIN, Outputs, Views

LARGEST_EXPORT = 2**31 - 2**24  # bytes of weights: a protobuf message holds 2 GiB


class NotFiniteError(TrainingError):
    """A model's outputs are NaN or infinite."""


class Run:
    """What `fit` and `load_run` return: the `model`, its `classes`, its folder `path`, and result.json as `result`.

    run = load_run("pets")
    [(name, probability)] = run.predict("pet.png")[0]
    """

    def __init__(self, model: Model, task: Task, preparation: Preparation, views: Views, path: Path) -> None:
        self.model, self.path = model, path
        self.result: dict[str, Any] = {}
        self._task, self._preparation, self._views = task, preparation, views
        self._forward = Forward.of(model, task, preparation)
        self._seen: Seen | None = None  # the training images, where they are recorded
        self._history: list[dict[str, Any]] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of its classes, tags or numbers."""
        return self._task.names

    @classes.setter
    def classes(self, names: Iterable[str]) -> None:
        self._task.names = tuple(names)

    @property
    def task(self) -> str:
        """One of "classes", "tags", "numbers" and "tokens", or the name of a task of your own."""
        return self._task.name

    @property
    def temperature(self) -> float:
        """By this `predict` divides the logits."""
        return self._task.temperature

    @temperature.setter
    def temperature(self, value: float) -> None:
        self._task.temperature = value

    @property
    def history(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl: `[row["loss"] for row in run.history]`."""
        if self._history is None:
            self._history = files.read_metrics(self.path)
        return self._history

    @property
    def _piece_size(self) -> int:
        return self._forward.piece_size(self._views)

    def _checked(self, pieces: Iterable[Array]) -> Iterator[Array]:
        for number, piece in enumerate(pieces):
            if piece.dtype == np.uint8 and self._preparation.dtype != "uint8":
                raise UsageError(
                    "The model was trained on floats, so it takes no uint8 images or files. Prepare them likewise."
                )
            if number == 0 and self._preparation.dtype == "uint8" and looks_unnormalised(piece):
                note("Floats are taken to be normalised already, but these look like pixels. Pass x.astype('uint8').")
            yield piece

    def _outputs(self, pieces: Iterable[Array], views: Views | None = None) -> Iterator[Outputs]:
        """The one way to a run's answers. They have its own views, unless others are given."""
        for piece in self._checked(pieces):
            outputs = self._forward.viewed(piece, views or self._views, self._task)
            if not np.isfinite(outputs.blended).all():
                raise NotFiniteError(
                    f"The model of {self.path} gives NaN or infinite logits. Check the images for NaN or huge values; "
                    "if they are sound, the model is damaged, so copy the run again."
                )
            yield outputs

    def _scoring(self, images: Images, unprepared: bool = False, views: Views | None = None) -> Iterator[Outputs]:
        """The outputs for a split, with a progress bar."""
        pieces = (self._preparation.batch(piece, unprepared) for piece in images.pieces(self._piece_size))
        with progress("scoring", len(images), "images", delay=1, leave=False) as bar:
            for outputs in self._outputs(pieces, views):
                yield outputs
                bar.update(len(outputs.plain))

    def _views_for_unsure(self, images: Images) -> Views:
        """Its views with thresholds, which are measured on some of these images."""

        def score(views: Views) -> Outputs:
            parts = zip(*self._scoring(images.spread(MEASURED_IMAGES), views=views), strict=True)
            return Outputs(*map(np.concatenate, parts))

        return self._views.with_thresholds(score, self._task.lead)

    def _count_seen(self, images: Images, unprepared: bool = False) -> int | None:
        return None if self._seen is None else int(self._seen.among(images, self._preparation, unprepared).sum())

    def _in_words(self, scores: dict[str, Any] | None = None) -> str:
        """What `evaluate` gave, or else the run's own result, as part of a sentence."""
        scores = scores or self.result | {"images": self.result["test_images"], "split": self.result["scored_on"]}
        seen = scores.get("seen_in_training")
        words = self._task.in_words(scores, scores["images"], scores["split"])
        return f"{words}, of which the run was trained on {seen:,}" if seen else words

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row of logits for each NCHW image, which is resized and normalised as the training images were.

            run.logits(data.test.x, tta=True).argmax(1)

        These are the model's own outputs. For numbers they are standardised, and `predict` gives your units.
        A run on text takes rows of up to `context` tokens, and gives the logits of the next token at each place.
        """
        images, size = as_images(x, "The images"), self._piece_size
        self._preparation.note_resizing(images)
        pieces = (images[start : start + size] for start in range(0, len(images), size))
        rows = [outputs.blended for outputs in self._outputs(pieces, None if tta else PLAIN)]
        return np.concatenate(rows) if rows else np.empty((0, len(self._task.names)), np.float32)

    def prepare(self, image: StrPath | Image.Image | Array | Tensor) -> Array:
        """One image as CHW of the model's shape, by the rule that training followed. Arrays are CHW, HWC or HW.

        run.logits(run.prepare("pet.png")[None])
        """
        return self._preparation.image(image)

    def _blended(self, images: Any) -> Iterator[Array]:
        """The outputs for all that `predict` takes, a piece at a time."""
        return (outputs.blended for outputs in self._outputs(self._preparation.batches(images, self._piece_size)))

    def predict(self, images: Any, top: int = 1) -> list[Any]:
        """For each image, its `top` classes with their probabilities, the likeliest first. It uses test-time views.

            for name, probability in run.predict(["a.jpg", "b.jpg"], top=3)[0]: ...

        `images` is a list of paths, Pillow images or arrays, an array with four axes, or one image alone. For tags, an
        image gets those that reach their thresholds. For numbers, it gets a pair of `name` and `value` for each.
        """
        top = check_whole("top", top, 1)
        return [row for outputs in self._blended(images) for row in self._task.predictions(outputs, top)]

    @functools.cached_property
    def _features(self) -> Forward:
        if not callable(getattr(self.model, "features", None)):
            raise UsageError(
                f"{type(self.model).__name__} does not say what its head sees. Give it a method features(x) that does."
            )
        return Forward.of_features(self.model, self._preparation)

    def features(self, images: Any) -> Array:
        """What the head sees of each image, as a float32 row, with no test-time views. It takes what `predict` takes.

        a, b = run.features(["a.jpg", "b.jpg"])
        """
        forward, shape, dtype = self._features, self._preparation.shape, self._preparation.dtype
        rows = [forward(piece) for piece in self._checked(self._preparation.batches(images, forward.batch_size))]
        return np.concatenate(rows) if rows else forward(np.zeros((1, *shape), dtype))[:0]

    def evaluate(self, data: Dataset | Any) -> dict[str, Any]:
        """Scores a Dataset's `test`, else `val`, else `train`, or a pair of images and labels, with test-time views.

            run.evaluate(load("more-pets"))["accuracy"]

        Returns `split`, `images`, `seen_in_training` and the task's scores, which the manual lists. A Dataset's
        classes, tags or numbers are matched to the run's by name, and its files are read again if it was not loaded as
        the run's images were. A run on text scores the `val` of some `Tokens`, or `windows`, and counts `tokens`.
        """
        task, unprepared = self._task, False
        if isinstance(data, Dataset):
            split: str = next(name for name in ("test", "val", "train") if name in data.splits)
            y = task.matched(Images.of_split(data, split, task).targets, data.classes, data.name)
            is_own = fingerprint_of([data.fingerprint], task) == self.result.get("identity", {}).get("data")
            if not is_own or data.splits[split].x.shape[1:] != self._preparation.shape:
                data, unprepared = self._preparation.dataset(data)
            images = Images.of_split(data, split, task)
        else:
            split, images = "given", Images.of(data, "data", task)
            y = task.matched(images.targets, None, "`data`")
            self._preparation.note_resizing(images.x)
        answers = np.concatenate([task.answers(*outputs) for outputs in self._scoring(images, unprepared)])
        if seen := self._count_seen(images, unprepared):
            note(
                f"The run was trained on {seen:,} of these {len(y):,} images, so this score is too high for new ones. "
                "Score images that it has not seen."
            )
        return {"split": split, "images": len(y), **task.score(answers, y), "seen_in_training": seen}

    def export(self, path: StrPath) -> Path:
        """Writes the model as one ONNX file, whose `probabilities` or `values` of some `images` are those of `predict`.

        run.export("pets.onnx")
        """
        try:
            from extra.nets import export
        except ImportError as error:
            remedy = 'Run pip install ".[onnx]" in tinyfeed\'s folder.'
            raise TrainingError(f"Export needs onnx ({error}). {remedy}") from None
        task, preparation, name = self._task, self._preparation, type(self.model).__name__
        if (target := Path(path).expanduser()).is_dir() or (target.exists() and target.suffix.lower() != ".onnx"):
            raise UsageError(f"{target} exists, and is not an .onnx file. Give a file name that ends in .onnx.")
        if (size := sum(tensor.nbytes() for tensor in get_parameters(self.model))) > LARGEST_EXPORT:
            raise TrainingError(
                f"{name} cannot be exported: it has {size / 2**30:.1f} GiB of weights, and one ONNX file holds 2 GiB. "
                "Choose a smaller model."
            )

        def answer(images: Any) -> Any:
            outputs = self._views.at_once(
                self._forward.call, preparation(images), task.lead, lambda x: x[0].cat(*x[1:])
            )
            return task.values(outputs.blended)

        about = {"task": task.name, "classes": task.names, **self._stored()}
        about["resize"] = {"shape": preparation.shape, **asdict(preparation.rule)}
        try:
            with turn():
                content = export.to_onnx(answer, preparation.shape, preparation.dtype, task.exported, about)
        except export.UnsupportedError as error:
            raise TrainingError(
                f"{name} cannot be exported, since it uses {error}. Write it with the operations that the presets' "
                "net and the pretrained models use, or train one of those."
            ) from None
        with writing_output(target):
            write_output(target, content)
        return target

    def _is_not_for_text(self) -> UsageError:
        return UsageError(f"The run in {self.path} has learnt {self.task} of images. Train one on text with train-gpt.")

    @property
    def context(self) -> int:
        """For a run on text, the most tokens that its model reads at a time."""
        raise AttributeError(*self._is_not_for_text().args)

    def generate(
        self, prompt: str, length: int, *, temperature: float = 1.0, top_k: int | None = None, seed: int = 0
    ) -> str:
        """For a run on text, the text of `length` tokens that follow the prompt. The same seed gives the same text.

            print(run.generate("ROMEO:", 200, temperature=0.8))

        Each token is drawn from the `top_k` likeliest, by their logits over `temperature`. At 0 it is the likeliest.
        """
        return "".join(self._generating(prompt, length, temperature, top_k, seed))

    def _generating(self, prompt: str, length: int, temperature: float, top_k: int | None, seed: int) -> Iterator[str]:
        raise self._is_not_for_text()

    def _speed(self) -> tuple[float, str]:
        """Of its training, and what that counts in each second."""
        return self.result["images_per_second"], "images"

    def _stored(self) -> dict[str, Any]:
        return {name: np.asarray(getattr(self._task, name)).tolist() for name in self._task.stored}

    def _contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """What model.safetensors holds."""
        offered = contract(self.model)
        return values_of(self.model), {
            "family": offered.family,
            "architecture": families.exact_architecture(self.model),
            "origin": offered.origin,
            "task": self._task.name,
            "own_task": is_own(self._task),
            "task_values": self._stored(),
            "classes": self._task.names,
            "temperature": self._task.temperature,
            **self._about_input(),
        }

    def _about_input(self) -> dict[str, Any]:
        return {
            "input": self._preparation.to_json(),
            "views": self._views.each,
            "views_threshold": self._views.threshold,
            "shift_threshold": self._views.shift_threshold,
            **(self._seen.to_json(self._preparation) if self._seen else {"trained_on": None}),
        }

    def __repr__(self) -> str:
        score = f", {self._in_words()}" if self.result else ""
        return f"Run({str(self.path)!r}, {self._outputs_in_words()}{score})"

    def _outputs_in_words(self) -> str:
        return f"{len(self._task.names)} {self._task.noun}"

    def _repr_html_(self) -> str:
        from extra.trainer.report.pages import run_summary

        names, score = self._task.names, self._in_words() if self.result else "not yet scored"
        listed = f"{self._outputs_in_words()}{': ' * bool(names)}{', '.join(names[:20])}{', …' * (len(names) > 20)}"
        return run_summary(
            score, [listed, f"The model and report.html are in {self.path}"], self.history, self._task.followed
        )


class Scored(NamedTuple):
    """A run whose model is saved, and what its data says of it."""

    run: Run
    scores: dict[str, Any]  # for result.json
    near_chance: str | None  # a clause that says so, if it is little better than guessing
    check: str  # what to look at in that case
    report: Callable[[], str]  # its own part of report.html

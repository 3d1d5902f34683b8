"""A trained model, and what it can do."""

import copy
import functools
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tinygrad import Tensor
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.data.dataset import Array, Dataset
from extra.errors import TrainingError, UsageError
from extra.nets import families
from extra.nets.contract import Model, contract
from extra.nets.weights import set_values, values_of
from extra.runtime import parts
from extra.runtime.turns import turn
from extra.system.files import StrPath, write_output, writing_output
from extra.system.options import check_whole
from extra.system.progress import note, progress
from extra.trainer.forward import Forward
from extra.trainer.images import Images
from extra.trainer.inputs import fingerprint_of
from extra.trainer.preparation import Preparation, as_images, looks_unnormalised
from extra.trainer.runs import files
from extra.trainer.runs.identity import MODEL_CODE, model_code, predates_0_3
from extra.trainer.seen import Seen
from extra.trainer.tasks import DEFAULT_TASK, TASKS, Task, is_own, task_named
from extra.trainer.views import MEASURED_IMAGES, PLAIN, Outputs, View, Views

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
        """One of "classes", "tags" and "numbers", or the name of a task of your own."""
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
        the run's images were.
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
            "input": self._preparation.to_json(),
            "views": self._views.each,
            "views_threshold": self._views.threshold,
            "shift_threshold": self._views.shift_threshold,
            **(self._seen.to_json(self._preparation) if self._seen else {"trained_on": None}),
        }

    def __repr__(self) -> str:
        score = f", {self._in_words()}" if self.result else ""
        return f"Run({str(self.path)!r}, {len(self._task.names)} {self._task.noun}{score})"

    def _repr_html_(self) -> str:
        from extra.trainer.report.pages import run_summary

        names, score = self._task.names, self._in_words() if self.result else "not yet scored"
        listed = f"{len(names)} {self._task.noun}: {', '.join(names[:20])}{', …' * (len(names) > 20)}"
        return run_summary(
            score, [listed, f"The model and report.html are in {self.path}"], self.history, self._task.followed
        )


def _new_model(folder: Path, about: dict[str, Any]) -> Model:
    family = about.get("family", families.RECIPES_FAMILY)
    if about["architecture"] is None or family not in families.FAMILIES:
        raise UsageError(
            f"{folder} holds a model of your own. In Python, pass a new one: load_run(path, model=YourModel())."
        )
    model = families.build(family, about["architecture"])
    contract(model).origin = about.get("origin")
    return model


def _saved_preparation(saved: files.Saved) -> Preparation:
    """Version 0.2 recorded a pretrained model's rule for arrays too, though it never cropped them."""
    preparation, built = Preparation.from_json(saved.about["input"]), saved.about["architecture"] or {}
    if "task" in saved.about or saved.about["input"].get("rule") != built.get("rule", {}):
        return preparation
    if preparation.shape[1:] == (built["size"],) * 2 and saved.result.get("dataset") != "arrays":
        return preparation
    return replace(preparation, rule=replace(preparation.rule, crop=None))


def _saved_task(folder: Path, about: dict[str, Any], given: object) -> Task:
    name = about.get("task", DEFAULT_TASK)
    if given is None and about.get("own_task"):
        raise UsageError(f"{folder} is a run of a task of your own. In Python, pass it: load_run(path, task={name}()).")
    if given is None and name not in list(TASKS):
        raise TrainingError(f"{folder} is a run of the task {name!r}, which this tinyfeed lacks. Upgrade tinyfeed.")
    if (task := copy.copy(task_named(name if given is None else given))).name != name:
        raise UsageError(
            f"{folder} is a run of the task {name!r}, and not of {task.name!r}. Pass the one that it learnt."
        )
    with files.reading_fields(folder / files.MODEL):
        task.names, task.temperature = tuple(about["classes"]), float(about.get("temperature", 1))
        vars(task).update({key: about["task_values"][key] for key in task.stored})
    return task


def rebuild(folder: Path, saved: files.Saved, model: Model | None, task: object = None) -> Run:
    result, weights, about = saved
    task = _saved_task(folder, about, task)
    with files.reading_fields(folder / files.MODEL):
        net = _new_model(folder, about) if model is None else model
        thresholds = about.get("views_threshold"), about.get("shift_threshold")
        views = Views(tuple(View(*view) for view in about["views"]), *thresholds)
        run = Run(net, task, _saved_preparation(saved), views, folder)
        run._seen = Seen.from_json(about, run._preparation)
    if result:
        with files.reading_fields(folder / files.RESULT):
            run.result = result
            run._in_words()
    state = get_state_dict(net)
    for name in sorted(state.keys() | weights.keys()):
        has, was = (side[name].shape if name in side else "absent" for side in (state, weights))
        if has != was and model is None:
            raise files.damaged(folder / files.MODEL, f"{name} is {was}, and should be {has}")
        if has != was:
            raise UsageError(
                f"{name} is {was} in {folder / files.MODEL} and {has} in the model. Pass the model that was trained."
            )
    identity = result.get("identity")
    if model and identity and not predates_0_3(identity) and identity.get(MODEL_CODE) != model_code(net):
        note(f"The model's code or settings are not those that {folder} was trained with, so its answers may differ.")
    set_values(net, weights)
    contract(net).trained_for(task.names)
    return run


def load_run(path: StrPath, model: Model | None = None, *, task: Task | str | None = None) -> Run:
    """Opens the run that `fit` saved in the folder `path`.

    load_run("pets")
    load_run("mine", model=MyModel())  # for a model of your own, pass a new one to take the weights
    load_run("mine", model=MyModel(), task=MyTask())  # and likewise a task of your own
    """
    parts.require_for_models("Prediction")
    folder = Path(path).expanduser()
    saved = files.read_run(folder)
    with turn():
        return rebuild(folder, saved, model, task)

"""A trained model, and what it can do."""

import base64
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
from extra.trainer.inputs import Images, fingerprint_of, image_hashes
from extra.trainer.preparation import Preparation, as_images, looks_unnormalised
from extra.trainer.runs import files
from extra.trainer.runs.identity import MODEL_CODE, model_code, predates_0_3
from extra.trainer.tasks import DEFAULT_TASK, TASKS, Task
from extra.trainer.views import MEASURED_IMAGES, PLAIN, Outputs, View, Views

LARGEST_EXPORT = 2**31 - 2**24  # bytes of weights: a protobuf message holds 2 GiB
MOST_RECORDED = 8_000_000  # training images whose hashes fit in the 100 MB of a safetensors header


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
        self._trained_on: Array | None = None  # the hashes of the training images, where they are recorded
        self._history: list[dict[str, Any]] | None = None

    @property
    def classes(self) -> tuple[str, ...]:
        return self._task.names

    @classes.setter
    def classes(self, names: Iterable[str]) -> None:
        self._task.names = tuple(names)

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

    def _outputs(self, pieces: Iterable[Array], views: Views | None = None) -> Iterator[Outputs]:
        """The one way to a run's answers. They have its own views, unless others are given."""
        for number, piece in enumerate(pieces):
            if piece.dtype == np.uint8 and self._preparation.dtype != "uint8":
                raise UsageError(
                    "The model was trained on floats, so it takes no uint8 images or files. Prepare them likewise."
                )
            if number == 0 and self._preparation.dtype == "uint8" and looks_unnormalised(piece):
                note("Floats are taken to be normalised already, but these look like pixels. Pass x.astype('uint8').")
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

    def _hashes(self, images: Images, unprepared: bool = False) -> Array:
        pieces = (self._preparation.batch(piece, unprepared) for piece in images.pieces())
        return np.frombuffer(b"".join(image_hashes(pieces)), "<u8")

    def _count_seen(self, images: Images, unprepared: bool = False) -> int | None:
        if self._trained_on is None:
            return None
        return int(np.isin(self._hashes(images, unprepared), self._trained_on).sum())

    def _in_words(self, scores: dict[str, Any] | None = None) -> str:
        """What `evaluate` gave, or else the run's own result, as part of a sentence."""
        scores = scores or self.result | {"images": self.result["test_images"], "split": self.result["scored_on"]}
        seen = scores.get("seen_in_training")
        words = self._task.in_words(scores, scores["images"], scores["split"])
        return f"{words}, of which the run was trained on {seen:,}" if seen else words

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        """A row of logits for each NCHW image, which is resized and normalised as the training images were.

        run.logits(data.test.x, tta=True).argmax(1)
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

    def predict(self, images: Any, top: int = 1) -> list[list[Any]]:
        """For each image, its `top` classes with their probabilities, the likeliest first. It uses test-time views.

            for name, probability in run.predict(["a.jpg", "b.jpg"], top=3)[0]: ...

        `images` is a list of paths, Pillow images or arrays, an array with four axes, or one image alone.
        """
        top, pieces = check_whole("top", top, 1), self._preparation.batches(images, self._piece_size)
        return [row for outputs in self._outputs(pieces) for row in self._task.predictions(outputs.blended, top)]

    def evaluate(self, data: Dataset | Any) -> dict[str, Any]:
        """Scores a Dataset's `test`, else `val`, else `train`, or a pair of images and labels, with test-time views.

            run.evaluate(load("more-pets"))["accuracy"]

        Returns `split`, `images`, `accuracy`, its 95% `interval`, `balanced_accuracy`, `per_class`, `uneven_classes`
        and `seen_in_training`. A Dataset's classes are matched to the run's by name, and its files are read again if
        it was not loaded as the run's images were.
        """
        task, unprepared = self._task, False
        if isinstance(data, Dataset):
            split: str = next(name for name in ("test", "val", "train") if name in data.splits)
            y = task.matched(Images.of(data.splits[split], split, task).targets, data.classes, data.name)
            is_own = fingerprint_of([data.fingerprint], task) == self.result.get("identity", {}).get("data")
            if not is_own or data.splits[split].x.shape[1:] != self._preparation.shape:
                data, unprepared = self._preparation.dataset(data)
            images = Images.of(data.splits[split], split, task)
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
        """Writes the model as one ONNX file, whose `probabilities` of some `images` are those of `predict`.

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

        about = {task.noun: task.names, "resize": {"shape": preparation.shape, **asdict(preparation.rule)}}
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

    def _contents(self) -> tuple[dict[str, Array], dict[str, Any]]:
        """What model.safetensors holds."""
        offered, hashes = contract(self.model), np.asarray(self._trained_on)
        recorded = self._trained_on is not None and len(hashes) <= MOST_RECORDED
        return values_of(self.model), {
            "family": offered.family,
            "architecture": families.exact_architecture(self.model),
            "origin": offered.origin,
            "task": self._task.name,
            "classes": self._task.names,
            "temperature": self._task.temperature,
            "input": self._preparation.to_json(),
            "views": self._views.each,
            "views_threshold": self._views.threshold,
            "shift_threshold": self._views.shift_threshold,
            "trained_on": base64.b64encode(hashes.tobytes()).decode() if recorded else None,
        }

    def __repr__(self) -> str:
        score = f", {self._in_words()}" if self.result else ""
        return f"Run({str(self.path)!r}, {len(self._task.names)} {self._task.noun}{score})"

    def _repr_html_(self) -> str:
        from extra.trainer.report.pages import run_summary

        names, score = self._task.names, self._in_words() if self.result else "not yet scored"
        listed = f"{len(names)} {self._task.noun}: {', '.join(names[:20])}{', …' * (len(names) > 20)}"
        return run_summary(
            score, [listed, f"The model and report.html are in {self.path}"], self.history, self._task.metric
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


def rebuild(folder: Path, saved: files.Saved, model: Model | None) -> Run:
    result, weights, about = saved
    if (kind := about.get("task", DEFAULT_TASK)) not in list(TASKS):
        raise TrainingError(f"{folder} is a run of the task {kind!r}, which this tinyfeed lacks. Upgrade tinyfeed.")
    with files.reading_fields(folder / files.MODEL):
        task = TASKS[kind](about["classes"], float(about.get("temperature", 1)))
        net = _new_model(folder, about) if model is None else model
        thresholds = about.get("views_threshold"), about.get("shift_threshold")
        views = Views(tuple(View(*view) for view in about["views"]), *thresholds)
        run = Run(net, task, _saved_preparation(saved), views, folder)
        if about.get("trained_on") is not None:
            run._trained_on = np.frombuffer(base64.b64decode(about["trained_on"]), "<u8")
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


def load_run(path: StrPath, model: Model | None = None) -> Run:
    """Opens the run that `fit` saved in the folder `path`.

    load_run("pets")
    load_run("mine", model=MyModel())  # for a model of your own, pass a new one to take the weights
    """
    parts.require_for_models("Prediction")
    folder = Path(path).expanduser()
    saved = files.read_run(folder)
    with turn():
        return rebuild(folder, saved, model)

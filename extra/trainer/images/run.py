"""A model that was trained on images. `Run` describes its public methods."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tinygrad import Tensor
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array, Dataset
from extra.errors import TrainingError, UsageError, importing_extra
from extra.nets.contract import Model
from extra.runtime.turns import turn
from extra.system.files import StrPath, write_output, writing_output
from extra.system.options import check_whole
from extra.system.progress import note, progress
from extra.trainer.images.forward import Forward
from extra.trainer.images.preparation import Preparation, as_images
from extra.trainer.images.rows import Images
from extra.trainer.images.seen import Seen
from extra.trainer.images.splits import fingerprint_of
from extra.trainer.images.views import PLAIN, Outputs, View, Views
from extra.trainer.run import Learnt, NotFiniteError, Run
from extra.trainer.tasks.task import Task, stored_values

LARGEST_EXPORT = 2**31 - 2**24  # bytes of weights: a protobuf message holds 2 GiB


class ImageRun(Run):
    def __init__(
        self, model: Model, problem: Task, path: Path, preparation: Preparation, views: Views, seen: Seen | None
    ) -> None:
        super().__init__(model, problem, path, Learnt(preparation, seen))
        self.preparation = preparation
        self.views = views
        self.seen = seen  # the training images, where they are recorded
        self._forward = Forward.of(model, problem, preparation)

    @classmethod
    def from_json(cls, model: Model, problem: Task, path: Path, about: dict[str, Any]) -> "ImageRun":
        preparation = Preparation.from_json(about["input"])
        views = Views(tuple(View(*view) for view in about["views"]), about["views_threshold"], about["shift_threshold"])
        return cls(model, problem, path, preparation, views, Seen.from_json(about, preparation))

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "views": self.views.each,
            "views_threshold": self.views.threshold,
            "shift_threshold": self.views.shift_threshold,
            **(self.seen.to_json(self.preparation) if self.seen else {"trained_on": None}),
        }

    @property
    def _piece_size(self) -> int:
        return self._forward.piece_size(self.views)

    def _checked(self, piece: Array) -> Array:
        if piece.dtype == np.uint8 and self.preparation.dtype != "uint8":
            raise UsageError(
                "The model was trained on floats, so it takes no uint8 images or files. Prepare them likewise."
            )
        return piece

    def _outputs(self, pieces: Iterable[Array], views: Views | None = None) -> Iterator[Outputs]:
        """The one way to a run's answers. They have its own views, unless others are given."""
        for piece in pieces:
            outputs = self._forward.viewed(self._checked(piece), views or self.views, self.problem)
            if not np.isfinite(outputs.blended).all():
                raise NotFiniteError(
                    f"The model of {self.path} gives NaN or infinite logits. Check the images for NaN or huge values; "
                    "if they are sound, the model is damaged, so copy the run again."
                )
            yield outputs

    def outputs_of_split(
        self, images: Images, unprepared: bool = False, views: Views | None = None
    ) -> Iterator[Outputs]:
        """A piece at a time, with a progress bar."""
        pieces = (self.preparation.batch(piece, unprepared) for piece in images.pieces(self._piece_size))
        with progress("scoring", len(images), "images", delay=1, leave=False) as bar:
            for outputs in self._outputs(pieces, views):
                yield outputs
                bar.update(len(outputs.plain))

    def outputs_of(self, images: Any) -> Iterator[Array]:
        """For all that `predict` takes, a piece at a time."""
        return (outputs.blended for outputs in self._outputs(self.preparation.batches(images, self._piece_size)))

    def count_seen(self, images: Images, unprepared: bool = False) -> int | None:
        return None if self.seen is None else int(self.seen.among(images, self.preparation, unprepared).sum())

    def logits(self, x: Array | Tensor, tta: bool = False) -> Array:
        images = as_images(x, "The images")
        size = self._piece_size
        self.preparation.note_resizing(images)
        pieces = (images[start : start + size] for start in range(0, len(images), size))
        rows = [outputs.blended for outputs in self._outputs(pieces, None if tta else PLAIN)]
        return np.concatenate(rows) if rows else np.empty((0, len(self.classes)), np.float32)

    def prepare(self, image: StrPath | Image.Image | Array | Tensor) -> Array:
        return self.preparation.image(image)

    def predict(self, images: Any, top: int = 1) -> list[Any]:
        top = check_whole("top", top, 1)
        return [row for outputs in self.outputs_of(images) for row in self.problem.predictions(outputs, top)]

    @functools.cached_property
    def _features(self) -> Forward:
        if not callable(getattr(self.model, "features", None)):
            raise UsageError(
                f"{type(self.model).__name__} does not say what its head sees. Give it a method features(x) that does."
            )
        return Forward.of_features(self.model, self.preparation)

    def features(self, images: Any) -> Array:
        forward = self._features
        rows = [forward(self._checked(piece)) for piece in self.preparation.batches(images, forward.batch_size)]
        if not rows:
            return forward(np.zeros((1, *self.preparation.shape), self.preparation.dtype))[:0]
        return np.concatenate(rows)

    def evaluate(self, data: Any) -> dict[str, Any]:
        task = self.problem
        unprepared = False
        if isinstance(data, Dataset):
            split: str = next(name for name in ("test", "val", "train") if name in data.splits)
            y = task.matched(Images.of_split(data, split, task).targets, data.classes, data.name)
            is_own = fingerprint_of([data.fingerprint], task) == self.result.get("identity", {}).get("data")
            if not is_own or data.splits[split].x.shape[1:] != self.preparation.shape:
                data, unprepared = self.preparation.dataset(data)
            images = Images.of_split(data, split, task)
        else:
            split = "given"
            images = Images.of(data, "data", task)
            y = task.matched(images.targets, None, "`data`")
            self.preparation.note_resizing(images.x)
        answers = np.concatenate([task.answers(*outputs) for outputs in self.outputs_of_split(images, unprepared)])
        seen = self.count_seen(images, unprepared)
        if seen:
            note(
                f"The run was trained on {seen:,} of these {len(y):,} images, so this score is too high for new ones. "
                "Score images that it has not seen."
            )
        return {"split": split, "images": len(y), **task.score(answers, y), "seen_in_training": seen}

    def _exported_answer(self, images: Any) -> Any:
        """What `predict` gives, as one graph."""
        x = self.preparation(images)
        outputs = self.views.at_once(self._forward.call, x, self.problem.margin, lambda each: each[0].cat(*each[1:]))
        return self.problem.values(outputs.blended)

    def export(self, path: StrPath) -> Path:
        with importing_extra("onnx", "Export", TrainingError):
            from extra.nets import export
        target = Path(path).expanduser()
        if target.is_dir() or (target.exists() and target.suffix.lower() != ".onnx"):
            raise UsageError(f"{target} exists, and is not an .onnx file. Give a file name that ends in .onnx.")
        name = type(self.model).__name__
        size = sum(tensor.nbytes() for tensor in get_parameters(self.model))
        if size > LARGEST_EXPORT:
            raise TrainingError(
                f"{name} cannot be exported: it has {size / 2**30:.1f} GiB of weights, and one ONNX file holds 2 GiB. "
                "Choose a smaller model."
            )
        shape = self.preparation.shape
        about = {"task": self.task, "classes": self.classes, **stored_values(self.problem)}
        about["resize"] = {"shape": shape, **asdict(self.preparation.rule)}
        try:
            with turn():
                content = export.to_onnx(
                    self._exported_answer, shape, self.preparation.dtype, self.problem.exported, about
                )
        except export.UnsupportedError as error:
            raise TrainingError(
                f"{name} cannot be exported, since it uses {error}. Write it with the operations that the presets' "
                "net and the pretrained models use, or train one of those."
            ) from None
        with writing_output(target):
            write_output(target, content)
        return target

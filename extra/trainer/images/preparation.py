"""The one way from a file, an array or a Dataset to a model's input. Training and every answer go through it."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tinygrad import Tensor

from extra import augment
from extra.data import images as pictures
from extra.data.collate import to_numpy
from extra.data.dataset import Array, Dataset, Files, Split, with_groups
from extra.data.images import DEFAULT_RULE, Rule, Shape
from extra.data.normalization import Normalization
from extra.errors import DatasetError, UsageError
from extra.system.progress import note
from extra.trainer.images.pixels import from_floats, pixel_scale


def as_images(x: Any, what: str) -> Array:
    images = to_numpy(x)
    if images.ndim != 4:
        flat = {784: "1, 28, 28", 3072: "3, 32, 32"}.get(int(np.prod(images.shape[1:])), "channels, height, width")
        raise UsageError(f"{what} have the shape {images.shape}, not NCHW. Pass x.reshape(-1, {flat}).")
    if images.dtype.kind not in "uif":
        raise UsageError(f"{what} are {images.dtype}. Convert them to uint8 (0..255) or to normalised float32.")
    return images


def _in_words(shape: Shape) -> str:
    return " x ".join(map(str, shape))


def read_again(data: Dataset, shape: Shape | None, rule: Rule) -> Dataset | None:
    """The set with its own labels and new pixels from its files, or None if it has no files or they have changed."""
    loaded = {id(x): name for name, x in data.files.pixels.items()} if data.files else {}
    origins = {name: loaded.get(id(split.x), "") for name, split in data.splits.items()}
    if not data.files or not all(origins.values()) or (new := data.files.read(shape, rule)) is None:
        return None
    if any(len(new.splits[name].x) != len(x) for name, x in data.files.pixels.items()):
        return None
    splits: dict[str, Any] = {
        name: with_groups(Split(new.splits[origins[name]].x, y), data.groups.get(name))
        for name, (_, y) in data.splits.items()
    }
    changed = {field: getattr(new, field) for field in ("rule", "mean", "std", "fingerprint")}
    files = Files(
        {name: split.x for name, split in splits.items()}, shape is not None, functools.partial(read_again, data)
    )
    aspects = {name: new.aspects[origin] for name, origin in origins.items() if origin in new.aspects}
    return replace(data, **splits, **changed, aspects=aspects, files=files)


@dataclass(frozen=True)
class Preparation:
    """What a model expects of its images, and how any others are brought to that. It is saved with the weights."""

    shape: tuple[int, ...]  # channels, height, width
    dtype: str  # "uint8", or "float32" for all others
    mean: tuple[float, ...] | None  # None if the images were taken as they are
    std: tuple[float, ...] | None  # with three of each, a grey image comes out with three channels
    rule: Rule = DEFAULT_RULE  # by which the training images were made

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preparation":
        fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
        return cls(**fields | {"rule": Rule(**saved["rule"])})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    # From anything to pixels, on the host

    def cast(self, x: Array) -> Array:
        """Gives uint8 or float32, since not every backend has the other types."""
        if x.dtype.kind == "f" and self.dtype == "uint8":
            return from_floats(x, self.normalization)
        if x.dtype.kind == "f" or (self.dtype != "uint8" and x.dtype != np.uint8):
            return x.astype(np.float32, copy=False)
        if x.dtype.kind != "b" and not pixel_scale(x):
            raise UsageError(f"The images are {x.dtype}, from {x.min()} to {x.max()}. Give pixels of 0..255.")
        return x.astype(np.uint8, copy=False)

    def image(self, image: Any, unprepared: bool = False) -> Array:
        """A file, a Pillow image, or an array as CHW, HWC or HW. One of the model's size is taken as it is.

        An `unprepared` array is put through the rule even so, which may crop it.
        """
        if isinstance(image, Image.Image):
            return pictures.to_pixels(image, self.shape, rule=self.rule, shrink=False)
        if isinstance(image, str | os.PathLike):
            try:
                with pictures.opened(Path(image).expanduser().read_bytes()) as opened:
                    return pictures.to_pixels(opened, self.shape, rule=self.rule)
            except (OSError, pictures.UnreadableError) as error:
                reason = getattr(error, "strerror", None) or error
                raise DatasetError(f"Cannot read {image}: {reason}. Give a whole image file.") from None
        x = self.cast(to_numpy(image))
        channels, *sides = self.shape
        x = x[None] if x.ndim == 2 else x
        if x.ndim == 3 and len(x) != channels and x.shape[2] <= 4 and list(x.shape[1:]) != sides:
            x = x.transpose(2, 0, 1)
        if x.ndim == 3 and channels != len(x) <= 4 and x.dtype == np.uint8:
            picture = Image.fromarray(x[0] if len(x) == 1 else x.transpose(1, 2, 0))
            x = pictures.to_pixels(picture, (channels, *x.shape[1:]), rule=Rule(ground=self.rule.ground))
        if x.ndim != 3 or len(x) != channels:
            raise UsageError(
                f"An image is {x.dtype}{list(x.shape)}. Give uint8 as HW, HWC or CHW, or {channels} channels."
            )
        return x if x.shape == self.shape and not unprepared else pictures.resize(x[None], *sides, rule=self.rule)[0]

    def batch(self, x: Array, unprepared: bool = False) -> Array:
        """NCHW arrays of any size and type."""
        x = self.cast(x)
        if x.shape[1:] == self.shape and not unprepared:
            return x
        return np.stack([self.image(image, unprepared) for image in x])

    def batches(self, images: Any, size: int) -> Iterator[Array]:
        """All that `Run.predict` takes, `size` images at a time."""
        images = to_numpy(images) if isinstance(images, Tensor) else images
        if isinstance(images, np.ndarray) and images.ndim == 4:
            yield from (self.batch(images[start : start + size]) for start in range(0, len(images), size))
            return
        alone = isinstance(images, str | os.PathLike | Image.Image) or self._is_one(images)
        listed: Iterable[Any] = [images] if alone else images
        prepared = map(self.image, listed)
        kinds = set[bool]()
        while piece := list(itertools.islice(prepared, size)):
            kinds |= {image.dtype == np.uint8 for image in piece}
            if len(kinds) > 1:
                raise UsageError("Some images are pixels and some are normalised floats. Give one kind in a call.")
            yield np.stack(piece)

    def _is_one(self, images: Any) -> bool:
        """Whether it is an array of one image. With three axes it may also be several grey ones of the model's size."""
        if not isinstance(images, np.ndarray) or images.ndim > 3 or images.dtype.kind not in "uifb":
            return False
        if images.shape[1:] != self.shape[1:] or images.shape == self.shape:
            return True
        if len(images) == 3:
            note(
                f"An array of {images.shape} is taken for three grey images. Pass one colour image in a list: [image]."
            )
        return False

    def dataset(self, data: Dataset) -> tuple[Dataset, bool]:
        """The set as it must be loaded for this model, and whether its pixels are still unprepared.

        Pixels that were resized once would give other answers than their files do, so those are read again.
        """
        x = next(iter(data.splits.values())).x
        rule = replace(self.rule, settled=True)
        alike = x.shape[2:] == self.shape[1:] and replace(data.rule, settled=True) == rule
        if data.paths:  # grey pictures give the same pixels whether they gain their channels before or after
            alike &= x.shape[1] <= self.shape[0]
        elif data.files and data.files.resized:  # which makes floats of any type but uint8
            alike &= x.dtype == np.uint8 or self.dtype != "uint8"
        if alike:
            return data, False
        loaded = f"{data.name} is loaded as {_in_words(x.shape[1:])}"
        if x.shape[1:] == self.shape:
            loaded += " by another rule"
        if data.files and not data.paths and not data.files.resized:
            note(f"{loaded}. It has no picture files, so its pixels are resized to {_in_words(self.shape)}.")
            return data, True
        if again := read_again(data, *((self.shape, rule) if data.paths else (None, DEFAULT_RULE))):
            note(f"{loaded}, so its files are read again, for pixels of {_in_words(self.shape)} as in training.")
            return again, not data.paths
        note(
            f"{loaded}, and the run takes {_in_words(self.shape)}. It has no files, or they have changed, so its "
            "pixels are used. The score may differ from that of the files, and training images may not be recognised."
        )
        return data, False

    def note_resizing(self, x: Array) -> None:
        if x.shape[1:] != self.shape:
            note(f"The images are {_in_words(x.shape[1:])}, so their pixels are resized to {_in_words(self.shape)}.")

    # From pixels to a model's input

    @property
    def normalization(self) -> Normalization | None:
        if self.mean is None or self.std is None:
            return None
        return Normalization.of(self.mean, self.std, uint8=self.dtype == "uint8")

    def normalize(self, x: Tensor) -> Tensor:
        """For a batch of any type that is on the scale of the training images."""
        return x.float() if self.normalization is None else augment.normalized(x, self.normalization)

    def __call__(self, x: Tensor) -> Tensor:
        """Floats that `cast` has left for a model of uint8 images are normalised already."""
        return self.normalize(x) if x.is_floating_point() == (self.dtype == "float32") else x.float()

    def on_host(self, x: Array) -> Array:
        return x.astype(np.float32) if self.normalization is None else self.normalization.on_host(self.cast(x))

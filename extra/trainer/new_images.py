"""Brings the images that a trained model is asked about into the form that it was trained on."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from extra.data import images as pictures
from extra.data.collate import to_numpy
from extra.data.dataset import Array, Dataset
from extra.errors import DatasetError, UsageError
from extra.system.options import option
from extra.system.progress import note
from extra.trainer.labelled import Images
from extra.trainer.preparation import Preparation


def check_top(top: Any) -> None:
    if not isinstance(top, Integral) or int(top) < 1:
        raise UsageError(f"{option('top')} is {top!r}. Give a whole number, 1 or more.")


def prepare(image: Any, preparation: Preparation) -> Array:
    shape, rule = preparation.shape, preparation.rule
    if isinstance(image, Image.Image):
        return pictures.to_pixels(image, shape, rule=rule, shrink=False)
    if isinstance(image, str | os.PathLike):
        try:
            with pictures.opened(Path(image).expanduser().read_bytes()) as opened:
                return pictures.to_pixels(opened, shape, rule=rule)
        except (OSError, pictures.UnreadableError) as error:
            reason = getattr(error, "strerror", None) or error
            raise DatasetError(f"Cannot read {image}: {reason}. Give a whole image file.") from None
    array = to_numpy(image)
    array = array[None] if array.ndim == 2 else array
    if array.ndim == 3 and array.shape[0] != shape[0] and array.shape[2] <= 4 and array.shape[1:] != shape[1:]:
        array = array.transpose(2, 0, 1)
    if array.ndim == 3 and array.shape[0] == shape[0]:
        return array if array.shape == shape else pictures.resize(array[None], *shape[1:], rule=rule)[0]
    if array.ndim == 3 and array.shape[0] <= 4 and array.dtype == np.uint8:
        return prepare(Image.fromarray(array[0] if len(array) == 1 else array.transpose(1, 2, 0)), preparation)
    raise UsageError(
        f"An image is {array.dtype}{list(array.shape)}. Give uint8 as HW, HWC or CHW, or {shape[0]} channels."
    )


def is_one(images: Any, preparation: Preparation) -> bool:
    """Whether it is an array of one image. With three axes it may also be several grey ones of the model's size."""
    if not isinstance(images, np.ndarray) or images.ndim > 3 or images.dtype.kind not in "uifb":
        return False
    if images.shape[1:] != preparation.shape[1:] or images.shape == preparation.shape:
        return True
    if len(images) == 3:
        note(f"An array of {images.shape} is taken for three grey images. Pass one colour image in a list: [image].")
    return False


def stacked(images: Iterable[Any], preparation: Preparation, size: int) -> Iterator[Array]:
    """The images, prepared and `size` at a time."""
    prepared, kinds = (prepare(image, preparation) for image in images), set[bool]()
    while piece := list(itertools.islice(prepared, size)):
        kinds |= {image.dtype == np.uint8 for image in piece}
        if len(kinds) > 1:
            raise UsageError("Some images are uint8 and some are floats. Give one kind in a call.")
        yield np.stack(piece)


def fitted(piece: Array, preparation: Preparation) -> Array:
    """NCHW images of any size, at the model's."""
    return piece if piece.shape[1:] == preparation.shape else next(stacked(piece, preparation, len(piece)))


def labelled(data: Any, classes: Sequence[str]) -> tuple[str, Images, Array]:
    """The name of the split that is to be scored, its images, and their labels as a run with `classes` numbers them."""
    if not isinstance(data, Dataset):
        images = Images.of(data, "data")
        if images.labels.max() >= len(classes):
            raise UsageError(
                f"`data` has the label {images.labels.max()}, but the run has {len(classes)} classes. "
                "Number the labels as in training."
            )
        return "given", images, images.labels
    split = next(name for name in ("test", "val", "train") if name in data.splits)
    images = Images.of(data.splits[split], split)
    folded = [name.casefold() for name in classes]
    numbers = {name: label for label, name in enumerate(folded)} if len(set(folded)) == len(folded) else {}
    numbers |= {name: label for label, name in enumerate(classes)}
    table = np.array([numbers.get(name, numbers.get(name.casefold(), -1)) for name in data.classes])
    if data.classes == tuple(classes):  # in which two classes may have one name
        table = np.arange(len(classes))
    if unknown := [data.classes[label] for label in np.unique(images.labels) if table[label] < 0]:
        raise DatasetError(
            f"{data.name} has {len(unknown)} classes that the run does not know, such as "
            f"{', '.join(map(repr, unknown[:5]))}. The run's are {', '.join(map(repr, classes[:5]))}"
            f"{' and others' * (len(classes) > 5)}.\nName the classes as in training, or leave those images out."
        )
    return split, images, table[images.labels]

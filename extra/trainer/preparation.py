"""How images become a model's input."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from tinygrad import Tensor

from extra.data.collate import to_numpy
from extra.data.dataset import Array
from extra.data.images import DEFAULT_RULE, Rule
from extra.data.normalization import Normalization
from extra.errors import UsageError


@dataclass(frozen=True)
class Preparation:
    """What a model expects of its images. It is saved with the weights."""

    shape: tuple[int, ...]  # channels, height, width
    dtype: str  # "uint8", or "float32" for all others
    mean: tuple[float, ...] | None  # None if the images were taken as they are
    std: tuple[float, ...] | None  # with three of each, a grey image comes out with three channels
    rule: Rule = DEFAULT_RULE

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Preparation":
        fields: Any = {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}
        return cls(**fields | {"rule": Rule(**saved.get("rule", {}))})

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def normalization(self) -> Normalization | None:
        if self.mean is None or self.std is None:
            return None
        return Normalization.of(self.mean, self.std, uint8=self.dtype == "uint8")

    def normalize(self, x: Tensor) -> Tensor:
        """For a batch of any type that is on the scale of the training images."""
        return x.float() if self.normalization is None else self.normalization.on_device(x)

    def __call__(self, x: Tensor) -> Tensor:
        """Floats that are given to a model of uint8 images are taken to be normalised already."""
        return self.normalize(x) if x.is_floating_point() == (self.dtype == "float32") else x.float()

    def on_host(self, x: Array) -> Array:
        return x.astype(np.float32) if self.normalization is None else self.normalization.on_host(x)


def as_images(x: Any, what: str) -> Array:
    images = to_numpy(x)
    if images.ndim != 4:
        flat = {784: "1, 28, 28", 3072: "3, 32, 32"}.get(int(np.prod(images.shape[1:])), "channels, height, width")
        raise UsageError(f"{what} have the shape {images.shape}, not NCHW. Pass x.reshape(-1, {flat}).")
    if images.dtype.kind not in "uif":
        raise UsageError(f"{what} are {images.dtype}. Convert them to uint8 (0..255) or to normalised float32.")
    return images


def for_device(images: Array) -> Array:
    """Gives uint8 or float32, since not every backend has the other types."""
    return images if images.dtype == np.uint8 else images.astype(np.float32, copy=False)

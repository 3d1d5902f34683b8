"""A model's logits for any number of images, plain and with test-time views."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from tinygrad import Context, Tensor, TinyJit
from tinygrad.nn.state import get_parameters

from extra.data.dataset import Array
from extra.errors import UsageError
from extra.kernels.precision import products
from extra.nets.contract import Model, contract
from extra.nn import accelerate
from extra.runtime import internals, keeping
from extra.runtime.turns import turn
from extra.trainer.preparation import Preparation, for_device

BATCH_PIXELS = 252 * 32 * 32
BATCH_LOGITS = 1 << 21


class View(NamedTuple):
    shift: int  # pixels, along the diagonal
    mirror: bool  # whether it is flipped. Saved runs have this name
    weight: float


def make_views(shift: bool, flip: bool) -> tuple[View, ...]:
    """The image at half the weight and two diagonal shifts at a quarter each, all shared with their flips."""
    shifts = {0: 1 / 2, -1: 1 / 4, 1: 1 / 4} if shift else {0: 1.0}
    flips = (False, True) if flip else (False,)
    return tuple(View(by, flipped, weight / len(flips)) for by, weight in shifts.items() for flipped in flips)


PLAIN = make_views(shift=False, flip=False)


class Logits(NamedTuple):
    """Of some images, with a row for each."""

    plain: Array  # of the first view, which is the image itself
    blended: Array  # the weighted mean over the views


def _seen(images: Array, view: View) -> Array:
    if view.shift:
        height, width, start = *images.shape[2:], 1 + view.shift
        padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)), "reflect")
        images = padded[..., start : start + height, start : start + width]
    return images[..., ::-1] if view.mirror else images


def jit(function: Callable[..., Any], stateless: bool) -> Callable[..., Any]:
    """Code that may make state on its first call must not be captured until its second."""
    return internals.jit_at_once(function) if stateless else TinyJit(function)


def tensor_cores(precision: str) -> Context:
    """To be held around a JIT's call. Without it, tensor cores would take no convolution."""
    return Context(TC_OPT=2) if precision == "half" else Context()


def class_logits(model: Model, x: Tensor, classes: int) -> Tensor:
    logits = model(x)
    if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[0] != x.shape[0] or logits.shape[1] < classes:
        found = getattr(logits, "shape", f"a {type(logits).__name__}")
        raise UsageError(f"The model gives {found} for images of {x.shape}. Have it give {classes} logits an image.")
    return logits[:, :classes].float()


class Evaluator:
    """Runs a model on batches of a few fixed sizes. A short batch is filled up, and the filling is dropped."""

    def __init__(self, model: Model, preparation: Preparation, classes: int, precision: str = "float32") -> None:
        self._model, self._preparation, self._classes, self._precision = model, preparation, classes, precision
        self._jits: dict[tuple[int, str], Callable[[Tensor], Tensor]] = {}
        pixels = max(preparation.shape[1] * preparation.shape[2], (contract(model).size or 0) ** 2)
        self.batch_size = max(1, min(BATCH_PIXELS // pixels, BATCH_LOGITS // classes))

    def _devices(self) -> tuple[str, ...]:
        device = next(tensor.device for tensor in get_parameters(self._model) if tensor.device)
        return (device,) if isinstance(device, str) else device

    def _forward(self, x: Tensor) -> Tensor:
        half = self._precision == "half"
        with Context(TRAINING=0), accelerate(), products(bfloat16=self._precision == "bfloat16"):
            images = self._preparation(x).shard(self._devices(), 0)
            logits = class_logits(self._model, images.half() if half else images, self._classes)
            return logits.to(x.device).contiguous().realize()

    @turn()
    @keeping.keeping_kernels()
    def _run(self, images: Array) -> Array:
        devices = self._devices()
        fitting = [size for size, kind in self._jits if size >= len(images) and kind == images.dtype.kind]
        size = min(fitting, default=min(self.batch_size, 1 << (len(images) - 1).bit_length()))
        size += -size % len(devices)
        if (key := (size, images.dtype.kind)) not in self._jits:
            Tensor.realize(*get_parameters(self._model))
            self._jits[key] = jit(self._forward, contract(self._model).stateless)
        batch = np.zeros((size, *images.shape[1:]), images.dtype)
        batch[: len(images)] = images
        with tensor_cores(self._precision):
            return self._jits[key](Tensor(batch, devices[0])).numpy()[: len(images)]

    def logits(self, pieces: Iterable[Array], views: Sequence[View]) -> Iterator[Logits]:
        """For each piece of at most `batch_size` images."""
        weights = np.array([view.weight for view in views], np.float32)
        for piece in pieces:
            seen = np.concatenate([_seen(for_device(piece), view) for view in views])
            found = [self._run(seen[start : start + self.batch_size]) for start in range(0, len(seen), self.batch_size)]
            each = np.concatenate(found).reshape(len(views), len(piece), -1)
            yield Logits(each[0].copy(), np.einsum("v,vnk->nk", weights, each))

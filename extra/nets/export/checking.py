"""Refuses a file that is not valid ONNX, or that does not answer as the model does."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from tinygrad import Context, Tensor

from extra.data.dataset import Array
from extra.nets.export import running
from extra.nets.export.graph import UnsupportedError
from extra.nets.export.stand_ins import Computed
from extra.nn import for_run

IMAGES = 2  # the fewest that can be mixed up
TOLERANCE = 0.01  # of the largest answer. Rounding stays far below it, even in a deep net that is given noise


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def check_form(content: bytes) -> None:
    """The full check infers every type and shape, strictly."""
    try:
        onnx.checker.check_model(content, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise UnsupportedError(f"an operation in a way that ONNX does not allow ({_first_line(error)})") from error


def _noise(shape: Sequence[int], dtype: str) -> Array:
    rng = np.random.default_rng(0)
    size = IMAGES, *shape
    images = rng.normal(size=size) if np.dtype(dtype).kind == "f" else rng.integers(0, 256, size)
    return images.astype(dtype)


def check_answers(model: onnx.ModelProto, function: Callable[[Any], Any], shape: Sequence[int], dtype: str) -> None:
    """Compares the file with `function` on some noise, wherever that gives a finite number."""
    images = _noise(shape, dtype)
    with Context(TRAINING=0), for_run("float32"):
        own = function(Computed(Tensor(images))).tensor.numpy()
    try:
        written = running.run(model, images)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedError(f"an operation that fails in the ONNX file ({_first_line(error)})") from error
    fault = "something that the ONNX file computes otherwise, such as the batch size or a random number"
    if written.shape != own.shape:
        raise UnsupportedError(f"{fault}: the file answers in the shape {written.shape}, and the model in {own.shape}")
    finite = np.isfinite(own)
    gap = np.abs(written[finite] - own[finite]).max(initial=0)
    if not gap <= TOLERANCE * np.abs(own[finite]).max(initial=0):
        raise UnsupportedError(f"{fault}: their answers differ by {gap:.2g}")

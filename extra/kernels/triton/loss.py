"""Binds the kernels of softmax and cross-entropy. The gradient of the second is stored as its logits were."""

from typing import Any, NamedTuple

from tinygrad import UOp, dtypes

from extra.graph.backends import Binding
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import launch
from extra.kernels.triton.tiles import power_of_two

BLOCK = 2048  # logits that a program takes at a time
_OPERATIONS = 6  # for each of them, about


class Sizes(NamedTuple):
    rows: int
    classes: int
    block_rows: int
    block_classes: int
    ignores: bool = False
    ignored: int = 0
    smoothing: float = 0
    logarithmic: bool = False


def _run(
    kernel: str, rows: int, classes: int, results: dict[str, Any], inputs: dict[str, UOp], **more: Any
) -> list[UOp]:
    across = power_of_two(classes, 1, BLOCK)
    sizes = Sizes(rows, classes, power_of_two(rows, 1, BLOCK // across), across, **more)
    count, operations = ceil_div(rows, sizes.block_rows), _OPERATIONS * rows * classes
    written = launch.run(f"loss.{kernel}", sizes, count, results, inputs, operations=operations)
    return [result.cast(dtypes.float32) for result in written]


def bind(b: Binding) -> list[UOp]:
    s, (*floats, labels) = b.settings, b.inputs
    read = ["dy", "sums", "x"] if s.backward else ["x"]
    inputs = {name: launch.dense(b, node) for name, node in zip(read, floats, strict=True)}
    inputs["labels"] = b.memory.dense(labels, b.device)
    more = {"ignores": s.ignores, "ignored": s.ignored, "smoothing": s.smoothing}
    if s.backward:
        return _run("cross_entropy_grad", s.rows, s.classes, {"dx": (b.shapes[0], inputs["x"].dtype)}, inputs, **more)
    results = {
        name: (shape, dtypes.float32) for name, shape in zip(("losses", "counted", "sums"), b.shapes, strict=True)
    }
    return _run("cross_entropy", s.rows, s.classes, results, inputs, **more)


def bind_softmax(b: Binding) -> list[UOp]:
    s, (x, dy) = b.settings, b.inputs
    kernel, result, read = ("softmax_grad", "dx", {"y": x, "dy": dy}) if s.backward else ("softmax", "y", {"x": x})
    inputs = {name: launch.dense(b, node) for name, node in read.items()}
    return _run(kernel, s.rows, s.columns, {result: (b.shapes[0], dtypes.float32)}, inputs, logarithmic=s.logarithmic)

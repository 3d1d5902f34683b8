"""Binds the kernels of cross-entropy."""

from typing import NamedTuple

from tinygrad import UOp, dtypes

from extra.graph.backends import Binding
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import launch
from extra.kernels.triton.tiles import power_of_two

BLOCK = 1024  # logits that a program takes at a time


class Sizes(NamedTuple):
    rows: int
    classes: int
    ignores: bool
    ignored: int
    smoothing: float
    block_rows: int
    block_classes: int


def bind(b: Binding) -> list[UOp]:
    s, (*floats, labels) = b.settings, b.inputs
    across = power_of_two(s.classes, 1, BLOCK)
    sizes = Sizes(s.rows, s.classes, s.ignores, s.ignored, s.smoothing, BLOCK // across, across)
    kernel, written, read = "loss.cross_entropy", ["losses", "counted", "sums"], ["x"]
    if s.backward:
        kernel, written, read = "loss.cross_entropy_grad", ["dx"], ["dy", "sums", "x"]
    results = {name: (shape, dtypes.float32) for name, shape in zip(written, b.shapes, strict=True)}
    inputs = {name: launch.dense(b, node) for name, node in zip(read, floats, strict=True)}
    inputs["labels"] = b.memory.dense(labels, b.device)
    return launch.run(kernel, sizes, ceil_div(s.rows, sizes.block_rows), results, inputs)

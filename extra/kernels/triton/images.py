"""Binds the kernel that makes a batch from a set of uint8 images."""

import itertools
import math
from typing import Any, NamedTuple

from tinygrad import Tensor, UOp, dtypes

from extra.graph.backends import Binding
from extra.graph.launch import launch as new_launch
from extra.graph.launch import made_by
from extra.graph.memory import shape_of
from extra.kernels.images import MOST_CHANNELS, NUMBERS, Stages
from extra.kernels.shapes import ceil_div
from extra.kernels.triton import launch, tiles

BLOCK = 2048  # values of a program


class Sizes(NamedTuple):
    images: int
    channels: int
    height: int
    width: int
    set_images: int
    set_height: int
    set_width: int
    pick: int | None  # the first row of each stage's numbers, if it is taken
    flip: int | None
    shift: int | None
    padded: int | None  # the channels of a normalised result
    offset: tuple[float, ...]
    scale: tuple[float, ...]
    block_rows: int
    block_channels: int


def _run(b: Binding, s: Stages, dtype: Any) -> UOp:
    x, *numbers = b.inputs
    set_images, _, set_height, set_width = shape_of(x)
    firsts = dict(zip(s.names, itertools.accumulate((NUMBERS[name] for name in s.names), initial=0), strict=False))
    padded = b.shapes[0][-1] if "normalize" in s.names else None
    across = tiles.power_of_two(padded or s.size[1], 1, MOST_CHANNELS)
    images, channels, height, width = s.size
    sizes = Sizes(
        images=images,
        channels=channels,
        height=height,
        width=width,
        set_images=set_images,
        set_height=set_height,
        set_width=set_width,
        pick=firsts.get("pick"),
        flip=firsts.get("flip"),
        shift=firsts.get("shift"),
        padded=padded,
        offset=s.offset,
        scale=s.scale,
        block_rows=BLOCK // across,
        block_channels=across,
    )
    inputs = {
        "x": b.memory.dense(x, b.device),
        "numbers": b.memory.dense(numbers[0].stack(*numbers[1:]), b.device) if numbers else None,
    }
    count = ceil_div(images * height * width, sizes.block_rows)
    unread = max(0, math.prod(shape_of(x)) - math.prod(s.size))
    results = {"y": (b.shapes[0], dtype)}
    y: UOp = launch.run("images.images", sizes, count, results, inputs, unread=unread, may_join=padded is None)[0]
    return y


def bind(b: Binding) -> list[UOp]:
    return [_run(b, b.settings, dtypes.float32 if "normalize" in b.settings.names else b.inputs[0].dtype)]


def padded(x: Tensor, dtype: Any) -> Tensor | None:
    """For a fusion: if it is a normalised batch, the same stored in this type, with its channels padded."""
    stages = made_by(x, "images")
    if not stages or stages.shapes[0] != x.shape or "normalize" not in stages.settings.names:
        return None
    *pixels, channels = stages.shapes[0]
    shape = *pixels, launch.whole_loads(channels, dtype)
    return new_launch("padded_images", [shape], stages.inputs, (stages.settings, dtype))[0]


def bind_padded(b: Binding) -> list[UOp]:
    return [_run(b, *b.settings).cast(dtypes.float32)]

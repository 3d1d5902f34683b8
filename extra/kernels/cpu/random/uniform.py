"""`Tensor.rand` in float32. tinygrad compiles two kernels for each size, which is most of the time to make a model."""

import math

from tinygrad import Tensor, dtypes

from extra.graph.reroute import Declined
from extra.graph.views import Shape
from extra.kernels.cpu.launch import launch
from extra.runtime import randomness

MOST = 2**32 - 1  # numbers; tinygrad draws more with several keys


def reserve(shape: Shape, device: str) -> list[Tensor]:
    """Moves the device's generator past a draw of this shape. Returns its key, and its counter as it is afterwards."""
    if (count := math.prod(shape)) >= MOST:
        raise Declined("it draws too many numbers")
    key, counter = randomness.generator(device)
    counter.assign(launch("uniform", [(2,)], [key, counter], (count, True), dtype=dtypes.uint32)[0])
    return [key, Tensor(counter.uop)]


def uniform(shape: Shape, key: Tensor, counter: Tensor) -> Tensor:
    """The numbers that were reserved."""
    return launch("uniform", [shape], [key, counter], (math.prod(shape), False))[0]


def rand(shape: Shape, device: str) -> Tensor:
    return uniform(shape, *reserve(shape, device))

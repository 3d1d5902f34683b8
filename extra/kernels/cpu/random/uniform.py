"""`Tensor.rand` in float32. tinygrad compiles two kernels for each size, which is most of the time to make a model."""

import math

from tinygrad import Tensor, dtypes

from extra.graph.reroute import Declined
from extra.graph.views import Shape
from extra.kernels.cpu.launch import launch
from extra.runtime import randomness


def reserve(shape: Shape, device: str) -> list[Tensor]:
    """As `randomness.reserve`."""
    if (count := math.prod(shape)) >= randomness.MOST:
        raise Declined("it draws too many numbers")
    key, counter = randomness.generator(device)
    counter.assign(launch("uniform", [(2,)], [key, counter], (count, True), dtype=dtypes.uint32)[0])
    return [key, Tensor(counter.uop)]


def rand(shape: Shape, device: str) -> Tensor:
    return launch("uniform", [shape], reserve(shape, device), (math.prod(shape), False))[0]

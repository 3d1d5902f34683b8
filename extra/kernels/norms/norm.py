"""The statistics of BatchNorm and GroupNorm, the normalisation and its gradients, with the channels last."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.launch import WIDEST_PANEL, Launch, fusion, launch, made_by, round_up, sizes
from extra.kernels.pointwise.kinds import NONE, stock_activation
from extra.runtime import deferred

GIVEN, OF_BATCH, OF_GROUPS = range(3)
CHUNK_FLOATS = 1 << 15  # 128 kB, which stays in L2 between two passes
CHUNK_ROWS = 1024  # the most numbers that are summed in single precision


class Settings(NamedTuple):
    """Unless its `statistics` are GIVEN, the mean and the variance are `moments` of x, whose gradient has theirs."""

    matrices: int
    rows: int
    channels: int
    group: int
    chunk: int
    padded: int
    activation: int
    statistics: int
    eps: float

    def scratch(self, fixed: int, per_chunk: int) -> int:
        """How many floats of scratch hold so many per-channel arrays."""
        return self.matrices * (fixed + per_chunk * math.ceil(self.rows / self.chunk)) * self.padded


def plan(x: Tensor, matrices: int, group: int, statistics: int, eps: float) -> Settings:
    *leading, channels = sizes(x)
    chunk, padded = min(CHUNK_ROWS, math.ceil(CHUNK_FLOATS / channels)), round_up(channels, WIDEST_PANEL)
    rows = math.prod(leading) // matrices
    return Settings(matrices, rows, channels, group, chunk, padded, NONE, statistics, float(eps))


def moments(s: Settings, x: Tensor) -> list[Tensor]:
    """The mean and the biased variance of each channel's group, matrix after matrix. They pass no gradient on."""
    statistics = launch("moments", [(s.matrices * s.channels,)] * 2, [x], s, scratch=s.scratch(0, 3))
    return [statistic.detach() for statistic in statistics]


def _gradients(s: Settings, inputs: Sequence[Tensor]) -> list[Tensor]:
    shapes = [sizes(inputs[0]), (s.channels,), (s.channels,)]
    return launch("normalize_grad", shapes, inputs, s, scratch=s.scratch(4, 2))


def _gradient(s: Settings, dy: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    dx, dweight, dbias = _gradients(s, [*inputs, dy])
    if s.statistics != GIVEN:
        return [dx, None, None, dweight, dbias]
    variance, weight = inputs[2] + s.eps, inputs[3]
    return [dx, -dbias * weight * variance.rsqrt(), -0.5 * dweight * weight / variance, dweight, dbias]


def _stock(s: Settings, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if s.statistics == OF_BATCH:  # tinygrad detaches this mean, which shows in a second derivative
        mean = x.mean(axes := tuple(range(x.ndim - 1)))
        variance = (x - mean.detach()).square().mean(axes)
    if s.statistics == OF_GROUPS:
        y = x.reshape(s.matrices, s.rows, -1, s.group).layernorm((1, 3), s.eps).reshape(x.shape)
    else:
        y = (x - mean) * (variance + s.eps).rsqrt()
    return stock_activation(y * weight + bias, s.activation)


def normalize(s: Settings, *inputs: Tensor) -> Tensor:
    """The inputs are x, the mean, the variance, the weight and the bias."""
    shapes, scratch = [sizes(inputs[0])], s.scratch(4, 0)
    return launch("normalize", shapes, inputs, s, scratch=scratch, gradient=_gradient, stock=_stock)[0]


def activated(layer: Launch, kind: int) -> Tensor:
    """For a fusion: the result of a launch of `normalize` with an activation after it."""
    return normalize(layer.settings._replace(activation=kind), *layer.inputs)


@fusion("normalize_grad")
def _through_activation(this: Launch) -> Sequence[Tensor] | None:
    """With `activated`, this keeps the layer's result before its activation from ever being stored."""
    operation, inputs = deferred.as_step(this.inputs[-1]) or ((None,), [])
    if this.settings.activation or operation[0] != "SLOPE" or not (layer := made_by(inputs[0], "normalize")):
        return None
    if layer.settings != this.settings or not deferred.same(layer.inputs, this.inputs[:-1]):
        return None
    return _gradients(this.settings._replace(activation=operation[1]), [*layer.inputs, inputs[1]])

"""BatchNorm and GroupNorm: their statistics, the normalisation and its gradients, with the channels last."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tinygrad import Tensor, dtypes, nn

from extra.graph import deferred
from extra.graph.launch import Launch, fusion, launch, made_by
from extra.kernels.kinds import NONE, stock_activation
from extra.kernels.shapes import channels_first, channels_last, sizes

GIVEN, OF_BATCH, OF_GROUPS = range(3)


class Settings(NamedTuple):
    """Unless its `statistics` are GIVEN, the mean and the variance are `moments` of x, whose gradient has theirs."""

    matrices: int
    rows: int
    channels: int
    group: int
    activation: int
    statistics: int
    eps: float


def _plan(x: Tensor, matrices: int, group: int, statistics: int, eps: float) -> Settings:
    *leading, channels = sizes(x)
    return Settings(matrices, math.prod(leading) // matrices, channels, group, NONE, statistics, float(eps))


def _stock_moments(s: Settings, x: Tensor) -> list[Tensor]:
    groups = x.reshape(s.matrices, s.rows, -1, s.group)
    statistics = groups.mean((1, 3)), groups.var((1, 3), correction=0)
    return [statistic.repeat_interleave(s.group, 1).flatten() for statistic in statistics]


def _moments(s: Settings, x: Tensor) -> list[Tensor]:
    """The mean and the biased variance of each channel's group, matrix after matrix. They pass no gradient on."""
    statistics = launch("moments", [(s.matrices * s.channels,)] * 2, [x], s, stock=_stock_moments)
    return [statistic.detach() for statistic in statistics]


def _gradients(s: Settings, inputs: Sequence[Tensor]) -> list[Tensor]:
    return launch("normalize_grad", [sizes(inputs[0]), (s.channels,), (s.channels,)], inputs, s)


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
    return launch("normalize", [sizes(inputs[0])], inputs, s, gradient=_gradient, stock=_stock)[0]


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


def affine(shape: tuple[int, ...], weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
    """Both in this shape. One that is absent changes nothing."""
    given = (weight, 1.0), (bias, 0.0)
    return [Tensor.const(value, dtypes.float32).expand(shape) if t is None else t.reshape(shape) for t, value in given]


def running_statistics(layer: nn.BatchNorm) -> list[Tensor]:
    return [layer.running_mean, layer.running_var] if layer.track_running_stats else []


def update_running_statistics(layer: nn.BatchNorm, mean: Tensor, variance: Tensor, count: int) -> None:
    """From the mean and the biased variance of `count` values in each channel."""
    keep = 1 - layer.momentum
    layer.running_mean.assign(keep * layer.running_mean + layer.momentum * mean)
    layer.running_var.assign(keep * layer.running_var + layer.momentum * count / max(1, count - 1) * variance)
    layer.num_batches_tracked += 1


def batch_norm(layer: nn.BatchNorm, x: Tensor) -> Tensor:
    """The layer's result. Its running statistics are updated."""
    x = channels_last(x)
    running = running_statistics(layer)
    of_batch = deferred.training() or not running
    settings = _plan(x, 1, 1, OF_BATCH if of_batch else GIVEN, layer.eps)
    mean, variance = _moments(settings, x) if of_batch else running
    if running and of_batch:
        update_running_statistics(layer, mean, variance, settings.rows)
    return channels_first(normalize(settings, x, mean, variance, *affine(sizes(x)[-1:], layer.weight, layer.bias)))


def group_norm(x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """As in tinygrad, the weight and the bias count only if there are both."""
    x = channels_last(x)
    settings = _plan(x, sizes(x)[0], sizes(x)[-1] // groups, OF_GROUPS, eps)
    both = affine(sizes(x)[-1:], None, None) if weight is None or bias is None else [weight, bias]
    return channels_first(normalize(settings, x, *_moments(settings, x), *both))

"""The norms. Two sums over the same values are stacked, so that one kernel takes both from one read.

tinygrad stores a shared expression that reads more than three buffers. So all that a channel needs lies in one table,
and a norm's result, its activation and their gradients are computed where they are read.
"""

import math
from typing import NamedTuple

from tinygrad import Tensor, nn

from extra.graph import deferred
from extra.graph.reroute import Declined, as_stock
from extra.kernels.norm import affine, running_statistics, update_running_statistics
from extra.kernels.portable.operation import Operation, is_sharded, require_one_device, stored
from extra.kernels.portable.sums import total
from extra.kernels.shapes import sizes

SAMPLE = 256  # pixels, whose mean is taken from all before they are squared


class Settings(NamedTuple):
    eps: float
    is_batch: bool = False
    is_centred: bool = True


class Table(NamedTuple):
    """For each image and channel."""

    mean: Tensor
    variance: Tensor
    inverse_deviation: Tensor
    scale: Tensor
    bias: Tensor


def _shared(x: Tensor) -> Tensor:
    return stored(x, in_order=False)


def _unstacked(x: Tensor) -> list[Tensor]:
    return [x[number] for number in range(sizes(x)[0])]


def _table(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Table:
    """`x` has the axes (pixel, image, group, channel). Near their mean, its values lose no digits to their squares."""
    pixels, _images, _groups, channels = sizes(x)
    step = max(1, pixels // SAMPLE)
    sample = x[: pixels // step * step].unflatten(0, (-1, step))[:, step // 2]
    guess = stored(sample.mean((0, 3), keepdim=True))
    near = x - guess
    sums = total(near.stack(near * near), 1).sum(-1, keepdim=True)
    offset, square = _unstacked(stored(sums / (pixels * channels)))
    variance = (square - offset * offset).maximum(0)
    inverse_deviation = (variance + s.eps).rsqrt()
    columns = guess + offset, variance, inverse_deviation, inverse_deviation * weight, bias
    return Table(*_unstacked(stored(Tensor.stack(*(column.expand(1, *x.shape[1:]) for column in columns)))))


def _forward(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    table = _table(s, _shared(x), weight, bias)
    return (_shared(x) - table.mean) * table.scale + table.bias


def _backward(s: Settings, dy: Tensor, _: Tensor, x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    pixels, _images, _groups, channels = sizes(x)
    table = _table(s, _shared(x), weight, bias)
    centred = _shared(x) - table.mean
    sums = stored(total(dy.stack(dy * centred), 1))
    shift, slope = _unstacked((sums * table.scale).sum(-1, keepdim=True) / (pixels * channels))
    dx = dy * table.scale - shift - centred * (slope * table.inverse_deviation.square())
    return [dx, (sums[1] * table.inverse_deviation).sum((0, 1)), sums[0].sum((0, 1))]


def _stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    mean = x.mean((0, 3), keepdim=True)
    deviations = x - (mean.detach() if s.is_batch else mean)  # as tinygrad's, which shows in a second derivative
    return (x - mean) * (deviations.square().mean((0, 3), keepdim=True) + s.eps).rsqrt() * weight + bias


_GROUP_NORM = Operation(_forward, _backward, _stock)


def _by_pixels(x: Tensor) -> Tensor:
    """In the order of the convolutions' results."""
    return x.permute(*range(2, x.ndim), 0, 1)


def _by_images(y: Tensor, like: Tensor) -> Tensor:
    return y.reshape(_by_pixels(like).shape).permute(like.ndim - 2, like.ndim - 1, *range(like.ndim - 2))


def batch_norm(layer: nn.BatchNorm, x: Tensor) -> Tensor:
    """The layer's result. Its running statistics are updated."""
    running = running_statistics(layer)
    if (running and not deferred.training()) or is_sharded(x) or x.ndim > 4:
        with as_stock():
            return nn.BatchNorm.__call__(layer, x)
    channels = sizes(x)[1]
    settings = Settings(layer.eps, is_batch=True)
    inputs = [_by_pixels(x).reshape(-1, 1, channels, 1), *affine((channels, 1), layer.weight, layer.bias)]
    if running:
        with as_stock():
            table = _table(settings, _shared(inputs[0]), *inputs[1:])
        mean, variance = deferred.independent([table.mean.flatten(), table.variance.flatten()])
        update_running_statistics(layer, mean.detach(), variance.detach(), sizes(inputs[0])[0])
    return _by_images(_GROUP_NORM(settings, *inputs), x)


def group_norm(x: Tensor, groups: int, eps: float, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """As in tinygrad, the weight and the bias count only if there are both."""
    require_one_device(x)
    if x.ndim > 4:
        raise Declined
    images, channels = sizes(x)[:2]
    shape = groups, channels // groups
    both = affine(shape, None, None) if weight is None or bias is None else affine(shape, weight, bias)
    return _by_images(_GROUP_NORM(Settings(eps), _by_pixels(x).reshape(-1, images, *shape), *both), x)


def _normalized_rows(s: Settings, x: Tensor) -> tuple[Tensor, Tensor]:
    """The rows at a variance of one, and the factor that took them there."""
    x = _shared(x)
    width = sizes(x)[1]
    if s.is_centred:
        x = x - stored(total(x, 1) / width)
    inverse_deviation = stored((total(x * x, 1) / width + s.eps).rsqrt())
    return x * inverse_deviation, inverse_deviation


def _rows_forward(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return _normalized_rows(s, x)[0] * weight + bias


def _rows_backward(s: Settings, dy: Tensor, _: Tensor, x: Tensor, weight: Tensor, __: Tensor) -> list[Tensor]:
    normalized, inverse_deviation = _normalized_rows(s, x)
    dy = _shared(dy)
    scaled = dy * weight
    terms = [scaled * normalized, scaled] if s.is_centred else [scaled * normalized]
    slope, *shift = _unstacked(stored(total(Tensor.stack(*terms), 2) / sizes(x)[1]))
    dweight, dbias = _unstacked(stored(total((dy * normalized).stack(dy), 1)).squeeze(1))
    return [(scaled - sum(shift, normalized * slope)) * inverse_deviation, dweight, dbias]


def _rows_stock(s: Settings, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    y = x.layernorm(-1, s.eps) if s.is_centred else x * (x.square().mean(-1, keepdim=True) + s.eps).rsqrt()
    return y * weight + bias


_LAYER_NORM = Operation(_rows_forward, _rows_backward, _rows_stock)


def layer_norm(x: Tensor, axes: int, eps: float, weight: Tensor | None, bias: Tensor | None, centred: bool) -> Tensor:
    """Over the last `axes`. RMSNorm is not `centred`."""
    require_one_device(x)
    width = math.prod(sizes(x)[-axes:])
    settings = Settings(eps, is_centred=centred)
    return _LAYER_NORM(settings, x.reshape(-1, width), *affine((width,), weight, bias)).reshape(x.shape)

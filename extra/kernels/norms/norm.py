"""BatchNorm's statistics, the normalisation and its gradients, over Tensors whose last axis is the channels."""

import math
from typing import NamedTuple

from tinygrad import Tensor

from extra.kernels.activations.activate import stock_activation
from extra.kernels.launch import WIDEST_PANEL, launch, round_up, sizes

CHUNK_FLOATS = 1 << 15  # 128 kB, which stays in L2 between two passes
CHUNK_ROWS = 1024  # the most numbers that are summed in single precision


class Settings(NamedTuple):
    rows: int
    channels: int
    chunk: int
    padded: int
    activation: int
    batch_statistics: bool
    eps: float

    def scratch(self, fixed: int, per_chunk: int) -> int:
        """How many floats of scratch hold so many per-channel arrays."""
        return (fixed + per_chunk * math.ceil(self.rows / self.chunk)) * self.padded


def _settings(x: Tensor, activation: int = 0, batch_statistics: bool = False, eps: float = 0) -> Settings:
    *leading, channels = sizes(x)
    chunk, padded = min(CHUNK_ROWS, math.ceil(CHUNK_FLOATS / channels)), round_up(channels, WIDEST_PANEL)
    return Settings(math.prod(leading), channels, chunk, padded, activation, batch_statistics, float(eps))


def moments(x: Tensor) -> list[Tensor]:
    """Each channel's mean and biased variance. No gradient flows through them."""
    settings = _settings(x)
    found = launch("moments", [(settings.channels,)] * 2, [x], settings, scratch=settings.scratch(0, 3))
    return [statistic.detach() for statistic in found]


def channel_sums(x: Tensor) -> Tensor:
    """Narrow rows are taken several at a time, which fills the vectors."""
    *leading, channels = sizes(x)
    rows = math.prod(leading)
    joined = math.gcd(rows, WIDEST_PANEL // math.gcd(WIDEST_PANEL, channels))
    return moments(x.reshape(-1, joined * channels))[0].reshape(joined, channels).sum(0) * (rows // joined)


def _gradient(settings: Settings, dy: Tensor, *inputs: Tensor) -> list[Tensor | None]:
    shapes = [sizes(dy), (settings.channels,), (settings.channels,)]
    dx, dweight, dbias = launch("normalize_grad", shapes, [*inputs, dy], settings, scratch=settings.scratch(4, 2))
    return [dx, None, None, dweight, dbias]


def _stock(settings: Settings, x: Tensor, mean: Tensor, variance: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    if settings.batch_statistics:
        mean, variance = x.mean(axes := tuple(range(x.ndim - 1))), x.var(axes, correction=0)
    return stock_activation((x - mean) * (variance + settings.eps).rsqrt() * weight + bias, settings.activation)


def normalize(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    eps: float,
    activation: int,
    batch_statistics: bool,
) -> Tensor:
    """`batch_statistics` says that `mean` and `variance` are `moments(x)`, so x's gradient includes theirs."""
    settings = _settings(x, activation, batch_statistics, eps)
    inputs = [x, mean, variance, weight, bias]
    return launch(
        "normalize", [sizes(x)], inputs, settings, scratch=settings.scratch(4, 0), gradient=_gradient, stock=_stock
    )[0]

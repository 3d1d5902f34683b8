"""tinygrad's layers without first weights, for nets that load theirs. Making one draws no random numbers."""

import functools

import numpy as np
from tinygrad import Context, Tensor, nn

from extra.data.dataset import Array


class Linear(nn.Linear):
    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        self.weight, self.bias = Tensor.empty(outputs, inputs), Tensor.empty(outputs) if bias else None


class Embedding(nn.Embedding):
    def __init__(self, rows: int, width: int) -> None:
        self.weight = Tensor.empty(rows, width)


class Conv2d(nn.Conv2d):
    """A square convolution with no bias, padded so that only its stride shrinks the map."""

    def __init__(self, inputs: int, outputs: int, taps: int, stride: int) -> None:
        self.kernel_size, self.stride, self.padding, self.dilation, self.groups = (taps, taps), stride, taps // 2, 1, 1
        self.weight, self.bias = Tensor.empty(outputs, inputs, taps, taps), None


def bicubic(old: int, new: int) -> Array:
    """The (old, new) matrix that resizes a row as PyTorch's bicubic interpolation does."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres) + np.arange(-1, 3)[:, None]
    gap, a = np.abs(centres - taps), -0.75
    weights = np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap**2 + 1, a * (((gap - 5) * gap + 8) * gap - 4))
    matrix = np.zeros((old, new), np.float32)
    np.add.at(matrix, (taps.clip(0, old - 1).astype(int), np.arange(new)), weights)
    return matrix


@functools.lru_cache(64)
def _bicubic_on(device: str | tuple[str, ...] | None, old: int, new: int) -> Tensor:
    """It is sent to the device once. A JIT that captured the sending would repeat it in every step."""
    with Context(CAPTURING=0):
        return Tensor(bicubic(old, new), device).realize()


def resized(x: Tensor, height: int, width: int) -> Tensor:
    """`x` with its last two axes resized by `bicubic`."""
    for side in (width, height):
        x = x.dot(_bicubic_on(x.device, int(x.shape[-1]), side)).transpose(-1, -2)
    return x

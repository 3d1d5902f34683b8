"""Drop-ins for tinygrad's layers: the same arguments, shapes and state dicts, and fast on the CPU.

Where we have no kernel (another backend or dtype, groups, dilation), they run tinygrad's own operations.
"""

import math
from typing import cast

from tinygrad import Tensor, helpers, nn

from extra.kernels.activations import gelu as gelu_kernel
from extra.kernels.convolution import conv
from extra.kernels.launch import channels_first, channels_last, sizes, supported
from extra.kernels.norms import norm
from extra.kernels.pooling import max_pool
from extra.kernels.products.matmul import matmul
from extra.kernels.window import Sizes

__all__ = ["BatchNorm", "BatchNormGELU", "Conv2d", "Conv2dMaxPool", "Linear", "gelu", "max_pool2d"]


class Conv2d(nn.Conv2d):
    """`tinygrad.nn.Conv2d`."""

    _then_pool = False

    def __call__(self, x: Tensor) -> Tensor:
        geometry = self.groups, self.stride, self.dilation, cast(Sizes, self.padding)
        if (y := conv.conv2d(x, self.weight, self.bias, *geometry, then_pool=self._then_pool)) is not None:
            return y
        return max_pool2d(super().__call__(x)) if self._then_pool else super().__call__(x)


class Conv2dMaxPool(Conv2d):
    """Conv2d and then a 2x2 max-pool in one kernel, with Conv2d's arguments and state dict.

    Where pixels tie for a maximum, one of them may get all the gradient, as in PyTorch. tinygrad shares it.
    """

    _then_pool = True


class Linear(nn.Linear):
    """`tinygrad.nn.Linear`."""

    def __call__(self, x: Tensor) -> Tensor:
        if x.ndim == 0 or not supported(x, self.weight, self.bias):
            return super().__call__(x)
        y = matmul(x.reshape(-1, x.shape[-1]), self.weight, transpose_b=True).reshape(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


class BatchNorm(nn.BatchNorm):
    """`tinygrad.nn.BatchNorm`."""

    def __call__(self, x: Tensor) -> Tensor:
        return self._normalize(x, then_gelu=False)

    def _normalize(self, x: Tensor, then_gelu: bool) -> Tensor:
        running = [self.running_mean, self.running_var] if self.track_running_stats else []
        state = [tensor for tensor in (self.weight, self.bias, *running) if tensor is not None]
        if x.ndim < 2 or not supported(x, *state) or any(tensor.shape != x.shape[1:2] for tensor in state):
            y = super().__call__(x)
            return y.gelu() if then_gelu else y
        x, of_batch = channels_last(x), bool(helpers.TRAINING) or not running
        mean, variance = norm.moments(x) if of_batch else running
        if running and of_batch:
            self._track(mean, variance, math.prod(sizes(x)[:-1]))
        weight = mean.ones_like() if self.weight is None else self.weight
        bias = mean.zeros_like() if self.bias is None else self.bias
        y = norm.normalize(x, mean, variance, weight, bias, eps=self.eps, gelu=then_gelu, batch_statistics=of_batch)
        return channels_first(y)

    def _track(self, mean: Tensor, variance: Tensor, count: int) -> None:
        keep = 1 - self.momentum
        self.running_mean.assign(keep * self.running_mean + self.momentum * mean)
        self.running_var.assign(keep * self.running_var + self.momentum * count / max(1, count - 1) * variance)
        self.num_batches_tracked += 1


class BatchNormGELU(BatchNorm):
    """BatchNorm and then GELU in one pass over memory, with BatchNorm's arguments and state dict."""

    def __call__(self, x: Tensor) -> Tensor:
        return self._normalize(x, then_gelu=True)


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """`Tensor.gelu`."""
    if approximate != "tanh" or x.ndim == 0 or not supported(x):
        return x.gelu(approximate)
    return channels_first(gelu_kernel.gelu(channels_last(x))) if x.ndim == 4 else gelu_kernel.gelu(x)


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes = (2, 2),
    stride: Sizes | None = None,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """`Tensor.max_pool2d`; like it, this gives a pair under `return_indices`."""
    if not ceil_mode and not return_indices:
        y = max_pool.max_pool2d(x, kernel_size, kernel_size if stride is None else stride, dilation, padding)
        if y is not None:
            return y
    return x.max_pool2d(kernel_size, stride, dilation, padding, ceil_mode, return_indices)  # type: ignore[arg-type, return-value]

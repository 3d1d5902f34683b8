"""`accelerate`, which puts any tinygrad model on our kernels, and layers that use them without it.

Where the device's backend has no kernel, tinygrad's own operations run.
"""

import contextlib

from tinygrad import Tensor, dtypes, nn

from extra.errors import UsageError
from extra.graph import reroute
from extra.kernels.choice import installed
from extra.kernels.operations import Operations, call
from extra.kernels.window import Sizes

__all__ = ["BatchNorm", "BatchNormGELU", "Conv2d", "Conv2dMaxPool", "Linear", "accelerate", "gelu", "max_pool2d"]


def accelerate(precision: str = "float32") -> contextlib.AbstractContextManager[object]:
    """Sends tinygrad's own convolutions, products, norms, losses, attention and arithmetic to our kernels.

        accelerate()        # for the rest of the process
        with accelerate():  # or only inside the block
            ...

    Values, gradients, state dicts and errors stay tinygrad's. `TINYFEED_ACCELERATE=0` turns it off. With `precision`
    "bfloat16" the operands of products are rounded to that. "auto" takes that or half, where a device is faster for it.
    """
    if precision not in ("auto", "float32", "bfloat16"):
        raise UsageError(f"`precision` is {precision!r}. Give auto, float32 or bfloat16.")
    return for_run(precision)


def for_run(precision: str) -> contextlib.AbstractContextManager[object]:
    """`accelerate` for any precision that a run may have."""
    installed()
    return reroute.Rerouting(Operations(precision))


def _arguments(layer: nn.Conv2d) -> tuple[object, ...]:
    return layer.weight, layer.bias, layer.groups, layer.stride, layer.dilation, layer.padding


class Conv2d(nn.Conv2d):
    """Computes what `tinygrad.nn.Conv2d` does, on our kernels.

    y = Conv2d(3, 32, 3, padding=1)(x)
    """

    _coarse = False  # whether, in training, it may give up a digit for Winograd's large tiles

    def __call__(self, x: Tensor) -> Tensor:
        def stock(*_: object, **__: object) -> Tensor:
            return nn.Conv2d.__call__(self, x)

        return call("conv2d", x, *_arguments(self), stock=stock, _coarse=self._coarse)


class Conv2dMaxPool(Conv2d):
    """Conv2d and then a 2x2 max-pool in one kernel, with Conv2d's arguments and state dict.

        y = Conv2dMaxPool(3, 32, 3, padding=1)(x)

    Where pixels tie for a maximum, one of them may get all the gradient, as in PyTorch. tinygrad shares it.
    """

    def __call__(self, x: Tensor) -> Tensor:
        def apart(*_: object, **__: object) -> Tensor:
            return max_pool2d(Conv2d.__call__(self, x))

        return call("conv2d", x, *_arguments(self), stock=apart, _then_pool=True, _coarse=self._coarse)


class Linear(nn.Linear):
    """Computes what `tinygrad.nn.Linear` does, on our kernel.

    logits = Linear(256, 10)(x)
    """

    def __call__(self, x: Tensor) -> Tensor:
        return call("linear", x, self.weight.transpose(), self.bias)


class BatchNorm(nn.BatchNorm):
    """Computes what `tinygrad.nn.BatchNorm` does, on our kernel.

    y = BatchNorm(32)(x)
    """

    def __call__(self, x: Tensor) -> Tensor:
        return call("batch_norm_layer", self, x, stock=nn.BatchNorm.__call__)


class BatchNormGELU(BatchNorm):
    """BatchNorm and then GELU in one pass over memory, with BatchNorm's arguments and state dict.

    y = BatchNormGELU(32)(x)
    """

    def __call__(self, x: Tensor) -> Tensor:
        return call("gelu", super().__call__(x))


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """Computes what `Tensor.gelu` does, on our kernel.

        y = gelu(x)

    Half-precision values are taken in float32, since the gradient of the cube overflows from 256 on.
    """
    if x.dtype == dtypes.half:
        return gelu(x.float(), approximate).half()
    return call("gelu", x, approximate)


def max_pool2d(
    x: Tensor,
    kernel_size: Sizes = (2, 2),
    stride: Sizes | None = None,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    """Computes what `Tensor.max_pool2d` does, on our kernel. Like it, this gives a pair under `return_indices`.

    y = max_pool2d(x, 3, stride=2, padding=1)
    """
    return call("max_pool2d", x, kernel_size, stride, dilation, padding, ceil_mode, return_indices)

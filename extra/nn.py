"""`accelerate`, which makes any tinygrad model fast on the CPU, and layers that are fast there without it.

Where we have no kernel, such as on another backend or for another type, tinygrad's own operations run.
"""

import contextlib
import os
from typing import cast

from tinygrad import Tensor, dtypes, nn

from extra.errors import UsageError
from extra.kernels.activations import activate
from extra.kernels.convolution import conv
from extra.kernels.launch import supported
from extra.kernels.norms.batch_norm import batch_norm
from extra.kernels.pooling import max_pool
from extra.kernels.precision import asked, bfloat16_pays
from extra.kernels.products.matmul import product
from extra.kernels.replacements import REPLACEMENTS
from extra.kernels.window import Sizes
from extra.runtime import reroute

__all__ = ["BatchNorm", "BatchNormGELU", "Conv2d", "Conv2dMaxPool", "Linear", "accelerate", "gelu", "max_pool2d"]


def accelerate(precision: str = "float32") -> contextlib.AbstractContextManager[object]:
    """Sends tinygrad's own convolutions, products, norms, activations and attention to our CPU kernels.

        accelerate()        # for the rest of the process
        with accelerate():  # or only inside the block
            ...

    Values, gradients, state dicts and errors stay tinygrad's. `TINYFEED_ACCELERATE=0` turns it off. With `precision`
    "bfloat16" the operands of products are rounded to that, and "auto" does so where this CPU is faster for it.
    """
    if precision not in ("auto", "float32", "bfloat16"):
        raise UsageError(f"`precision` is {precision!r}. Give auto, float32 or bfloat16.")
    if os.environ.get("TINYFEED_ACCELERATE", "").lower() in ("0", "false", "no", "off"):
        return contextlib.nullcontext()
    bfloat16, undo = precision == "bfloat16" or (precision == "auto" and bfloat16_pays()), contextlib.ExitStack()
    undo.push(reroute.Rerouting(REPLACEMENTS))
    asked[key := object()] = bfloat16
    undo.callback(asked.pop, key)
    return undo


class Conv2d(nn.Conv2d):
    """Computes what `tinygrad.nn.Conv2d` does, on our kernels.

    y = Conv2d(3, 32, 3, padding=1)(x)
    """

    _then_pool = False

    def __call__(self, x: Tensor) -> Tensor:
        geometry = self.groups, self.stride, self.dilation, cast(Sizes, self.padding)
        if (y := conv.conv2d(x, self.weight, self.bias, *geometry, then_pool=self._then_pool)) is not None:
            return y
        return max_pool2d(super().__call__(x)) if self._then_pool else super().__call__(x)


class Conv2dMaxPool(Conv2d):
    """Conv2d and then a 2x2 max-pool in one kernel, with Conv2d's arguments and state dict.

        y = Conv2dMaxPool(3, 32, 3, padding=1)(x)

    Where pixels tie for a maximum, one of them may get all the gradient, as in PyTorch. tinygrad shares it.
    """

    _then_pool = True


class Linear(nn.Linear):
    """Computes what `tinygrad.nn.Linear` does, on our kernel.

    logits = Linear(256, 10)(x)
    """

    def __call__(self, x: Tensor) -> Tensor:
        y = product(x, self.weight.transpose(), self.bias)
        return super().__call__(x) if y is None else y


class BatchNorm(nn.BatchNorm):
    """Computes what `tinygrad.nn.BatchNorm` does, on our kernel.

    y = BatchNorm(32)(x)
    """

    _activation = activate.NONE

    def __call__(self, x: Tensor) -> Tensor:
        y = batch_norm(self, x, self._activation)
        return activate.stock_activation(super().__call__(x), self._activation) if y is None else y


class BatchNormGELU(BatchNorm):
    """BatchNorm and then GELU in one pass over memory, with BatchNorm's arguments and state dict.

    y = BatchNormGELU(32)(x)
    """

    _activation = activate.GELU


def gelu(x: Tensor, approximate: str = "tanh") -> Tensor:
    """Computes what `Tensor.gelu` does, on our kernel.

        y = gelu(x)

    Half-precision values are taken in float32, since the gradient of the cube overflows from 256 on.
    """
    if x.dtype == dtypes.half:
        return x.float().gelu(approximate).half()
    if approximate not in ("tanh", "none") or x.ndim == 0 or not supported(x):
        return x.gelu(approximate)
    return activate.activate(x, activate.GELU if approximate == "tanh" else activate.EXACT_GELU)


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
    if not ceil_mode and not return_indices:
        y = max_pool.max_pool2d(x, kernel_size, kernel_size if stride is None else stride, dilation, padding)
        if y is not None:
            return y
    return x.max_pool2d(kernel_size, stride, dilation, padding, ceil_mode, return_indices)  # type: ignore[arg-type, return-value]

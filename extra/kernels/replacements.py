"""What `accelerate` puts in the place of tinygrad's operations.

Each takes tinygrad's arguments, and raises `Declined` where we have no kernel, or where tinygrad would raise an error.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from tinygrad import Tensor, dtypes, nn

from extra.kernels.activations import activate as activations
from extra.kernels.attention.attention import attention
from extra.kernels.attention.softmax import softmax
from extra.kernels.convolution.conv import conv2d
from extra.kernels.launch import Declined, require, sizes
from extra.kernels.norms.batch_norm import batch_norm
from extra.kernels.norms.layer_norm import layer_norm
from extra.kernels.pooling.max_pool import max_pool2d
from extra.kernels.products.matmul import product
from extra.kernels.window import Sizes, pair
from extra.runtime import deferred
from extra.runtime.reroute import Replacements


def _found(result: Tensor | None) -> Tensor:
    if result is None:
        raise Declined("no kernel takes these shapes")
    return result


def _in_float32(dtype: Any) -> None:
    if dtype not in (None, dtypes.float32, "float32", "float"):
        raise Declined(f"it sums in {dtype}")


def _promoted(x: Tensor) -> Tensor:
    """tinygrad turns raw pixels into float32 when they meet float32 weights, and its examples rely on that."""
    return x.float() if x.dtype == dtypes.uint8 else x


def _conv2d(
    self: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    groups: int = 1,
    stride: Sizes = 1,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    dtype: Any = None,
) -> Tensor:
    require(x := _promoted(self), weight, bias)
    _in_float32(dtype)
    return _found(conv2d(x, weight, bias, groups, stride, dilation, padding))


def _dot(self: Tensor, w: Tensor, dtype: Any = None) -> Tensor:
    require(x := _promoted(self), w)
    _in_float32(dtype)
    return _found(product(x, w))


def _linear(self: Tensor, weight: Tensor, bias: Tensor | None = None, dtype: Any = None) -> Tensor:
    require(x := _promoted(self), weight, bias)
    _in_float32(dtype)
    if weight.ndim == 1:
        raise Declined("it is a scale and a shift")
    return _found(product(x, weight, bias))


def _max_pool2d(
    self: Tensor,
    kernel_size: Sizes = (2, 2),
    stride: Sizes | None = None,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    require(self)
    if ceil_mode or return_indices:
        raise Declined("it has ceil_mode or return_indices")
    return _found(max_pool2d(self, kernel_size, kernel_size if stride is None else stride, dilation, padding))


def _avg_pool2d(
    self: Tensor,
    kernel_size: Sizes = (2, 2),
    stride: Sizes | None = None,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    require(self)
    if ceil_mode or self.ndim != 4 or not (count_include_pad or not any(pair(padding))):
        raise Declined("its windows differ in size")
    taps, channels = pair(kernel_size), sizes(self)[1]
    weight = Tensor.full((channels, 1, *taps), 1 / math.prod(taps), dtype=dtypes.float32, device=self.device)
    return _found(conv2d(self, weight, None, channels, taps if stride is None else stride, dilation, padding))


def _activation(self: Tensor, *, kind: int) -> Tensor:
    require(self)
    if self.ndim == 0 or (kind in (activations.RELU, activations.RELU6) and not deferred.follows_kernel(self)):
        raise Declined("tinygrad fuses it with what comes before")
    return activations.activate(self, kind)


def _gelu(self: Tensor, approximate: str = "tanh") -> Tensor:
    return _activation(self, kind=[activations.GELU, activations.EXACT_GELU][("tanh", "none").index(approximate)])


def _softmax(self: Tensor, axis: int = -1, dtype: Any = None) -> Tensor:
    require(self)
    _in_float32(dtype)
    if self.ndim == 0 or axis not in (-1, self.ndim - 1):
        raise Declined("it is not over the last axis")
    return softmax(self)


def _last_axes(x: Tensor, axis: int | Sequence[int]) -> int:
    axes = sorted(range(x.ndim)[number] for number in ([axis] if isinstance(axis, int) else axis))
    if not axes or axes != list(range(x.ndim - len(axes), x.ndim)):
        raise Declined("it is not over the last axes")
    return len(axes)


def _layernorm(self: Tensor, axis: int | Sequence[int] = -1, eps: float = 1e-5) -> Tensor:
    require(self)
    return layer_norm(self, _last_axes(self, axis), eps)


def _layer_norm_layer(self: nn.LayerNorm, x: Tensor) -> Tensor:
    require(x, self.weight, self.bias)
    shapes = {tensor.shape for tensor in (self.weight, self.bias) if tensor is not None}
    if shapes | {self.normalized_shape} != {x.shape[-(axes := _last_axes(x, self.axis)) :]}:
        raise Declined("the shapes do not fit")
    return layer_norm(x, axes, self.eps, self.weight, self.bias)


def _batch_norm_layer(self: nn.BatchNorm, x: Tensor) -> Tensor:
    require(x)
    if type(self).calc_stats is not nn.BatchNorm.calc_stats:
        raise Declined("it has statistics of its own")
    return _found(batch_norm(self, x, activations.NONE))


def _attention(
    self: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    enable_gqa: bool = False,
) -> Tensor:
    require(self, key, value)
    if not 0 <= dropout_p <= 1 or (dropout_p and deferred.training()) or (is_causal and attn_mask is not None):
        raise Declined("it has dropout, so its products and its softmax run one by one")
    if enable_gqa:
        key, value = (t.repeat_interleave(sizes(self)[-3] // sizes(t)[-3], dim=-3) for t in (key, value))
    if attn_mask is not None:
        mask = attn_mask.where(0, -math.inf).cast(dtypes.float32) if attn_mask.dtype == dtypes.bool else attn_mask
        require(self, attn_mask := mask.clone(self.device) if mask.device is None else mask)
    return attention(self, key, value, attn_mask, bool(is_causal))


REPLACEMENTS: Replacements = {
    (Tensor, "conv2d"): _conv2d,
    (Tensor, "dot"): _dot,
    (Tensor, "linear"): _linear,
    (Tensor, "max_pool2d"): _max_pool2d,
    (Tensor, "avg_pool2d"): _avg_pool2d,
    (Tensor, "gelu"): _gelu,
    (Tensor, "relu"): functools.partial(_activation, kind=activations.RELU),
    (Tensor, "relu6"): functools.partial(_activation, kind=activations.RELU6),
    (Tensor, "swish"): functools.partial(_activation, kind=activations.SILU),
    (Tensor, "quick_gelu"): functools.partial(_activation, kind=activations.QUICK_GELU),
    (Tensor, "softmax"): _softmax,
    (Tensor, "layernorm"): _layernorm,
    (Tensor, "scaled_dot_product_attention"): _attention,
    (nn.LayerNorm, "__call__"): _layer_norm_layer,
    (nn.BatchNorm, "__call__"): _batch_norm_layer,
}

"""Our operations, which `accelerate` puts in the place of tinygrad's and which the layers of `extra.nn` call.

Each takes tinygrad's arguments, and raises `Declined` where we have no kernel, or where tinygrad would raise an error.
`extra/runtime/patches.py` says which stands for which.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tinygrad import Device, Tensor, dtypes, nn

from extra.kernels.attention.attention import attention
from extra.kernels.convolution.conv import convolve, convolve_transposed
from extra.kernels.indexing.take import take
from extra.kernels.launch import Declined, channels_last, installed, require, sizes
from extra.kernels.losses.cross_entropy import cross_entropy
from extra.kernels.losses.softmax import softmax
from extra.kernels.norms.layer_norm import layer_norm
from extra.kernels.norms.layers import batch_norm, group_norm
from extra.kernels.pointwise import kinds
from extra.kernels.pointwise.activate import activate
from extra.kernels.pooling.max_pool import max_pool
from extra.kernels.products import linear_int16
from extra.kernels.products.matmul import product
from extra.kernels.random.uniform import reserve, uniform
from extra.kernels.window import Sizes, paddings
from extra.runtime import deferred, reroute


def _in_float32(dtype: Any) -> None:
    if dtype not in (None, dtypes.float32, "float32", "float"):
        raise Declined(f"it sums in {dtype}")


def _promoted(x: Tensor) -> Tensor:
    """tinygrad turns raw pixels into float32 when they meet float32 weights, and its examples rely on that."""
    return x.float() if x.dtype == dtypes.uint8 else x


def _last_axes(x: Tensor, axis: int | Sequence[int]) -> int:
    axes = sorted(range(x.ndim)[number] for number in ([axis] if isinstance(axis, int) else axis)) if x.ndim else []
    if not axes or axes != list(range(x.ndim - len(axes), x.ndim)):
        raise Declined("it is not over the last axes")
    return len(axes)


def _taps(x: Tensor, kernel_size: Sizes) -> tuple[int, ...]:
    taps = (kernel_size,) * 2 if isinstance(kernel_size, int) else tuple(kernel_size)
    if x.ndim != len(taps) + 2:
        raise Declined("it is not over all the axes after the channels")
    return taps


def _check_loss(x: Tensor, labels: Tensor, smoothing: float, reduction: str) -> None:
    require(x, indices=[labels])
    is_valid = isinstance(smoothing, int | float) and 0 <= smoothing <= 1 and reduction in ("mean", "sum", "none")
    if not is_valid or not x.ndim or labels.shape != x.shape[:-1]:
        raise Declined("it does not have one label for each row")


@dataclass(frozen=True)
class Operations:
    """With `bfloat16`, the operands of products are rounded to that, in their gradients too.

    With `int16`, those of linear layers are rounded to integers, and there are no gradients.
    """

    bfloat16: bool
    int16: bool = False

    def conv2d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        dtype: Any = None,
        *,
        _then_pool: bool = False,
        _coarse: bool = False,
    ) -> Tensor:
        require(x := _promoted(x), weight, bias)
        _in_float32(dtype)
        geometry, large = (groups, stride, dilation, padding), _coarse and deferred.training()
        return convolve(x, weight, bias, *geometry, bfloat16=self.bfloat16, then_pool=_then_pool, large_tiles=large)

    def conv_transpose2d(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        groups: int = 1,
        stride: Sizes = 1,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
    ) -> Tensor:
        require(x, weight, bias)
        geometry = groups, stride, dilation, padding, output_padding
        return convolve_transposed(x, weight, bias, *geometry, bfloat16=self.bfloat16)

    def dot(self, x: Tensor, w: Tensor, dtype: Any = None) -> Tensor:
        require(x := _promoted(x), w)
        _in_float32(dtype)
        return product(x, w, bfloat16=self.bfloat16)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, dtype: Any = None) -> Tensor:
        if weight.ndim == 1:
            raise Declined  # it is a scale and a shift
        require(x := _promoted(x), weight, bias)
        _in_float32(dtype)
        if self.int16 and linear_int16.fits(x, weight, bias):
            return linear_int16.linear_int16(x, weight, bias)
        return product(x, weight, bias, bfloat16=self.bfloat16)

    def max_pool2d(
        self,
        x: Tensor,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        require(x)
        if ceil_mode or return_indices:
            raise Declined("it has ceil_mode or return_indices")
        return max_pool(x, taps := _taps(x, kernel_size), taps if stride is None else stride, dilation, padding)

    def avg_pool2d(
        self,
        x: Tensor,
        kernel_size: Sizes = (2, 2),
        stride: Sizes | None = None,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> Tensor:
        require(x)
        taps, channels = _taps(x, kernel_size), sizes(x)[1]
        if ceil_mode or not (count_include_pad or not any(map(any, paddings(padding, len(taps))))):
            raise Declined("its windows differ in size")
        weight = Tensor.const(1 / math.prod(taps), dtypes.float32).expand(channels, 1, *taps)
        return convolve(
            x, weight, None, channels, taps if stride is None else stride, dilation, padding, bfloat16=False
        )

    def _activation(self, x: Tensor, *, kind: int) -> Tensor:
        require(x)
        return activate(x, kind)

    relu = functools.partialmethod(_activation, kind=kinds.RELU)
    relu6 = functools.partialmethod(_activation, kind=kinds.RELU6)
    silu = functools.partialmethod(_activation, kind=kinds.SILU)
    quick_gelu = functools.partialmethod(_activation, kind=kinds.QUICK_GELU)
    sigmoid = functools.partialmethod(_activation, kind=kinds.SIGMOID)
    tanh = functools.partialmethod(_activation, kind=kinds.TANH)

    def gelu(self, x: Tensor, approximate: str = "tanh") -> Tensor:
        return self._activation(x, kind=[kinds.GELU, kinds.EXACT_GELU][("tanh", "none").index(approximate)])

    def softmax(self, x: Tensor, axis: int = -1, dtype: Any = None, *, _logarithmic: bool = False) -> Tensor:
        require(x)
        _in_float32(dtype)
        if not isinstance(axis, int) or not x.ndim:
            raise Declined("it is not over one axis")
        order = [*(other for other in range(x.ndim) if other != range(x.ndim)[axis]), axis % x.ndim]
        return softmax(x.permute(order), _logarithmic).permute([order.index(other) for other in range(x.ndim)])

    log_softmax = functools.partialmethod(softmax, _logarithmic=True)

    def sparse_cross_entropy(
        self, x: Tensor, Y: Tensor, ignore_index: int = -1, label_smoothing: float = 0.0, reduction: str = "mean"
    ) -> Tensor:
        _check_loss(x, Y, label_smoothing, reduction)
        if not isinstance(ignore_index, int) or not (ignore_index == -1 or Y.dtype.min <= ignore_index <= Y.dtype.max):
            raise Declined("the labels' type cannot hold the index that it ignores")
        return cross_entropy(x, Y, ignore_index, label_smoothing, reduction)

    def cross_entropy(self, x: Tensor, Y: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        if x.shape == Y.shape:
            raise Declined  # these are probabilities, and tinygrad calls `log_softmax`
        _check_loss(x := channels_last(x) if x.ndim > 1 else x, Y, label_smoothing, reduction)
        return cross_entropy(x, Y, -1, label_smoothing, reduction)

    def layernorm(self, x: Tensor, axis: int | Sequence[int] = -1, eps: float = 1e-5) -> Tensor:
        require(x)
        return layer_norm(x, _last_axes(x, axis), eps)

    def layer_norm_layer(self, layer: nn.LayerNorm, x: Tensor) -> Tensor:
        require(x, layer.weight, layer.bias)
        affine = [] if layer.weight is None or layer.bias is None else [layer.weight, layer.bias]
        axes = _last_axes(x, layer.axis)
        if {layer.normalized_shape, *(tensor.shape for tensor in affine)} != {x.shape[-axes:]}:
            raise Declined("the shapes do not fit")
        return layer_norm(x, axes, layer.eps, *affine)

    def rms_norm_layer(self, layer: nn.RMSNorm, x: Tensor) -> Tensor:
        require(x, layer.weight)
        if type(layer)._norm is not nn.RMSNorm._norm or (
            layer.weight is not None and layer.weight.shape != x.shape[-1:]
        ):
            raise Declined("it has a norm or a shape of its own")
        return layer_norm(x, _last_axes(x, -1), layer.eps, layer.weight, centres=False)

    def batch_norm_layer(self, layer: nn.BatchNorm, x: Tensor) -> Tensor:
        if type(layer).calc_stats is not nn.BatchNorm.calc_stats:
            raise Declined("it has statistics of its own")
        return batch_norm(layer, x)

    def group_norm_layer(self, layer: nn.GroupNorm, x: Tensor) -> Tensor:
        return group_norm(x, layer.num_groups, layer.eps, layer.weight, layer.bias)

    def instance_norm_layer(self, layer: nn.InstanceNorm, x: Tensor) -> Tensor:
        return group_norm(x, layer.num_features, layer.eps, layer.weight, layer.bias)

    def embedding_layer(self, layer: nn.Embedding, idx: Tensor) -> Tensor:
        require(layer.weight, indices=[idx])
        if layer.weight.ndim != 2:
            raise Declined("its table is not a matrix")
        return take(layer.weight, 0, idx, wraps=False)

    def index(self, x: Tensor, indices: Any) -> Tensor:
        """With one Tensor or list among slices. tinygrad turns several neighbouring ones into one, and calls again."""
        are_numbers = isinstance(indices, list) and all(type(part) is int for part in indices)
        parts = list(indices) if isinstance(indices, tuple | list) and not are_numbers else [indices]
        places = [at for at, part in enumerate(parts) if not isinstance(part, slice) and part is not ...]
        if len(places) != 1 or not isinstance(picks := parts[places[0]], Tensor | list) or x.dtype != dtypes.float32:
            raise Declined
        if isinstance(picks, list) and not (picks and all(type(pick) is int for pick in picks)):
            raise Declined
        require(x, indices=[picks := picks if isinstance(picks, Tensor) else Tensor(picks, x.device)])
        [at], parts[places[0]] = places, slice(None)
        axis = x.ndim - (len(parts) - at) if any(part is ... for part in parts[:at]) else at
        return take(x[tuple(parts)], axis, picks, wraps=True)

    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """Where the same indices serve all the other axes, as in `interpolate`."""
        axis = range(x.ndim)[dim] if x.ndim else 0
        others = [other for other in range(x.ndim) if other != axis]
        if x.dtype != dtypes.float32 or not x.ndim == index.ndim > 0 or not deferred.repeats_along(index, others):
            raise Declined
        require(x, indices=[index])
        if any(x.shape[other] != index.shape[other] for other in others):
            raise Declined
        return take(x, axis, index[tuple(slice(None) if at == axis else 0 for at in range(x.ndim))], wraps=False)

    def rand(self, _: type, *shape: Any, device: Any = None, dtype: Any = None, contiguous: bool = True) -> Tensor:
        shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        device = Device.canonicalize(device) if device is None or isinstance(device, str) else ""
        is_ours = device.split(":")[0] == "CPU" and (dtype or dtypes.default_float) == dtypes.float32
        if not is_ours or not all(type(size) is int and size > 0 for size in shape) or not installed():
            raise Declined
        numbers = uniform(shape, *reserve(shape, device))
        return numbers.contiguous() if contiguous else numbers

    def attention(
        self,
        q: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        enable_gqa: bool = False,
    ) -> Tensor:
        if attn_mask is not None and attn_mask.dtype == dtypes.bool:
            attn_mask = attn_mask.where(0, -math.inf).cast(dtypes.float32)
        require(q, key, value, attn_mask)
        dropout = dropout_p if deferred.training() else 0
        if not 0 <= dropout_p < 1 or (dropout and dtypes.default_float != dtypes.float32):
            raise Declined("its dropout drops all, or draws in another type")
        if is_causal and attn_mask is not None:
            raise Declined("it has two masks")
        attend = functools.partial(attention, causal=bool(is_causal), dropout=dropout, bfloat16=self.bfloat16)
        if not enable_gqa or sizes(q)[-3] == sizes(key)[-3] == sizes(value)[-3]:
            return attend(q, key, value, attn_mask)
        heads, groups = sizes(q)[-3], sizes(key)[-3]
        if heads % groups or sizes(value)[-3] != groups:
            raise Declined("its heads are not in equal groups")
        if attn_mask is not None and attn_mask.ndim >= 3:
            attn_mask = attn_mask.unflatten(-3, (groups if attn_mask.shape[-3] == heads else 1, -1))
        return attend(q.unflatten(-3, (groups, -1)), key.unsqueeze(-3), value.unsqueeze(-3), attn_mask).flatten(-4, -3)


FLOAT32 = Operations(bfloat16=False)


def call(
    name: str, x: Any, *args: Any, stock: Callable[..., Any] | None = None, bfloat16: bool | None = None, **kwargs: Any
) -> Tensor:
    """Our operation of this name, with or without `accelerate`, and by default in its precision.

    If it declines, `stock` runs, or else the method of `x` with that name.
    """
    operations = reroute.operations_in_force() or FLOAT32 if bfloat16 is None else Operations(bfloat16)
    stock = stock or (lambda x, *args: getattr(x, name)(*args))
    result: Tensor = reroute.attempt(name, getattr(operations, name), stock, x, *args, **kwargs)
    return result

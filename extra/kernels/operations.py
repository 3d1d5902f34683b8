"""Our operations, which `accelerate` puts in the place of tinygrad's and which the layers of `extra.nn` call.

Each takes tinygrad's arguments, checks them, and hands them to the backend of their device. It raises `Declined` where
that has no kernel, or where tinygrad would raise an error. `extra/runtime/patches.py` says which stands for which.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tinygrad import Device, Tensor, dtypes, nn

from extra.graph import deferred, reroute
from extra.graph.backends import Backend, device_of
from extra.graph.reroute import Declined
from extra.kernels import convolution, kinds
from extra.kernels.choice import backend_for, installed, require
from extra.kernels.norm import running_statistics
from extra.kernels.precision import LOSS_SCALE, suited_norm
from extra.kernels.shapes import channels_last, sizes
from extra.kernels.widening import widening, widening_product
from extra.kernels.window import Sizes, as_images, from_images, paddings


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


def _for_channels(x: Tensor, *state: Tensor | None) -> Backend:
    """The backend of a norm, whose state has a number for each channel."""
    backend = require(x, *state)
    if x.ndim < 2 or any(tensor is not None and tensor.shape != x.shape[1:2] for tensor in state):
        raise Declined("the shapes do not fit")
    return backend


def _for_loss(x: Tensor, labels: Tensor, smoothing: float, reduction: str) -> Backend:
    backend = require(x, indices=[labels])
    is_valid = isinstance(smoothing, int | float) and 0 <= smoothing <= 1 and reduction in ("mean", "sum", "none")
    if not is_valid or not x.ndim or labels.shape != x.shape[:-1]:
        raise Declined("it does not have one label for each row")
    return backend


@dataclass(frozen=True)
class Operations:
    """They apply a `precision`, where the backend has it: see precision.py. "auto" leaves the choice to the backend."""

    precision: str

    def _convolve(
        self, backend: Backend, c: convolution.Convolution, x: Tensor, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        axes = x.ndim - 2
        y = backend.call("convolve", self.precision, c, as_images(x, axes), weight.reshape(c.weight_shape), bias)
        return from_images(y, axes)

    @widening_product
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
        backend = require(x := _promoted(x), weight, bias)
        _in_float32(dtype)
        c = convolution.checked(x, weight, bias, groups, stride, dilation, padding)
        c = c._replace(is_coarse=_coarse and deferred.training())
        return self._convolve(backend, convolution.with_pool(c) if _then_pool else c, x, weight, bias)

    @widening_product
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
        backend, axes = require(x, weight, bias), x.ndim - 2
        c = convolution.checked_transposed(x, weight, bias, groups, stride, dilation, padding, output_padding)
        y = backend.call("convolve_transposed", self.precision, c, as_images(x, axes), weight.reshape(c.weight_shape))
        return from_images(y if bias is None else y + bias, axes)

    @widening_product
    def dot(self, x: Tensor, w: Tensor, dtype: Any = None) -> Tensor:
        backend = require(x := _promoted(x), w)
        _in_float32(dtype)
        return backend.call("product", self.precision, x, w)

    @widening_product
    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None, dtype: Any = None) -> Tensor:
        if weight.ndim == 1:
            raise Declined  # it is a scale and a shift
        backend = require(x := _promoted(x), weight, bias)
        _in_float32(dtype)
        return backend.call("linear", self.precision, x, weight, bias)

    @widening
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
        backend = require(x)
        if ceil_mode or return_indices:
            raise Declined("it has ceil_mode or return_indices")
        taps = _taps(x, kernel_size)
        return backend.call("max_pool", self.precision, x, taps, taps if stride is None else stride, dilation, padding)

    @widening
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
        backend = require(x)
        taps, channels = _taps(x, kernel_size), sizes(x)[1]
        if ceil_mode or not (count_include_pad or not any(map(any, paddings(padding, len(taps))))):
            raise Declined("its windows differ in size")
        weight = Tensor.const(1 / math.prod(taps), dtypes.float32).expand(channels, 1, *taps)
        c = convolution.checked(x, weight, None, channels, taps if stride is None else stride, dilation, padding)
        return FLOAT32._convolve(backend, c, x, weight, None)

    @widening
    def _activation(self, x: Tensor, *, kind: int) -> Tensor:
        return require(x).call("activate", self.precision, x, kind)

    relu = functools.partialmethod(_activation, kind=kinds.RELU)
    relu6 = functools.partialmethod(_activation, kind=kinds.RELU6)
    silu = functools.partialmethod(_activation, kind=kinds.SILU)
    quick_gelu = functools.partialmethod(_activation, kind=kinds.QUICK_GELU)
    sigmoid = functools.partialmethod(_activation, kind=kinds.SIGMOID)
    tanh = functools.partialmethod(_activation, kind=kinds.TANH)

    def gelu(self, x: Tensor, approximate: str = "tanh") -> Tensor:
        return self._activation(x, kind=[kinds.GELU, kinds.EXACT_GELU][("tanh", "none").index(approximate)])

    @widening
    def softmax(self, x: Tensor, axis: int = -1, dtype: Any = None, *, _logarithmic: bool = False) -> Tensor:
        backend = require(x)
        _in_float32(dtype)
        if not isinstance(axis, int) or not x.ndim:
            raise Declined("it is not over one axis")
        order = [*(other for other in range(x.ndim) if other != range(x.ndim)[axis]), axis % x.ndim]
        y = backend.call("softmax", self.precision, x.permute(order), _logarithmic)
        return y.permute([order.index(other) for other in range(x.ndim)])

    log_softmax = functools.partialmethod(softmax, _logarithmic=True)

    @widening
    def sparse_cross_entropy(
        self, x: Tensor, Y: Tensor, ignore_index: int = -1, label_smoothing: float = 0.0, reduction: str = "mean"
    ) -> Tensor:
        backend = _for_loss(x, Y, label_smoothing, reduction)
        if not isinstance(ignore_index, int) or not (ignore_index == -1 or Y.dtype.min <= ignore_index <= Y.dtype.max):
            raise Declined("the labels' type cannot hold the index that it ignores")
        return backend.call("cross_entropy", self.precision, x, Y, ignore_index, label_smoothing, reduction)

    @widening
    def cross_entropy(self, x: Tensor, Y: Tensor, reduction: str = "mean", label_smoothing: float = 0.0) -> Tensor:
        if x.shape == Y.shape:
            raise Declined  # these are probabilities, and tinygrad calls `log_softmax`
        backend = _for_loss(x := channels_last(x) if x.ndim > 1 else x, Y, label_smoothing, reduction)
        return backend.call("cross_entropy", self.precision, x, Y, -1, label_smoothing, reduction)

    @widening
    def layernorm(self, x: Tensor, axis: int | Sequence[int] = -1, eps: float = 1e-5) -> Tensor:
        return require(x).call("layer_norm", self.precision, x, _last_axes(x, axis), eps, None, None, True)

    @widening
    def layer_norm_layer(self, layer: nn.LayerNorm, x: Tensor) -> Tensor:
        backend = require(x, layer.weight, layer.bias)
        affine = [] if layer.weight is None or layer.bias is None else [layer.weight, layer.bias]
        axes = _last_axes(x, layer.axis)
        if {layer.normalized_shape, *(tensor.shape for tensor in affine)} != {x.shape[-axes:]}:
            raise Declined("the shapes do not fit")
        return backend.call("layer_norm", self.precision, x, axes, layer.eps, *affine or (None, None), True)

    @widening
    def rms_norm_layer(self, layer: nn.RMSNorm, x: Tensor) -> Tensor:
        backend = require(x, layer.weight)
        if type(layer)._norm is not nn.RMSNorm._norm or (
            layer.weight is not None and layer.weight.shape != x.shape[-1:]
        ):
            raise Declined("it has a norm or a shape of its own")
        return backend.call("layer_norm", self.precision, x, _last_axes(x, -1), layer.eps, layer.weight, None, False)

    @widening
    def batch_norm_layer(self, layer: nn.BatchNorm, x: Tensor) -> Tensor:
        if type(layer).calc_stats is not nn.BatchNorm.calc_stats:
            raise Declined("it has statistics of its own")
        backend = _for_channels(x, layer.weight, layer.bias, *running_statistics(layer))
        suited = suited_norm(layer, backend.precision(self.precision, device_of(x)))
        return backend.call("batch_norm", self.precision, suited, x)

    @widening
    def _group_norm(self, layer: nn.GroupNorm | nn.InstanceNorm, x: Tensor, groups: int) -> Tensor:
        backend = _for_channels(x, layer.weight, layer.bias)
        if x.ndim == 2 or sizes(x)[1] % groups:
            raise Declined  # tinygrad then calls `layernorm`
        return backend.call("group_norm", self.precision, x, groups, layer.eps, layer.weight, layer.bias)

    def group_norm_layer(self, layer: nn.GroupNorm, x: Tensor) -> Tensor:
        return self._group_norm(layer, x, layer.num_groups)

    def instance_norm_layer(self, layer: nn.InstanceNorm, x: Tensor) -> Tensor:
        return self._group_norm(layer, x, layer.num_features)

    @widening
    def embedding_layer(self, layer: nn.Embedding, idx: Tensor) -> Tensor:
        backend = require(layer.weight, indices=[idx])
        if layer.weight.ndim != 2:
            raise Declined("its table is not a matrix")
        return backend.call("take", self.precision, layer.weight, 0, idx, False)

    @widening
    def index(self, x: Tensor, indices: Any) -> Tensor:
        """With one Tensor or list among slices. tinygrad turns several neighbouring ones into one, and calls again."""
        are_numbers = isinstance(indices, list) and all(type(part) is int for part in indices)
        parts = list(indices) if isinstance(indices, tuple | list) and not are_numbers else [indices]
        places = [at for at, part in enumerate(parts) if not isinstance(part, slice) and part is not ...]
        if len(places) != 1 or not isinstance(picks := parts[places[0]], Tensor | list) or x.dtype != dtypes.float32:
            raise Declined
        if isinstance(picks, list) and not (picks and all(type(pick) is int for pick in picks)):
            raise Declined
        backend = require(x, indices=[picks := picks if isinstance(picks, Tensor) else Tensor(picks, x.device)])
        [at], parts[places[0]] = places, slice(None)
        axis = x.ndim - (len(parts) - at) if any(part is ... for part in parts[:at]) else at
        return backend.call("take", self.precision, x[tuple(parts)], axis, picks, True)

    @widening
    def gather(self, x: Tensor, dim: int, index: Tensor) -> Tensor:
        """Where the same indices serve all the other axes, as in `interpolate`."""
        axis = range(x.ndim)[dim] if x.ndim else 0
        others = [other for other in range(x.ndim) if other != axis]
        if x.dtype != dtypes.float32 or not x.ndim == index.ndim > 0 or not deferred.repeats_along(index, others):
            raise Declined
        backend = require(x, indices=[index])
        if any(x.shape[other] != index.shape[other] for other in others):
            raise Declined
        picks = index[tuple(slice(None) if at == axis else 0 for at in range(x.ndim))]
        return backend.call("take", self.precision, x, axis, picks, False)

    def rand(self, _: type, *shape: Any, device: Any = None, dtype: Any = None, contiguous: bool = True) -> Tensor:
        shape = tuple(shape[0]) if len(shape) == 1 and isinstance(shape[0], tuple | list) else shape
        device = Device.canonicalize(device) if device is None or isinstance(device, str) else ""
        is_ours = device and (dtype or dtypes.default_float) == dtypes.float32
        if not is_ours or not all(type(size) is int and size > 0 for size in shape) or not installed():
            raise Declined
        numbers = backend_for(device).call("rand", self.precision, shape, device)
        return numbers.contiguous() if contiguous else numbers

    @widening_product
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
        backend = require(q, key, value, attn_mask)
        dropout = dropout_p if deferred.training() else 0
        if not 0 <= dropout_p < 1 or (dropout and dtypes.default_float != dtypes.float32):
            raise Declined("its dropout drops all, or draws in another type")
        if is_causal and attn_mask is not None:
            raise Declined("it has two masks")

        def attend(*inputs: Tensor | None) -> Tensor:
            return backend.call("attention", self.precision, *inputs, bool(is_causal), dropout)

        if not enable_gqa or sizes(q)[-3] == sizes(key)[-3] == sizes(value)[-3]:
            return attend(q, key, value, attn_mask)
        heads, groups = sizes(q)[-3], sizes(key)[-3]
        if heads % groups or sizes(value)[-3] != groups:
            raise Declined("its heads are not in equal groups")
        if attn_mask is not None and attn_mask.ndim >= 3:
            attn_mask = attn_mask.unflatten(-3, (groups if attn_mask.shape[-3] == heads else 1, -1))
        return attend(q.unflatten(-3, (groups, -1)), key.unsqueeze(-3), value.unsqueeze(-3), attn_mask).flatten(-4, -3)

    def gradient(self, loss: Tensor, *targets: Tensor, gradient: Tensor | None = None) -> list[Tensor]:
        """Where "auto" has chosen half precision, a script cannot know that its loss must be scaled."""
        if self.precision != "auto" or gradient is not None or loss.dtype != dtypes.float32:
            raise Declined
        device = device_of(loss)
        if backend_for(device).precision("auto", device) != "half":
            raise Declined
        with reroute.as_stock():
            return [grad / LOSS_SCALE for grad in (loss * LOSS_SCALE).gradient(*targets)]

    # These stand for no function of tinygrad's. Muon and the augmentation ask for them by `call`.

    def norm(self, x: Tensor) -> Tensor:
        return require(x).call("norm", self.precision, x)

    def orthogonalize(self, matrix: Tensor, steps: int) -> Tensor:
        return require(matrix).call("orthogonalize", self.precision, matrix, steps)

    def _stage(self, name: str, x: Tensor, *arguments: Any) -> Tensor:
        if not x.device or name not in backend_for(x.device).operations:  # also on a tinygrad that has no seam
            raise Declined
        is_column = name == "pick_images" and (x.dtype, x.ndim) == (dtypes.int32, 1)
        if (x.dtype, x.ndim) != (dtypes.uint8, 4) and not is_column:
            raise Declined
        backend = require(others=[x, *(argument for argument in arguments if isinstance(argument, Tensor))])
        return backend.call(name, self.precision, x, *arguments)

    pick_images = functools.partialmethod(_stage, "pick_images")
    flip_images = functools.partialmethod(_stage, "flip_images")
    shift_images = functools.partialmethod(_stage, "shift_images")
    normalize_images = functools.partialmethod(_stage, "normalize_images")


FLOAT32 = Operations("float32")


def call(name: str, x: Any, *args: Any, stock: Callable[..., Any] | None = None, **kwargs: Any) -> Tensor:
    """Our operation of this name, with or without `accelerate`, and in its precision.

    If it declines, `stock` runs, or else the method of `x` with that name.
    """
    operations = reroute.operations_in_force() or FLOAT32
    stock = stock or (lambda x, *args: getattr(x, name)(*args))
    result: Tensor = reroute.attempt(name, getattr(operations, name), stock, x, *args, **kwargs)
    return result

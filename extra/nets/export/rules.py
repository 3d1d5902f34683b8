"""For each method of Tensor that can be exported, the ONNX nodes that compute it."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tinygrad import Tensor, dtypes

from extra.data.dataset import Array
from extra.nets.export.graph import BATCH, Graph, UnsupportedError

# The methods that give some of their input's values and compute none, and so are right for integers too.
ONLY_PICKING = {"contiguous", "contiguous_backward", "detach", "dropout", "permute", "transpose", "__getitem__", "pad"}
ONLY_PICKING |= {"reshape", "view", "flatten", "unflatten", "squeeze", "unsqueeze", "cat", "max", "max_pool2d"}


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


def _pads(padding: Any) -> list[int]:
    """Four paddings are left, right, top and bottom to tinygrad, and top, left, bottom and right to ONNX."""
    given = _pair(padding)
    if min(given) < 0:
        raise UnsupportedError("a convolution or a pool with a negative padding")
    return given * 2 if len(given) == 2 else [given[side] for side in (2, 0, 3, 1)]


def _covered(starts: Array, length: int, first: int, end: int) -> Array:
    """How many places of each window lie from `first` to before `end`."""
    return np.asarray(np.minimum(starts + length, end) - np.maximum(starts, first))


def _unary(operation: str) -> Callable[..., str]:
    return lambda self: self.g(operation, self.x)


def _binary(operation: str) -> Callable[..., str]:
    def rule(self: "Rules", other: Any, reverse: bool = False) -> str:
        return self.g(operation, other, self.x) if reverse else self.g(operation, self.x, other)

    return rule


class Rules:
    """`x` is the traced value whose method is called, and `y` is a Tensor in the shape of the result.

    Each rule takes that method's arguments, and names the result.
    """

    def __init__(self, graph: Graph, x: Any, y: Tensor) -> None:
        self.g = graph
        self.x = x
        self.y = y

    def _axes(self, axis: Any) -> list[int]:
        return [at % self.x.ndim for at in (range(self.x.ndim) if axis is None else np.atleast_1d(axis).tolist())]

    # Moving values

    def _same(self, *_: Any, **__: Any) -> str:
        return str(self.x.name)

    def _reshaped(self, name: str) -> str:
        shape = [int(side) if side % BATCH else -1 for side in self.y.shape]
        return self.g("Reshape", name, self.g.integers(shape))

    def _shaped(self, *_: Any, **__: Any) -> str:
        return self._reshaped(self.x.name)

    contiguous = contiguous_backward = detach = dropout = _same
    reshape = view = flatten = unflatten = squeeze = unsqueeze = _shaped

    def cast(self, dtype: Any) -> str:
        if self.y.dtype != dtypes.float32:
            raise UnsupportedError(f"a cast to {self.y.dtype}")
        return self._same()

    def permute(self, *order: Any) -> str:
        return self.g("Transpose", self.x, perm=self._axes(np.ravel(order)))

    def transpose(self, dim0: int = 1, dim1: int = 0) -> str:
        order = self._axes(None)
        order[dim0], order[dim1] = order[dim1], order[dim0]
        return self.permute(order)

    def __getitem__(self, index: Any) -> str:
        parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None]
        name = self.x.name
        for at, part in enumerate(parts):
            axis = at - len(parts) if any(before is ... for before in parts[:at]) else at
            part = slice(part, part + 1 or None) if isinstance(part, int) else part
            if part is ... or (isinstance(part, slice) and part == slice(None)):
                continue
            if not isinstance(part, slice) or (part.step or 1) < 0 or self.x.shape[axis] % BATCH == 0:
                raise UnsupportedError("an index other than whole numbers and rising slices within an image")
            start, stop, step = part.indices(self.x.shape[axis])
            name = self.g("Slice", name, *(self.g.integers([number]) for number in (start, stop, axis, step)))
        return self._reshaped(name)

    def pad(self, padding: Sequence[tuple[int, int] | None]) -> str:
        pairs = np.array([sides or (0, 0) for sides in padding]).reshape(len(padding), 2)  # a flat list is refused
        return self.g("Pad", self.x, self.g.integers(pairs.T.ravel()))

    def cat(self, *others: Any, dim: int = 0) -> str:
        return self.g("Concat", self.x, *others, axis=dim)

    # Arithmetic

    neg = _unary("Neg")
    abs = _unary("Abs")
    exp = _unary("Exp")
    sqrt = _unary("Sqrt")
    add = _binary("Add")
    sub = _binary("Sub")
    mul = _binary("Mul")
    div = _binary("Div")
    dot = matmul = _binary("MatMul")

    def mean(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceMean", self.x, axes=self._axes(axis), keepdims=int(keepdim))

    def max(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceMax", self.x, axes=self._axes(axis), keepdims=int(keepdim))

    def sum(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceSum", self.x, self.g.integers(self._axes(axis)), keepdims=int(keepdim))

    def clip(self, min_: Any = None, max_: Any = None) -> str:
        low = -math.inf if min_ is None else float(min_)
        high = math.inf if max_ is None else float(max_)
        return self.g("Clip", self.x, low, high)

    # Activations

    relu = _unary("Relu")
    sigmoid = _unary("Sigmoid")
    tanh = _unary("Tanh")
    hardswish = _unary("HardSwish")

    def softmax(self, axis: int = -1) -> str:
        return self.g("Softmax", self.x, axis=axis)

    def silu(self) -> str:
        return self.g("Mul", self.x, self.g("Sigmoid", self.x))

    def relu6(self) -> str:
        return self.clip(0, 6)

    def leaky_relu(self, neg_slope: Any = 0.01) -> str:
        if isinstance(neg_slope, int | float):
            return self.g("LeakyRelu", self.x, alpha=float(neg_slope))
        return self.g("Add", self.relu(), self.g("Mul", self.g("Min", self.x, 0), neg_slope))

    def quick_gelu(self) -> str:
        return self.g("Mul", self.x, self.g("Sigmoid", self.x * 1.702))

    def gelu(self, approximate: str = "tanh") -> str:
        x = self.x
        if approximate == "none":
            step = self.g("Erf", x / math.sqrt(2))
        else:
            step = self.g("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
        return self.g("Mul", self.g("Mul", x, self.g("Add", step, 1.0)), 0.5)

    # Layers

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> str:
        y = self.x * weight if weight.ndim == 1 else self.x @ weight
        return str((y if bias is None else y + bias).name)

    def conv2d(
        self, weight: Tensor, bias: Any = None, groups: int = 1, stride: Any = 1, dilation: Any = 1, padding: Any = 0
    ) -> str:
        if weight.ndim != 4:
            raise UnsupportedError(f"a convolution in {weight.ndim - 2} dimensions")
        window = {"strides": _pair(stride), "dilations": _pair(dilation), "pads": _pads(padding)}
        return self.g("Conv", self.x, weight, bias, group=groups, **window)

    def _pool_window(self, kernel_size: Any, stride: Any, padding: Any) -> dict[str, list[int]]:
        sides = _pair(kernel_size)
        if self.x.ndim != 4 or len(sides) != 2:
            raise UnsupportedError("a pool over other axes than the last two of four")
        pads = _pads(padding)
        if any(pad >= side for pad, side in zip(pads, sides * 2, strict=True)):  # onnxruntime would not load it
            raise UnsupportedError("a pool whose padding is as wide as its window")
        return {"kernel_shape": sides, "strides": _pair(stride or kernel_size), "pads": pads}

    def max_pool2d(
        self,
        kernel_size: Any = 2,
        stride: Any = None,
        dilation: Any = 1,
        padding: Any = 0,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> str:
        if ceil_mode or return_indices:
            raise UnsupportedError("a max_pool2d with ceil_mode or return_indices")
        return self.g("MaxPool", self.x, dilations=_pair(dilation), **self._pool_window(kernel_size, stride, padding))

    def avg_pool2d(
        self,
        kernel_size: Any = 2,
        stride: Any = None,
        dilation: Any = 1,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> str:
        """Runtimes differ on ceil_mode, so whole windows are averaged, and a factor corrects those at the edges."""
        if _pair(dilation) != [1, 1]:
            raise UnsupportedError("an avg_pool2d with a dilation")
        window = self._pool_window(kernel_size, stride, padding)
        factors = []
        for at in (0, 1):
            side = self.x.shape[2 + at]
            length = window["kernel_shape"][at]
            before, after = window["pads"][at::2]
            starts = np.arange(int(self.y.shape[2 + at])) * window["strides"][at] - before
            counted = (-before, side + after) if count_include_pad else (0, side)
            factors.append(length / _covered(starts, length, *counted))
            window["pads"][2 + at] = max(0, int(starts[-1]) + length - side)  # as far as the last window reaches
        name = self.g("AveragePool", self.x, count_include_pad=1, **window)
        correction = np.outer(*factors)
        return name if (correction == 1).all() else self.g("Mul", name, correction)

    def interpolate(self, size: Sequence[int], mode: str = "linear", align_corners: bool = False) -> str:
        """ONNX's Resize rounds in its own way, so tinygrad says where each value comes from, by resizing a ramp."""
        if align_corners and 1 in size:
            raise UnsupportedError("an interpolate with align_corners to a side of 1")
        name = str(self.x.name)
        for axis in range(-len(size), 0):
            side = self.x.shape[axis]
            if side % BATCH == 0:
                raise UnsupportedError("an interpolate along the batch")
            ramp = Tensor(np.arange(side, dtype=np.float32))
            places = ramp.interpolate((size[axis],), mode, align_corners).numpy()
            name = self._sampled(name, axis, places.clip(0, side - 1))
        return name

    def _sampled(self, name: str, axis: int, places: Array) -> str:
        """The values at these places along an axis, which is counted from the end. Between two, they are blended."""
        low = self.g("Gather", name, self.g.integers(np.floor(places)), axis=axis)
        shares = places % 1
        if not shares.any():
            return low
        high = self.g("Gather", name, self.g.integers(np.ceil(places)), axis=axis)
        along_axis = shares.reshape(-1, *[1] * (-1 - axis))
        return self.g("Add", low, self.g("Mul", self.g("Sub", high, low), along_axis))

    def batchnorm(self, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor) -> str:
        """A variance of 1 and no epsilon leave the scale to `invstd`, in a node that runtimes fold into a filter."""
        if not isinstance(mean, Tensor):
            raise UnsupportedError("a BatchNorm with no running statistics")
        scale = invstd.numpy().ravel() * (1.0 if weight is None else weight.numpy())
        ones = np.ones(mean.shape)
        return self.g("BatchNormalization", self.x, scale, 0 * ones if bias is None else bias, mean, ones, epsilon=0.0)

    def layernorm(self, axis: Any = -1, eps: float = 1e-5) -> str:
        axes = sorted(self._axes(axis))
        if axes != list(range(axes[0], self.x.ndim)):
            raise UnsupportedError("layernorm over other axes than the last")
        return self.g("LayerNormalization", self.x, np.ones(self.x.shape[axes[0] :]), axis=axes[0], epsilon=float(eps))

    def scaled_dot_product_attention(self, key: Any, value: Any) -> str:
        return str((((self.x @ key.transpose(-1, -2)) * self.x.shape[-1] ** -0.5).softmax() @ value).name)

"""Writes a function of Tensors as an ONNX file, by running it on a stand-in that records each operation.

So no forward pass is written a second time, and a model is exported as it is or else refused.
"""

import functools
import json
import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tinygrad
from tinygrad import Context, Tensor, dtypes

from extra.graph.reroute import as_stock
from extra.system.version import VERSION

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization; runtimes have read them since 2022
# The batch size while tracing. It is a large prime, so a length that it divides is one that grows with the batch.
_BATCH = 1_000_003


class UnsupportedError(AttributeError):
    """Its text names an operation that cannot be written."""


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _name(self, value: Any) -> str:
        if isinstance(value, str | Traced):
            return value if isinstance(value, str) else value.name
        if isinstance(value, Tensor) and value.numel() % _BATCH == 0:
            raise UnsupportedError("a Tensor that it makes in the size of the batch")
        array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(onnx.numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and names its result. An input that is not traced becomes a constant, and None is left out."""
        names, result = [self._name(value) for value in inputs if value is not None], f"value_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operation, names, [result], result, **attributes))
        return result


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


def _window(stride: Any, dilation: Any, padding: Any) -> dict[str, list[int]]:
    """Four paddings are left, right, top and bottom to tinygrad, and top, left, bottom and right to ONNX."""
    pads = _pair(padding) * 2 if len(_pair(padding)) == 2 else [padding[side] for side in (2, 0, 3, 1)]
    return {"strides": _pair(stride), "dilations": _pair(dilation), "pads": pads}


class _Rules:
    """For each method of Tensor, the nodes that compute it. `y` is a Tensor in the shape of the result."""

    def __init__(self, graph: _Graph, x: "Traced", y: Tensor) -> None:
        self.g, self.x, self.y = graph, x, y

    def _same(self, *_: Any, **__: Any) -> str:
        return self.x.name

    def _shaped(self, *_: Any, **__: Any) -> str:
        return self.g("Reshape", self.x, [side if side % _BATCH else -1 for side in self.y.shape])

    def _axes(self, axis: Any) -> list[int]:
        return [at % self.x.ndim for at in (range(self.x.ndim) if axis is None else np.atleast_1d(axis).tolist())]

    contiguous = contiguous_backward = detach = dropout = _same
    reshape = view = flatten = unflatten = squeeze = unsqueeze = _shaped

    def cast(self, *_: Any) -> str:
        if self.y.dtype != dtypes.float32:
            raise UnsupportedError(f"a cast to {self.y.dtype}")
        return self.x.name if self.x.dtype == self.y.dtype else self.g("Cast", self.x, to=onnx.TensorProto.FLOAT)

    def permute(self, *order: Any) -> str:
        return self.g("Transpose", self.x, perm=self._axes(np.ravel(order)))

    def transpose(self, dim0: int = 1, dim1: int = 0) -> str:
        order = self._axes(None)
        order[dim0], order[dim1] = order[dim1], order[dim0]
        return self.permute(order)

    def __getitem__(self, index: Any) -> str:
        parts, name = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None], self.x
        for at, part in enumerate(parts):
            axis = at - len(parts) if any(before is ... for before in parts[:at]) else at
            part = slice(part, part + 1 or None) if isinstance(part, int) else part
            if part is ... or (isinstance(part, slice) and part == slice(None)):
                continue
            if not isinstance(part, slice) or (part.step or 1) < 0 or self.x.shape[axis] % _BATCH == 0:
                raise UnsupportedError("an index other than whole numbers and rising slices within an image")
            start, stop, step = part.indices(self.x.shape[axis])
            name = Traced(self.g, self.g("Slice", name, [start], [stop], [axis], [step]), self.x.like)
        return _Rules(self.g, name, self.y)._shaped()

    def pad(self, padding: Sequence[tuple[int, int] | None]) -> str:
        pairs = np.array([sides or (0, 0) for sides in padding]).reshape(len(padding), 2)  # a flat list is refused
        return self.g("Pad", self.x, pairs.T.ravel())

    def cat(self, *others: Any, dim: int = 0) -> str:
        return self.g("Concat", self.x, *others, axis=dim)

    def mean(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceMean", self.x, axes=self._axes(axis), keepdims=int(keepdim))

    def max(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceMax", self.x, axes=self._axes(axis), keepdims=int(keepdim))

    def sum(self, axis: Any = None, keepdim: bool = False) -> str:
        return self.g("ReduceSum", self.x, self._axes(axis), keepdims=int(keepdim))

    def softmax(self, axis: int = -1) -> str:
        return self.g("Softmax", self.x, axis=axis)

    def silu(self) -> str:
        return self.g("Mul", self.x, self.g("Sigmoid", self.x))

    def clip(self, low: float, high: float) -> str:
        return self.g("Clip", self.x, float(low), float(high))

    def relu6(self) -> str:
        return self.clip(0, 6)

    def quick_gelu(self) -> str:
        return self.g("Mul", self.x, self.g("Sigmoid", self.x * 1.702))

    def gelu(self, approximate: str = "tanh") -> str:
        x = self.x
        if approximate == "none":
            step = self.g("Erf", x / math.sqrt(2))
        else:
            step = self.g("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
        return self.g("Mul", self.g("Mul", x, self.g("Add", step, 1.0)), 0.5)

    def linear(self, weight: Tensor, bias: Tensor | None = None) -> str:
        y = self.x * weight if weight.ndim == 1 else self.x @ weight
        return str((y if bias is None else y + bias).name)

    def conv2d(
        self, weight: Tensor, bias: Any = None, groups: int = 1, stride: Any = 1, dilation: Any = 1, padding: Any = 0
    ) -> str:
        if weight.ndim != 4:
            raise UnsupportedError(f"a convolution in {weight.ndim - 2} dimensions")
        return self.g("Conv", self.x, weight, bias, group=groups, **_window(stride, dilation, padding))

    def max_pool2d(
        self, kernel_size: Any = 2, stride: Any = None, dilation: Any = 1, padding: Any = 0, *modes: bool
    ) -> str:
        if any(modes):
            raise UnsupportedError("max_pool2d with ceil_mode or return_indices")
        window = _window(stride or kernel_size, dilation, padding)
        return self.g("MaxPool", self.x, kernel_shape=_pair(kernel_size), **window)

    def batchnorm(self, weight: Tensor | None, bias: Tensor | None, mean: Tensor, invstd: Tensor) -> str:
        """A variance of 1 and no epsilon leave the scale to `invstd`, in a node that runtimes fold into a filter."""
        if isinstance(mean, Traced):
            raise UnsupportedError("a BatchNorm with no running statistics")
        scale, ones = invstd.numpy().ravel() * (1.0 if weight is None else weight.numpy()), np.ones(mean.shape)
        return self.g("BatchNormalization", self.x, scale, 0 * ones if bias is None else bias, mean, ones, epsilon=0.0)

    def layernorm(self, axis: Any = -1, eps: float = 1e-5) -> str:
        if sorted(axes := self._axes(axis)) != list(range(min(axes), self.x.ndim)):
            raise UnsupportedError("layernorm over other axes than the last")
        return self.g("LayerNormalization", self.x, np.ones(self.x.shape[min(axes) :]), axis=min(axes), epsilon=eps)

    def scaled_dot_product_attention(self, key: "Traced", value: "Traced") -> str:
        return str((((self.x @ key.transpose(-1, -2)) * self.x.shape[-1] ** -0.5).softmax() @ value).name)


_NODES = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp", "sqrt": "Sqrt", "abs": "Abs"}
_NODES |= {"neg": "Neg", "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "dot": "MatMul", "matmul": "MatMul"}


def _operator(name: str, reverse: bool = False) -> Callable[..., Any]:
    return lambda self, *others: self._call(name, *others, **{"reverse": True} if reverse else {})


class Traced:
    """Stands in for a Tensor that depends on the input. `like` is a Tensor of its shape and type, never computed."""

    device = None

    def __init__(self, graph: _Graph, name: str, like: Tensor) -> None:
        self.graph, self.name, self.like = graph, name, like
        self.shape, self.ndim, self.dtype = tuple(map(int, like.shape)), like.ndim, like.dtype
        self.is_floating_point, self.size = like.is_floating_point, like.size

    def _new(self, name: str, shape: Sequence[Any], dtype: Any) -> "Traced":
        return Traced(self.graph, name, Tensor.empty(*shape, dtype=dtype))

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> "Traced":
        def plain(value: Any) -> Any:
            return value.like if isinstance(value, Traced) else Tensor(value) if type(value) is np.ndarray else value

        y = getattr(self.like, method)(*map(plain, arguments), **{key: plain(v) for key, v in keywords.items()})
        if method in _NODES and keywords.keys() <= {"reverse"}:
            operands = [self, *(float(value) if isinstance(value, int) else value for value in arguments)]
            name = self.graph(_NODES[method], *operands[:: -1 if keywords.get("reverse") else 1])
        else:
            name = getattr(_Rules(self.graph, self, y), method)(*arguments, **keywords)
        return self._new(name, y.shape, y.dtype)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") and not method.startswith("__"):
            raise TypeError("A method of Tensor was called on the stand-in.")
        if method.startswith("_") or not (method in _NODES or hasattr(_Rules, method)):
            raise UnsupportedError(f"Tensor.{method}")
        return functools.partial(self._call, method)

    __getitem__, __neg__, __matmul__ = map(_operator, ("__getitem__", "neg", "matmul"))
    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_operator(name, True) for name in ("add", "sub", "mul", "div"))
    sequential = Tensor.sequential

    def float(self) -> "Traced":
        return self._call("cast", dtypes.float32)

    def chunk(self, chunks: int, dim: int = 0) -> list["Traced"]:
        step, before = math.ceil(self.shape[dim] / chunks), (slice(None),) * (dim % self.ndim)
        return [self[*before, start : start + step] for start in range(0, self.shape[dim], step)]

    def take(self, indices: Sequence[int], axis: int) -> "Traced":
        """As numpy's `take`, which Tensor lacks."""
        shape = [len(indices) if at == axis else side for at, side in enumerate(self.shape)]
        return self._new(self.graph("Gather", self, indices, axis=axis), shape, self.dtype)

    def largest(self, count: int) -> "Traced":
        """The values of `topk` along the last axis."""
        name = self.graph("TopK", self, [count])
        self.graph.nodes[-1].output.append(f"{name}_indices")
        return self._new(name, (*self.shape[:-1], count), self.dtype)

    def __eq__(self, other: object) -> bool:
        raise UnsupportedError("a comparison of Tensors")  # which would otherwise be False, in silence

    __hash__ = object.__hash__


def to_onnx(
    function: Callable[[Any], Any], shape: Sequence[int], dtype: str, output: str, about: dict[str, Any]
) -> bytes:
    """The graph from any number of `images` of this shape and type to `output`. `about` becomes JSON metadata."""
    graph, describe = _Graph(), onnx.helper.make_tensor_value_info
    try:
        with Context(TRAINING=0), as_stock():
            y = function(Traced(graph, "images", Tensor.empty(_BATCH, *shape, dtype=dtype)))
    except (AssertionError, LookupError, RuntimeError, TypeError, ValueError) as error:  # all from the stand-in
        frames = traceback.extract_tb(error.__traceback__)
        *_, last = (f for f in frames if f.filename != __file__ and not f.filename.startswith(tinygrad.__path__[0]))
        raise UnsupportedError(f"`{last.line}` ({Path(last.filename).name}, line {last.lineno})") from error
    graph.nodes.append(onnx.helper.make_node("Identity", [y.name], [output]))
    first = describe("images", onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["N", *shape])
    last = describe(output, onnx.TensorProto.FLOAT, ["N", *y.shape[1:]])
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "tinyfeed", [first], [last], graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        producer_name="tinyfeed",
        producer_version=VERSION,
    )
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    return bytes(model.SerializeToString())

"""What a model is given in place of a Tensor: `Traced` records its operations, and `Computed` carries them out."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import onnx
from tinygrad import Tensor, dtypes

from extra.nets.export.graph import Graph, UnsupportedError
from extra.nets.export.rules import ONLY_PICKING, Rules


def _operator(method: str, **keywords: bool) -> Callable[..., Any]:
    return lambda self, *others: self._call(method, *others, **keywords)


class StandIn(ABC):
    """Stands in for a Tensor that depends on the input. It has the shape and type of `tensor`."""

    device = None

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(map(int, tensor.shape))
        self.ndim = tensor.ndim
        self.dtype = tensor.dtype
        self.size = tensor.size
        self.is_floating_point = tensor.is_floating_point

    @abstractmethod
    def _call(self, method: str, *arguments: Any, **keywords: Any) -> Self: ...

    @abstractmethod
    def take(self, indices: Sequence[int], axis: int) -> Self:
        """As numpy's `take`, which Tensor lacks."""

    @abstractmethod
    def largest(self, count: int) -> Self:
        """The values of `topk` along the last axis."""

    def _plain(self, value: Any) -> Any:
        """The argument as tinygrad takes it, with a weight on the one device of `tensor`."""
        if isinstance(value, StandIn):
            return value.tensor
        if isinstance(value, np.ndarray):
            return Tensor(value)
        return value.to(self.tensor.device) if isinstance(value, Tensor) else value

    def _by_tinygrad(self, method: str, *arguments: Any, **keywords: Any) -> Any:
        plain_keywords = {key: self._plain(value) for key, value in keywords.items()}
        return getattr(self.tensor, method)(*map(self._plain, arguments), **plain_keywords)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_") and not method.startswith("__"):
            raise TypeError("A method of Tensor was called on the stand-in.")
        if method.startswith("_") or not hasattr(Rules, method):
            raise UnsupportedError(f"Tensor.{method}")
        return functools.partial(self._call, method)

    __getitem__ = _operator("__getitem__")
    __neg__ = _operator("neg")
    __matmul__ = _operator("matmul")
    __add__ = _operator("add")
    __sub__ = _operator("sub")
    __mul__ = _operator("mul")
    __truediv__ = _operator("div")
    __radd__ = _operator("add", reverse=True)
    __rsub__ = _operator("sub", reverse=True)
    __rmul__ = _operator("mul", reverse=True)
    __rtruediv__ = _operator("div", reverse=True)
    sequential = Tensor.sequential

    def float(self) -> Self:
        return self._call("cast", dtypes.float32)

    def chunk(self, chunks: int, dim: int = 0) -> list[Self]:
        step = math.ceil(self.shape[dim] / chunks)
        before = (slice(None),) * (dim % self.ndim)
        return [self[*before, start : start + step] for start in range(0, self.shape[dim], step)]

    def __eq__(self, other: object) -> bool:
        raise UnsupportedError("a comparison of Tensors")  # which would otherwise be False, in silence

    __hash__ = object.__hash__


class Traced(StandIn):
    """The value `name` of a graph. Its `tensor` is never computed."""

    def __init__(self, graph: Graph, name: str, shape: Sequence[Any], dtype: Any) -> None:
        super().__init__(Tensor.empty(*shape, dtype=dtype))
        self.graph = graph
        self.name = name

    @classmethod
    def of_input(cls, graph: Graph, name: str, shape: Sequence[int], dtype: str) -> "Traced":
        as_floats = name if dtype == "float32" else graph("Cast", name, to=onnx.TensorProto.FLOAT)
        return cls(graph, as_floats, shape, dtype)

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> "Traced":
        y = self._by_tinygrad(method, *arguments, **keywords)
        name = getattr(Rules(self.graph, self, y), method)(*arguments, **keywords)
        if y.is_floating_point():
            return Traced(self.graph, name, y.shape, dtypes.float32)
        if method not in ONLY_PICKING:  # integers wrap around and round, which the graph's floats would not
            raise UnsupportedError(f"Tensor.{method} on integers")
        return Traced(self.graph, name, y.shape, y.dtype)

    def take(self, indices: Sequence[int], axis: int) -> "Traced":
        name = self.graph("Gather", self, self.graph.integers(indices), axis=axis)
        shape = list(self.shape)
        shape[axis] = len(indices)
        return Traced(self.graph, name, shape, self.dtype)

    def largest(self, count: int) -> "Traced":
        name = self.graph("TopK", self, self.graph.integers([count]))
        self.graph.nodes[-1].output.append(f"{name}_indices")
        return Traced(self.graph, name, (*self.shape[:-1], count), self.dtype)


class Computed(StandIn):
    """Leaves each operation to tinygrad, and to no rule, so its `tensor` is the model's own answer."""

    def _call(self, method: str, *arguments: Any, **keywords: Any) -> "Computed":
        return Computed(self._by_tinygrad(method, *arguments, **keywords))

    def take(self, indices: Sequence[int], axis: int) -> "Computed":
        return Computed(Tensor(self.tensor.numpy().take(indices, axis)))

    def largest(self, count: int) -> "Computed":
        falling = -np.sort(-self.tensor.numpy())
        return Computed(Tensor(falling[..., :count].copy()))

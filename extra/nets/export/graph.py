"""The nodes and constants of an ONNX file. Every value in it is float32, apart from the input and from indices."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from tinygrad import Tensor

# The batch size while tracing. It is a large prime, so a length that it divides is one that grows with the batch.
BATCH = 1_000_003


class UnsupportedError(AttributeError):
    """Its text names an operation that cannot be written."""


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def _constant(self, values: ArrayLike, dtype: type) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def integers(self, values: ArrayLike) -> str:
        """Adds a constant that is a shape, some axes or some indices, and names it."""
        return self._constant(values, np.int64)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            if value.numel() % BATCH == 0:
                raise UnsupportedError("a Tensor that it makes in the size of the batch")
            return self._constant(value.numpy(), np.float32)
        return str(value.name) if hasattr(value, "name") else self._constant(value, np.float32)

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, and names its result.

        An input is a name, or has one. Any other becomes a float32 constant, since ONNX promotes no types. None is left
        out.
        """
        names = [self._name(value) for value in inputs if value is not None]
        result = f"value_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operation, names, [result], result, **attributes))
        return result

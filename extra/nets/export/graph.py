"""Builds an ONNX graph, node by node. A value is its name, and any other input becomes a constant."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from tinygrad import Tensor

from extra.data.dataset import Array

OPSET, IR_VERSION = 17, 8  # the first with LayerNormalization; runtimes have read them since 2022
Value = str


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()

    def _value(self, given: Value | Tensor | Array | Sequence[int] | float) -> Value:
        if isinstance(given, str):
            return given
        array = given.numpy() if isinstance(given, Tensor) else np.asarray(given)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(onnx.numpy_helper.from_array(array, name := f"constant_{next(self._numbers)}"))
        return name

    def __call__(self, operation: str, *inputs: Any, output: str | None = None, **attributes: Any) -> Value:
        """Adds a node. Inputs that are None are optional ones, and are left out."""
        values, output = [self._value(x) for x in inputs if x is not None], output or f"value_{next(self._numbers)}"
        self._nodes.append(onnx.helper.make_node(operation, values, [output], output, **attributes))
        return output

    def slice(self, x: Value, axis: int, start: int, end: int = 2**62, step: int = 1) -> Value:
        return self("Slice", x, [start], [end], [axis], [step])

    def model(self, dtype: str, shape: Sequence[int], classes: int) -> onnx.ModelProto:
        """The graph from `images` to `probabilities`, for any number of images."""
        kind, describe = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), onnx.helper.make_tensor_value_info
        images = describe("images", kind, ["N", *shape])
        probabilities = describe("probabilities", onnx.TensorProto.FLOAT, ["N", classes])
        graph = onnx.helper.make_graph(self._nodes, "tinyfeed", [images], [probabilities], self._constants)
        return onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[onnx.helper.make_opsetid("", OPSET)])

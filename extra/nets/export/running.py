"""Runs an ONNX graph in numpy, by ONNX's reference implementation."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from extra.data.dataset import Array


def _taps(x: Array, node: onnx.NodeProto, filling: float) -> Iterator[Array]:
    """For each place in a pool's window, what lies there in all the windows."""
    given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    top, left, bottom, right = given["pads"]
    down, across = given["strides"]
    gaps = given.get("dilations", (1, 1))
    spans = [(side - 1) * gap + 1 for side, gap in zip(given["kernel_shape"], gaps, strict=True)]
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=filling)
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))[:, :, ::down, ::across]
    for row, column in np.ndindex(*given["kernel_shape"]):
        yield windows[..., row * gaps[0], column * gaps[1]]


def _results(node: onnx.NodeProto, inputs: dict[str, Array], opsets: dict[str, int]) -> Any:
    """The reference's pools loop over the pixels in Python, which takes minutes for photos."""
    x = inputs[node.input[0]]
    if node.op_type == "MaxPool":
        return [functools.reduce(np.maximum, _taps(x, node, -np.inf))]
    if node.op_type == "AveragePool":  # which is always written with count_include_pad
        taps = list(_taps(x, node, 0))
        return [sum(taps) / len(taps)]
    return ReferenceEvaluator(node, opsets=opsets).run(None, inputs)


def run(model: onnx.ModelProto, images: Array) -> Array:
    """Goes node by node, since an evaluator of the whole graph keeps every value until its end."""
    graph = model.graph
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    constants = {constant.name: constant for constant in graph.initializer}
    last_use = {name: at for at, node in enumerate(graph.node) for name in node.input}
    values = {graph.input[0].name: images}
    for at, node in enumerate(graph.node):
        values |= {name: onnx.numpy_helper.to_array(constants[name]) for name in node.input if name in constants}
        with np.errstate(all="ignore"):
            results = _results(node, {name: values[name] for name in node.input}, opsets)
        values = {name: value for name, value in values.items() if last_use.get(name, at) > at}
        values.update(zip(node.output, results, strict=True))
    return values[graph.output[0].name]

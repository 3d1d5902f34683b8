"""From a function of Tensors to the bytes of a checked file."""

import json
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tinygrad
from tinygrad import Context

from extra.graph.reroute import as_stock
from extra.nets.export.checking import check_answers, check_form
from extra.nets.export.graph import BATCH, Graph, UnsupportedError
from extra.nets.export.stand_ins import Traced
from extra.system.version import VERSION

OPSET = 17  # the first with LayerNormalization; runtimes have read it since 2022
IR_VERSION = 8  # which came with that opset
INPUT = "images"


def _line_of(error: Exception) -> str:
    """The last line of the model's own that ran."""
    libraries = Path(__file__).parent, Path(tinygrad.__file__).parent
    frames = traceback.extract_tb(error.__traceback__)
    *_, last = (frame for frame in frames if not any(map(Path(frame.filename).is_relative_to, libraries)))
    return f"`{last.line}` ({Path(last.filename).name}, line {last.lineno})"


def _trace(function: Callable[[Any], Any], images: Traced) -> Traced:
    try:
        with Context(TRAINING=0), as_stock():
            y = function(images)
    except UnsupportedError:
        raise
    except (AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise UnsupportedError(_line_of(error)) from error  # all are from the stand-in
    if not isinstance(y, Traced) or y.shape[:1] != (BATCH,):
        raise UnsupportedError("an answer that is not computed from each image")
    return y


def _model(function: Callable[[Any], Any], shape: Sequence[int], dtype: str, output: str) -> onnx.ModelProto:
    graph = Graph()
    y = _trace(function, Traced.of_input(graph, INPUT, (BATCH, *shape), dtype))
    graph.nodes.append(onnx.helper.make_node("Identity", [y.name], [output]))
    describe = onnx.helper.make_tensor_value_info
    first = describe(INPUT, onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["N", *shape])
    last = describe(output, onnx.TensorProto.FLOAT, ["N", *y.shape[1:]])
    return onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "tinyfeed", [first], [last], graph.constants),
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        producer_name="tinyfeed",
        producer_version=VERSION,
    )


def to_onnx(
    function: Callable[[Any], Any], shape: Sequence[int], dtype: str, output: str, about: dict[str, Any]
) -> bytes:
    """The graph from any number of `images` of this shape and type to `output`. `about` becomes JSON metadata.

    `function` is called twice: to be traced, and to give the answers that the file must give.
    """
    model = _model(function, shape, dtype, output)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    content = bytes(model.SerializeToString())
    check_form(content)
    check_answers(model, function, shape, dtype)
    return content

"""Writes a trained model as one ONNX file, from raw pixels to probabilities."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tinygrad.nn.state import get_parameters

from extra.data.images import DEFAULT_RULE, Rule
from extra.data.normalization import Normalization
from extra.errors import TrainingError, UsageError
from extra.nets.contract import Model, contract
from extra.runtime.turns import turn
from extra.system.files import StrPath, write_whole
from extra.system.version import VERSION

if TYPE_CHECKING:
    from extra.nets.export.graph import Graph, Value

View = tuple[int, bool, float]  # a shift along the diagonal, whether it is flipped, and its weight
LARGEST = 2**31 - 2**24  # bytes of weights: a protobuf message holds 2 GiB


def _seen(g: "Graph", x: "Value", view: View, sides: Sequence[int]) -> "Value":
    shift, flip, _ = view
    if shift:
        x = g("Pad", x, [0, 0, 1, 1] * 2, mode="reflect")
        for axis, side in enumerate(sides, 2):
            x = g.slice(x, axis, 1 + shift, 1 + shift + side)
    return g.slice(x, 3, -1, -(2**62), -1) if flip else x


def export(
    model: Model,
    path: StrPath,
    *,
    classes: Sequence[str],
    shape: Sequence[int],
    dtype: str,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    views: Sequence[View],
    temperature: float = 1,
    rule: Rule = DEFAULT_RULE,
) -> Path:
    """Writes the graph from `images`, of this CHW `shape` and `dtype`, to `probabilities`. `Run.export` calls it."""
    try:
        from extra.nets.export import graph, layers
    except ImportError as error:
        raise TrainingError(f'Export needs onnx ({error}). Run pip install ".[onnx]" in tinyfeed\'s folder.') from None
    if (target := Path(path).expanduser()).is_dir() or (target.exists() and target.suffix.lower() != ".onnx"):
        raise UsageError(f"{target} exists, and is not an .onnx file. Give a file name that ends in .onnx.")
    if (size := sum(tensor.nbytes() for tensor in get_parameters(model))) > LARGEST:
        raise TrainingError(
            f"{contract(model).describe()} cannot be exported: it has {size / 2**30:.1f} GiB of weights, and one ONNX "
            "file holds 2 GiB. Choose a smaller model."
        )
    g = graph.Graph()
    x = g("Cast", "images", to=graph.onnx.TensorProto.FLOAT)
    if mean is not None and std is not None:
        offset, divisor = Normalization.of(mean, std, uint8=dtype == "uint8").arrays()
        x = g("Div", g("Sub", x, offset), divisor)
    x = g("Concat", *(_seen(g, x, view, shape[1:]) for view in views), axis=0)  # so that the net is there only once
    with turn():
        logits = g.slice(layers.logits(g, model, x, tuple(shape[1:])), 1, 0, len(classes))
    weights = np.array([weight for *_, weight in views])[:, None, None] / temperature
    weighted = g("Mul", g("Reshape", logits, [len(views), -1, len(classes)]), weights)
    g("Softmax", g("ReduceSum", weighted, [0], keepdims=0), output="probabilities")
    written = g.model(dtype, shape, len(classes))
    written.producer_name, written.producer_version = "tinyfeed", VERSION
    about = {"classes": list(classes), "resize": {"shape": list(shape), **asdict(rule)}}
    graph.onnx.helper.set_model_props(written, {key: json.dumps(value) for key, value in about.items()})
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        write_whole(target, written.SerializeToString())
    except OSError as error:
        raise UsageError(f"Could not write {target}: {error.strerror}. Make room, or choose another place.") from None
    return target

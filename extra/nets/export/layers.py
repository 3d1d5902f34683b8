"""Each of our layers as ONNX nodes. A layer is known by its exact class, since a subclass may compute anything."""

from collections.abc import Callable
from typing import Any

import numpy as np
from tinygrad import nn as plain

from extra import nn
from extra.errors import TrainingError
from extra.nets import airbench, layers
from extra.nets.backbone import Backbone
from extra.nets.export.graph import Graph, Value
from extra.nets.resnet import ConvNorm, Residual, ResNet
from extra.nets.vit import Layer, ViT

Sides = tuple[int, ...]  # the height and width of the images


def _pair(value: Any) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


def _linear(g: Graph, layer: plain.Linear, x: Value) -> Value:
    y = g("MatMul", x, layer.weight.numpy().T)
    return y if layer.bias is None else g("Add", y, layer.bias)


def _conv(g: Graph, layer: plain.Conv2d, x: Value) -> Value:
    strides, pads, dilations = _pair(layer.stride), _pair(layer.padding) * 2, _pair(layer.dilation)
    return g("Conv", x, layer.weight, layer.bias, group=layer.groups, strides=strides, pads=pads, dilations=dilations)


def _conv_pool(g: Graph, layer: nn.Conv2dMaxPool, x: Value) -> Value:
    return g("MaxPool", _conv(g, layer, x), kernel_shape=[2, 2], strides=[2, 2])


def _batch_norm(g: Graph, layer: plain.BatchNorm, x: Value) -> Value:
    statistics = layer.running_mean, layer.running_var
    return g("BatchNormalization", x, layer.weight, layer.bias, *statistics, epsilon=layer.eps)


def _layer_norm(g: Graph, layer: plain.LayerNorm, x: Value) -> Value:
    return g("LayerNormalization", x, layer.weight, layer.bias, epsilon=layer.eps)


def _gelu(g: Graph, x: Value, *, exact: bool) -> Value:
    if exact:
        step = g("Erf", g("Div", x, 2**0.5))
    else:
        step = g("Tanh", g("Mul", g("Add", x, g("Mul", g("Mul", g("Mul", x, x), x), 0.044715)), (2 / np.pi) ** 0.5))
    return g("Mul", g("Mul", x, g("Add", step, 1.0)), 0.5)


def _airbench_head(g: Graph, head: airbench.Head, x: Value) -> Value:
    logits = apply(g, head.linear, g("ReduceMax", x, axes=[2, 3], keepdims=0))
    return g("Div", logits, float(head.linear.weight.shape[1]))


def _residual(g: Graph, block: Residual, x: Value) -> Value:
    y = x
    for layer in block.layers[:-1]:
        y = g("Relu", apply(g, layer, y))
    shortcut = x if block.shortcut is None else apply(g, block.shortcut, x)
    return g("Relu", g("Add", apply(g, block.layers[-1], y), shortcut))


def _transformer_layer(g: Graph, layer: Layer, x: Value) -> Value:
    def split(linear: plain.Linear, order: list[int]) -> Value:
        return g("Transpose", g("Reshape", apply(g, linear, seen), [0, 0, layer.heads, depth]), perm=order)

    seen, width = apply(g, layer.norm1, x), int(layer.mix.weight.shape[0])
    depth, hidden = width // layer.heads, int(layer.down.weight.shape[1])
    scores = g("Mul", g("MatMul", split(layer.query, [0, 2, 1, 3]), split(layer.key, [0, 2, 3, 1])), depth**-0.5)
    y = g("MatMul", g("Softmax", scores), split(layer.value, [0, 2, 1, 3]))
    y = apply(g, layer.mix, g("Reshape", g("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, width]))
    x = g("Add", x, y if layer.scale1 is None else g("Mul", y, layer.scale1))
    y = apply(g, layer.up, apply(g, layer.norm2, x))
    if layer.gated:
        gate = g.slice(y, 2, 0, hidden)
        y = g("Mul", g("Mul", gate, g("Sigmoid", gate)), g.slice(y, 2, hidden))
    y = apply(g, layer.down, y if layer.gated else _gelu(g, y, exact=True))
    return g("Add", x, y if layer.scale2 is None else g("Mul", y, layer.scale2))


def _resnet(g: Graph, net: ResNet, x: Value, sides: Sides) -> Value:
    x = g("MaxPool", g("Relu", apply(g, net.stem, x)), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return g("ReduceMean", apply(g, net.stages, x), axes=[2, 3], keepdims=0)


def _vit(g: Graph, net: ViT, x: Value, sides: Sides) -> Value:
    down, across = (side // net.patch for side in sides)
    patches = g("Conv", x, net.filters, net.bias, strides=[net.patch] * 2)
    patches = g("Transpose", g("Reshape", patches, [0, 0, down * across]), perm=[0, 2, 1])
    first = (net.token + net.positions[:, :1]).numpy()
    table = np.concatenate([first, net.patch_positions(down, across).numpy()], 1)
    x = g("Add", g("Pad", patches, [0, 1, 0, 0, 0, 0]), table)
    x = apply(g, [net.layers, net.norm], x)
    features = g("Gather", x, 0, axis=1)
    if net.with_mean:
        return g("Concat", features, g("ReduceMean", g.slice(x, 1, 1), axes=[1], keepdims=0), axis=1)
    return features


def _in_order(g: Graph, parts: list[Any], x: Value) -> Value:
    for part in parts:
        x = apply(g, part, x)
    return x


_LAYERS: dict[type, Callable[[Graph, Any, Value], Value]] = {
    list: _in_order,
    **dict.fromkeys((plain.Linear, nn.Linear, layers.Linear), _linear),
    **dict.fromkeys((nn.Conv2d, layers.Conv2d), _conv),
    nn.Conv2dMaxPool: _conv_pool,
    plain.BatchNorm: _batch_norm,
    plain.LayerNorm: _layer_norm,
    nn.BatchNormGELU: lambda g, norm, x: _gelu(g, _batch_norm(g, norm, x), exact=False),
    airbench.Whiten: lambda g, whiten, x: _gelu(g, apply(g, whiten.conv, x), exact=False),
    airbench.Block: lambda g, block, x: apply(g, [block.conv1, block.norm1, block.conv2, block.norm2], x),
    airbench.Head: _airbench_head,
    airbench.Net: lambda g, net, x: apply(g, [net.whiten, net.blocks, net.head], x),
    ConvNorm: lambda g, unit, x: apply(g, [unit.conv, unit.norm], x),
    Residual: _residual,
    Layer: _transformer_layer,
}
_BODIES: dict[type, Callable[[Graph, Any, Value, Sides], Value]] = {ResNet: _resnet, ViT: _vit}


def apply(g: Graph, layer: Any, x: Value) -> Value:
    if type(layer) not in _LAYERS:
        raise TrainingError(
            f"{getattr(layer, '__name__', type(layer).__name__)} cannot be exported. ONNX is written for the presets' "
            "net and for the ResNets and ViTs of `pretrained`, with their own layers: train one of those."
        )
    return _LAYERS[type(layer)](g, layer, x)


def logits(g: Graph, model: Any, x: Value, sides: Sides) -> Value:
    """Adds the whole model, for normalised images."""
    if not isinstance(model, Backbone) or type(model) not in _BODIES:
        return apply(g, model, x)
    if model.resizes:
        x = g("MatMul", layers.bicubic(sides[0], model.size).T, g("MatMul", x, layers.bicubic(sides[1], model.size)))
        sides = model.size, model.size
    return apply(g, model.head, _BODIES[type(model)](g, model, x, sides))

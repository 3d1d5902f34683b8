"""Reads the config.json and preprocessor_config.json that transformers writes.

A file may leave out a setting that has its usual value, so each default here is that of transformers.
"""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from extra.data.images import Rule
from extra.nets.hub.blueprint import Blueprint, Bounds, UnsupportedError, per_channel, require, square
from extra.nets.resnet import ResNet
from extra.nets.vit import ViT

Config = dict[str, Any]
_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_PROCESSORS: dict[str, Config] = {
    "ViT": _HALVES | {"resample": 2, "size": 224},
    "ConvNext": _HALVES | {"resample": 3, "size": 384, "crop_pct": 224 / 256},
    "Bit": {"resample": 3, "size": 224, "do_center_crop": True, "crop_size": 224},
}
_USUAL_PROCESSOR = {"vit": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}

_RESNET = [
    (r"^stem", "embedder.embedder"),
    (r"^stages\.(\d+)\.(\d+)\.layers", r"encoder.stages.\1.layers.\2.layer"),
    (r"^stages\.(\d+)\.(\d+)\.shortcut", r"encoder.stages.\1.layers.\2.shortcut"),
    (r"\.conv\.", ".convolution."),
    (r"\.norm\.", ".normalization."),
    (r"^head", "classifier.1"),
]
_TRANSFORMER = [
    (r"^filters", "embeddings.patch_embeddings.projection.weight"),
    (r"^bias", "embeddings.patch_embeddings.projection.bias"),
    (r"^token", "embeddings.cls_token"),
    (r"^positions", "embeddings.position_embeddings"),
    (r"^layers", "encoder.layer"),
    (r"\.(query|key|value)\.", r".attention.attention.\1."),
    (r"\.mix\.", ".attention.output.dense."),
    (r"\.scale(\d)", r".layer_scale\1.lambda1"),
    (r"^norm", "layernorm"),
    (r"^head", "classifier"),
]
_VIT = {"norm1": "layernorm_before", "norm2": "layernorm_after", "up": "intermediate.dense", "down": "output.dense"}
_DINO = {"up": "mlp.fc1", "down": "mlp.fc2"}
_GATED_DINO = {"up": "mlp.weights_in", "down": "mlp.weights_out"}


def _side(size: Any) -> int:
    if isinstance(size, dict):
        return int(size["shortest_edge"]) if size.get("shortest_edge") else square(size["height"], size["width"])
    return square(*size) if isinstance(size, list) else int(size)


def _expects(processor: Config, model_type: str, channels: int) -> Config:
    """The size, mean, deviation and resize rule."""
    named = processor.get("image_processor_type") or processor.get("feature_extractor_type") or ""
    kind = next((kind for kind in _PROCESSORS if named.startswith(kind)), _USUAL_PROCESSOR[model_type])
    given = _PROCESSORS[kind] | {key: value for key, value in processor.items() if value is not None}
    size = _side(given["size"])
    squash = not given["size"].get("shortest_edge") if isinstance(given["size"], dict) else kind == "ViT"
    if kind == "ConvNext":
        crop, squash = (given["crop_pct"], False) if size < 384 else (1, True)
    elif given.get("do_center_crop"):
        crop, size = _side(given["crop_size"]) / size, _side(given["crop_size"])
    else:
        crop = 1
    scale = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    stated = (given["image_mean"], given["image_std"]) if given.get("do_normalize", True) else (0, 1)
    mean, std = ([value / scale for value in per_channel(values, channels)] for values in stated)
    rule = Rule(crop=crop, filter=_FILTERS[given["resample"]], squash=squash)
    return {"size": size, "mean": mean, "std": std, "rule": asdict(rule)}


def _resnet(config: Config, has_head: bool, bounds: Bounds) -> Blueprint:
    require(config, hidden_act="relu", downsample_in_first_stage=False, downsample_in_bottleneck=False)
    shape = {
        "stem": bounds.side("embedding_size", config.get("embedding_size", 64)),
        "widths": [bounds.side("a width", width) for width in config.get("hidden_sizes", [256, 512, 1024, 2048])],
        "depths": bounds.depths("depths", config.get("depths", [3, 4, 6, 3])),
        "bottleneck": config.get("layer_type", "bottleneck") == "bottleneck",
    }
    return Blueprint(ResNet, shape, None, _RESNET)


def _transformer(config: Config, has_head: bool, bounds: Bounds) -> Blueprint:
    require(config, hidden_act="gelu")
    dino, width = config["model_type"] == "dinov2", bounds.side("hidden_size", config.get("hidden_size", 768))
    gated, heads = dino and config.get("use_swiglu_ffn", False), config.get("num_attention_heads", 12)
    hidden = int(width * config.get("mlp_ratio", 4)) if dino else config.get("intermediate_size", 3072)
    if width % bounds.side("num_attention_heads", heads):
        raise ValueError(f"{heads} heads cannot share a width of {width}")
    if not 0 <= (eps := config.get("layer_norm_eps", 1e-6 if dino else 1e-12)) < 1:
        raise ValueError(f"layer_norm_eps is {eps}")
    layer = {
        "width": width,
        "heads": heads,
        "hidden": bounds.side("the inner width", (int(hidden * 2 / 3) + 7) // 8 * 8 if gated else hidden),
        "eps": eps,
        "bias": config.get("qkv_bias", True),
        "scaled": dino,
        "gated": gated,
    }
    patch = bounds.side("patch_size", _side(config.get("patch_size", 14 if dino else 16)))
    grid = bounds.side("image_size in patches", _side(config.get("image_size", 224)) // patch)
    depth = bounds.layers("num_hidden_layers", config.get("num_hidden_layers", 12))
    shape = {"patch": patch, "grid": grid, "layer": layer, "depth": depth, "with_mean": dino and has_head}
    parts = _GATED_DINO if gated else _DINO if dino else _VIT
    return Blueprint(ViT, shape, None, [*((rf"\.{ours}\.", f".{its}.") for ours, its in parts.items()), *_TRANSFORMER])


_READERS: dict[str, Callable[[Config, bool, Bounds], Blueprint]] = {
    "resnet": _resnet,
    "vit": _transformer,
    "dinov2": _transformer,
}


def _classes(config: Config, bounds: Bounds) -> tuple[str, ...]:
    if labels := config.get("id2label"):
        return tuple(str(labels[str(label)]) for label in range(len(labels)))
    return tuple(f"LABEL_{label}" for label in range(bounds.side("num_labels", config.get("num_labels", 2))))


def read(config: Config, read_processor: Callable[[], Config], bounds: Bounds) -> Blueprint:
    if (model_type := config.get("model_type")) not in _READERS:
        raise UnsupportedError(f"is a {model_type}" if model_type else "states no model_type or architecture")
    has_head = any(name.endswith("ForImageClassification") for name in config.get("architectures") or ())
    processor = read_processor()  # before the weights, which may be a long download
    blueprint = _READERS[model_type](config, has_head, bounds)
    channels = bounds.side("num_channels", config.get("num_channels", 3))
    return blueprint._replace(
        keywords=blueprint.keywords | _expects(processor, model_type, channels),
        classes=_classes(config, bounds) if has_head else None,
        problem=config.get("problem_type"),
    )

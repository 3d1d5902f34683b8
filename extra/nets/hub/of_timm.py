"""Reads the config.json that timm writes."""

from dataclasses import asdict
from typing import Any

from extra.data.images import Rule
from extra.nets.hub.blueprint import Blueprint, Bounds, UnsupportedError, per_channel, require, square
from extra.nets.resnet import ResNet

_RESNETS = {  # the blocks in each stage, and whether they are bottlenecks
    "resnet18": ((2, 2, 2, 2), False),
    "resnet26": ((2, 2, 2, 2), True),
    "resnet34": ((3, 4, 6, 3), False),
    "resnet50": ((3, 4, 6, 3), True),
    "resnet101": ((3, 4, 23, 3), True),
    "resnet152": ((3, 8, 36, 3), True),
    "resnet200": ((3, 24, 36, 3), True),
}
# The arguments that we follow, and those that only matter to training.
_ARGUMENTS = {"layers", "channels", "in_chans", "num_classes", "global_pool"}
_ARGUMENTS |= {"drop_rate", "drop_path_rate", "drop_block_rate", "zero_init_last"}
_RENAMES = [
    (r"^stem\.conv", "conv1"),
    (r"^stem\.norm", "bn1"),
    (r"^stages\.(\d+)", lambda found: f"layer{int(found[1]) + 1}"),
    (r"layers\.(\d)\.(conv|norm)", lambda found: f"{found[2].replace('norm', 'bn')}{int(found[1]) + 1}"),
    (r"shortcut\.conv", "downsample.0"),
    (r"shortcut\.norm", "downsample.1"),
    (r"^head", "fc"),
]


def _expects(about: dict[str, Any], bounds: Bounds) -> dict[str, Any]:
    channels, *sides = about["input_size"]
    if (mode := about.get("crop_mode", "center")) not in ("center", "squash"):
        raise UnsupportedError(f"has crop_mode={mode!r}, where only 'center' and 'squash' are supported")
    crop, how = about.get("crop_pct", 0.875), about.get("interpolation", "bicubic")
    rule = Rule(crop=crop, filter=how, squash=mode == "squash", centre="round")
    mean, std = (per_channel(about[key], bounds.side("the number of channels", channels)) for key in ("mean", "std"))
    return {"size": square(*sides), "mean": mean, "std": std, "rule": asdict(rule)}


def read(config: dict[str, Any], bounds: Bounds) -> Blueprint:
    if (name := config["architecture"]) not in _RESNETS:
        raise UnsupportedError(f"is timm's {name}, which is not one of {', '.join(_RESNETS)}")
    (usual, bottleneck), arguments = _RESNETS[name], config.get("model_args", {})
    if unknown := sorted(arguments.keys() - _ARGUMENTS):
        raise UnsupportedError(f"changes timm's {name} by {unknown[0]}={arguments[unknown[0]]!r}")
    require(config | arguments, global_pool="avg")
    about = config.get("pretrained_cfg", config)  # older files have it all at the top
    channels = arguments.get("channels", (64, 128, 256, 512))
    widths = [bounds.side("a width", width * (4 if bottleneck else 1)) for width in channels]
    depths = bounds.depths("layers", arguments.get("layers", usual))
    shape = {"stem": 64, "widths": widths, "depths": depths, "bottleneck": bottleneck}
    count = config.get("num_classes", about.get("num_classes", 0))
    count = count and bounds.side("num_classes", count)
    names = config.get("label_names") or range(count)
    names = [names[str(label)] for label in range(count)] if isinstance(names, dict) else names
    return Blueprint(ResNet, shape | _expects(about, bounds), tuple(map(str, names)) or None, _RENAMES)

"""What a repository's JSON files say of its net, in our terms."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from extra.nets.backbone import Backbone

KNOWN = "ResNet, ViT and DINOv2 as transformers saves them, and ResNet as timm does"


class UnsupportedError(Exception):
    """Its text completes "The model ...", as in "is a convnext"."""


class Blueprint(NamedTuple):
    family: type[Backbone]
    keywords: dict[str, Any]  # the family's own, and `size`, `mean`, `std` and `rule`
    classes: tuple[str, ...] | None  # of its own head, if it has one
    renames: Sequence[tuple[str, Any]]  # substitutions, applied in order, from our name for a weight to the file's

    def stored_name(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name


def require(config: dict[str, Any], **only: Any) -> None:
    """Refuses settings that change what the net computes, and for which we have only the usual value."""
    for key, usual in only.items():
        if config.get(key, usual) != usual:
            raise UnsupportedError(f"has {key}={config[key]!r}, where only {usual!r} is supported")


def per_channel(values: Any, channels: int) -> list[float]:
    listed = [float(value) for value in values] if isinstance(values, list | tuple) else [float(values)]
    if len(listed) not in (1, channels):
        raise ValueError(f"{len(listed)} means or deviations for {channels} channels")
    return listed * (channels // len(listed))


def square(height: Any, width: Any) -> int:
    if height != width:
        raise UnsupportedError(f"takes {height} x {width} pixels, where only squares are supported")
    return int(height)

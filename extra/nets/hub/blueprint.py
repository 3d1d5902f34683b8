"""What a repository's JSON files say of its net, in our terms."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from extra.nets.backbone import Backbone

KNOWN = "ResNet, ViT and DINOv2 as transformers saves them, and ResNet as timm does"
LARGEST_SIZE = 4096  # pixels, of the side of a picture


class UnsupportedError(Exception):
    """Its text completes "The model ...", as in "is a convnext"."""


class Blueprint(NamedTuple):
    family: type[Backbone]
    keywords: dict[str, Any]  # the family's own, and `size`, `mean`, `std` and `rule`
    classes: tuple[str, ...] | None  # of its own head, if it has one
    renames: Sequence[tuple[str, Any]]  # substitutions, applied in order, from our name for a weight to the file's
    problem: str | None = None  # what its head was trained for, in the words of transformers' `problem_type`

    def stored_name(self, name: str) -> str:
        for pattern, replacement in self.renames:
            name = re.sub(pattern, replacement, name)
        return name


class Bounds:
    """Refuses a size that the weights cannot bear out, before anything of that size is made."""

    def __init__(self, read_shapes: Callable[[], list[tuple[int, ...]]]) -> None:
        self._shapes = functools.cache(read_shapes)  # so that a model of an unknown kind is refused with no download

    def side(self, name: str, value: Any) -> int:
        """A width, or a number of channels or classes. It is the length of some weight."""
        return _within(name, value, max((side for shape in self._shapes() for side in shape), default=0))

    def layers(self, name: str, value: Any) -> int:
        return _within(name, value, len(self._shapes()))

    def depths(self, name: str, values: Sequence[Any]) -> list[int]:
        self.layers(f"the sum of {name}", sum(values))
        return [self.layers(name, value) for value in values]


def _within(name: str, value: Any, most: int) -> int:
    if type(value) is not int or value < 1:
        raise ValueError(f"{name} is {value!r}, and no whole number above 0")
    if value > most:
        raise ValueError(f"{name} is {value:,}, more than its weights hold")
    return value


def check_input(expects: dict[str, Any]) -> None:
    """Checks the size, mean and deviation, of which the weights say nothing."""
    if not all(abs(value) < 1e6 for value in (*expects["mean"], *expects["std"])) or min(expects["std"]) < 1e-6:
        raise ValueError(f"the mean {expects['mean']} and the deviation {expects['std']} cannot normalise a picture")
    if not 1 <= expects["size"] <= LARGEST_SIZE * (expects["rule"]["crop"] or 1):
        raise ValueError(f"the size is {expects['size']}, and with its margin must be from 1 to {LARGEST_SIZE}")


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

"""What the pretrained nets share: a body that gives features, a linear head, and a record of the input they expect."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from tinygrad import Tensor
from tinygrad.nn.optim import AdamW
from tinygrad.nn.state import get_parameters, get_state_dict

from extra.data.dataset import Array
from extra.data.images import Rule
from extra.errors import UsageError
from extra.nets.contract import Group, Trainable
from extra.nets.layers import Linear, resized
from extra.nets.weights import set_values, values_of


class Backbone(Trainable):
    """A net that `pretrained` gives. Both calls take NCHW floats, normalised by `mean` and `std`.

    net.features(x)  # (N, net.width)
    net(x)           # (N, classes), or the features if the net has no head
    """

    recipe_fields = ("adam_lr", "adam_decay", "body_share")
    stateless = takes_half = True
    smallest_side: int = 1
    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rule: Rule
    origin: dict[str, Any]

    def __init__(
        self,
        shape: dict[str, Any],
        width: int,
        *,
        classes: int | None,
        size: int,
        mean: Sequence[float],
        std: Sequence[float],
        rule: dict[str, Any],
        origin: dict[str, Any],
        resizes: bool = False,
    ) -> None:
        """`shape` has the family's own keywords. With `resizes`, the net brings its input to `size` itself."""
        self._shape, self.width, self.origin, self.resizes = shape, width, origin, resizes
        self.size, self.mean, self.std, self.rule = size, tuple(mean), tuple(std), Rule(**rule)
        self.head = Linear(width, classes) if classes else None
        self.classes: tuple[str, ...] | None = None  # the names of the head's outputs, where they are known
        self.trained = False  # whether a run gave it this head, and not its repository
        self.problem: str | None = None  # what its repository says that its head was trained for

    @property
    def outputs(self) -> int | None:
        return None if self.head is None else int(self.head.weight.shape[0])

    @property
    def architecture(self) -> dict[str, Any]:
        expects = {"size": self.size, "mean": self.mean, "std": self.std, "rule": asdict(self.rule)}
        return self._shape | expects | {"classes": self.outputs, "origin": self.origin, "resizes": self.resizes}

    @property
    def has_wide_layers(self) -> bool:
        """Whether most of its work is in linear layers, which are wide enough to repay rounding their operands."""
        return False

    def describe(self) -> str:
        return str(self.origin["name"])

    def misfit(self, shape: tuple[int, ...], classes: int | None) -> str | None:
        if self.outputs != classes:
            head = f"a head for {self.outputs} classes" if self.outputs else "no head"
            return f"{self.describe()} has {head} (pretrained(name, classes={classes}) gives it a new one)"
        # Normalising a grey image by each channel's mean gives it as many channels as the net has.
        channels, side = len(self.mean), self.size if self.resizes else min(shape[1:])
        if shape[0] not in (1, channels) or side < self.smallest_side:
            return f"{self.describe()} is for {channels}-channel images with sides of {self.smallest_side} or more"
        return None

    def body_weights(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in get_state_dict(self).items() if not name.startswith("head.")}

    def groups(self, recipe: Any) -> list[Group]:
        """The body has much to lose and the head nothing, so the body learns at a share of the head's rate."""
        head, body = get_parameters(self.head), [tensor for tensor in self.body_weights().values() if tensor.is_param]
        parts = (body, recipe.adam_lr * recipe.body_share), (head, recipe.adam_lr)
        return [Group(AdamW(part, rate, weight_decay=recipe.adam_decay), rate) for part, rate in parts if part and rate]

    def set_head(self, weight: Array, bias: Array) -> None:
        """Replaces the head by one with this (classes, width) weight and this bias."""
        self.head, self.classes, self.trained = Linear(self.width, len(bias)), None, False
        set_values(self.head, {"weight": weight, "bias": bias})

    def new_head(self, classes: int) -> None:
        """Replaces the head by an untrained one, which is the same on every backend and rank."""
        weight = np.random.default_rng(0).uniform(-0.1, 0.1, (classes, self.width)) / math.sqrt(self.width)
        self.set_head(weight, np.zeros(classes))

    def keep_or_renew_head(self, names: Sequence[str]) -> int:
        """Gives it a head with these outputs, and returns how many of them keep their weights.

        A head that a run has trained keeps those that it knows by name. A published one is kept only if it has just
        these names, since one name may mean different things in two sets.
        """
        known, old, trained = self.classes or (), values_of(self.head), self.trained
        if self.outputs == len(names) and known in ((), tuple(names)):
            return len(known)
        self.new_head(len(names))
        if not (trained or set(known) == set(names)):
            return 0
        rows = {at: known.index(name) for at, name in enumerate(names) if name in known}
        new = {key: array.copy() for key, array in values_of(self.head).items()}
        for key in old:
            new[key][list(rows)] = old[key][list(rows.values())]
        self.set_head(**new)
        return len(rows)

    def trained_for(self, names: tuple[str, ...]) -> None:
        self.classes, self.trained = names, True

    def pool_patches(self) -> None:
        """Where the family can, its features gain the mean and the maximum over the patches, and it loses its head."""

    def kept_floats(self, height: int, width: int) -> int:
        """About how many numbers the body keeps of an image for its backward pass, or 0 if that is not known."""
        return 0

    def training_bytes(self, height: int, width: int) -> int:
        return 4 * self.kept_floats(*((self.size, self.size) if self.resizes else (height, width)))

    def body(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def features(self, x: Tensor) -> Tensor:
        """What the head reads: a row of `width` numbers for each image."""
        if not x.is_floating_point():
            raise UsageError(
                f"The images are {x.dtype}, and {self.describe()} takes normalised floats. Give it "
                "tinyfeed.normalize(x, net.mean, net.std), or give the pixels to a run's `features`."
            )
        if x.ndim == 4 and self.resizes and x.shape[2:] != (self.size, self.size):
            x = resized(x, self.size, self.size)
        if x.ndim != 4 or x.shape[1] != len(self.mean) or min(map(int, x.shape[2:])) < self.smallest_side:
            raise UsageError(
                f"The images have the shape {x.shape}. Give {self.describe()} NCHW images of {len(self.mean)} "
                f"channels, with sides of {self.smallest_side} or more; it was made for {self.size}."
            )
        return self.body(x)

    def __call__(self, x: Tensor) -> Tensor:
        return self.features(x) if self.head is None else self.head(self.features(x))
